"""Shares a kernel among a job's CCUs by rows, channels, heads or batch: whichever is fastest."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from penhold.compiler.backend.candidates import cuttable_nests
from penhold.compiler.backend.geometry import geometry_of
from penhold.compiler.backend.tiler import likeness
from penhold.compiler.kernel import Kernel, Sizes
from penhold.spec.chip import Chip
from penhold.spec.isa import Engine
from penhold.spec.timing import DmaTime

_EXPOSED = 0.1  # of a share's transfers: the first and last tiles', which no work hides
_CCU_CYCLES = 8  # what one more CCU must gain, as it adds instructions and traffic


class Share(NamedTuple):
    """A box of a kernel's iteration space. `kernel` has the box's extents."""

    kernel: Kernel
    origin: tuple[int, ...]


class Sharer:
    def __init__(self, chip: Chip, ccus: int) -> None:
        self._chip, self._ccus = chip, ccus
        self._boxes: dict[Hashable, list[int]] = {}

    def shares(self, kernel: Kernel, in_dram: Sequence[bool]) -> list[Share]:
        """No carried or whole axis is cut, so each result is computed as one CCU would."""
        axes = kernel.axes
        if self._ccus == 1:
            return [Share(kernel, (0,) * len(axes))]
        key = likeness(kernel, in_dram)
        if key not in self._boxes:
            self._boxes[key] = self._box(kernel, in_dram)
        box, shares = self._boxes[key], []
        for origin in product(*(range(0, a.extent, n) for a, n in zip(axes, box, strict=True))):
            rows = zip(axes, box, origin, strict=True)
            own = [axis._replace(extent=min(size, axis.extent - at)) for axis, size, at in rows]
            shares.append(Share(replace(kernel, axes=own), origin))
        return shares

    def _box(self, kernel: Kernel, in_dram: Sequence[bool]) -> list[int]:
        if not (cuttable := _cuttable(kernel)):
            return [axis.extent for axis in kernel.axes]
        ways = np.array(list(dict.fromkeys(_grids(len(kernel.axes), cuttable, self._ccus)))).T
        sizes = [
            np.minimum(-(-axis.extent // (axis.multiple * cuts)) * axis.multiple, axis.extent)
            for axis, cuts in zip(kernel.axes, ways, strict=True)
        ]
        best = int(np.argmin(_cycles(kernel, sizes, in_dram, self._chip)))
        return [int(size[best]) for size in sizes]


def _cuttable(kernel: Kernel) -> list[int]:
    """Axes along which every result moves, so that no two CCUs write one element."""
    stored = [geometry_of(argument).axes for argument in kernel.arguments if argument.stored]
    axes = sorted(axis for nest in cuttable_nests(kernel) for axis in nest)
    return [a for a in axes if not kernel.axes[a].carried and all(a in each for each in stored)]


def _grids(rank: int, cuttable: list[int], ccus: int) -> Iterator[tuple[int, ...]]:
    """The ways along each axis, with at most two cut, on all of the CCUs or on halves of them."""
    yield (1,) * rank
    for count in (ccus >> shift for shift in range(ccus.bit_length() - 1)):
        for one, other in combinations([*cuttable, rank], 2):
            for first in range(count, 0, -1):
                if count // (count // first) == first:
                    cuts = {one: first, other: count // first}
                    yield tuple(cuts.get(axis, 1) for axis in range(rank))


def _cycles(kernel: Kernel, sizes: Sizes, in_dram: Sequence[bool], chip: Chip) -> Any:
    """The busiest of one CCU's engines and of the memories, which serve all the CCUs."""
    dma = DmaTime(chip)
    ccus = np.prod([-(-a.extent // size) for a, size in zip(kernel.axes, sizes, strict=True)], 0)
    busy: dict[Engine, Any] = defaultdict(float)
    for call in kernel.calls:
        busy[call.engine] = busy[call.engine] + call.cycles(sizes)
    dram: Any = 0
    sram: Any = 0
    for argument, far in zip(kernel.arguments, in_dram, strict=True):
        if not argument.role:
            continue
        size, run, pitch = geometry_of(argument).runs(sizes, far)
        for engine in [Engine.LOAD] * argument.loaded + [Engine.STORE] * argument.stored:
            busy[engine] = busy[engine] + dma.cycles(size, run, far)
            if far:
                dram = dram + ccus * dma.dram_cycles(size, run, pitch)
            else:
                sram = sram + ccus * size / dma.sram_width
    transfers = reduce(np.maximum, [busy[Engine.LOAD] + busy[Engine.STORE], dram, sram])
    steady = reduce(np.maximum, [*busy.values(), dram, sram])
    meeting = (ccus > 1) * (2 * chip.interconnect.latency_cycles + dma.cycles(1, 1, False))
    return steady + _EXPOSED * transfers + meeting + _CCU_CYCLES * ccus
