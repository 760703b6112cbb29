"""The one tiler: picks a kernel's tile sizes, loop order and buffers by predicted cycles."""

from collections.abc import Hashable, Sequence
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from penhold.compiler.backend.candidates import Candidates
from penhold.compiler.backend.costs import Forecast, Neighbours, Room
from penhold.compiler.backend.geometry import element, geometry_of
from penhold.compiler.kernel import Argument, Kernel
from penhold.errors import ErrorCode, InputError
from penhold.spec.formats import Array
from penhold.spec.isa import Engine


class Buffers(NamedTuple):
    """How one argument is kept."""

    slots: int
    resident: bool
    staged: bool
    moves: int  # of a tile between L1 and memory, each way


class Tiling(NamedTuple):
    sizes: tuple[int, ...]
    order: tuple[int, ...]  # of the loops, outermost first
    buffers: tuple[Buffers, ...]

    def steps(self, kernel: Kernel) -> int:
        pairs = zip(kernel.axes, self.sizes, strict=True)
        return prod(-(-axis.extent // size) for axis, size in pairs)

    def array_cycles(self, kernel: Kernel) -> float:
        """About how long its products take, with their padding and their waits for L1."""
        pairs = zip(kernel.axes, self.sizes, strict=True)
        tiles = prod(ceil(a.extent / a.multiple) / ceil(size / a.multiple) for a, size in pairs)
        products = (call for call in kernel.calls if call.engine is Engine.MATRIX)
        return float(tiles * sum(call.cycles(self.sizes) for call in products))

    def traffic(self, kernel: Kernel, in_dram: Sequence[bool]) -> Array:
        """About how many bytes it moves to or from the DRAM, and the SRAM."""
        found = np.zeros(2)
        for argument, kept, far in zip(kernel.arguments, self.buffers, in_dram, strict=True):
            geometry = geometry_of(argument, kept.resident)
            tiles = [kernel.axes[axis].extent / self.sizes[axis] for axis in geometry.axes]
            once = geometry.size_bytes(self.sizes) * prod(tiles)
            passes = (argument.loaded + argument.stored) * kept.moves / prod(map(ceil, tiles))
            ways = (1, 1 + passes) if kept.staged else (passes, 0) if far else (0, passes)
            found += np.multiply(once, ways)
        return found


class Tiler:
    def __init__(self, room: Room) -> None:
        self.room = room
        self._known: dict[Hashable, Tiling] = {}

    def tile(
        self, kernel: Kernel, in_dram: Sequence[bool], neighbours: Neighbours, name: str
    ) -> Tiling:
        """`in_dram` says where each argument lives."""
        key = likeness(kernel, in_dram), neighbours
        if key not in self._known:
            self._known[key] = self._search(kernel, in_dram, neighbours, name)
        return self._known[key]

    def _search(
        self, kernel: Kernel, in_dram: Sequence[bool], neighbours: Neighbours, name: str
    ) -> Tiling:
        room, candidates = self.room, Candidates(kernel)
        for overlapped in (True, False):
            forecast = Forecast(kernel, candidates, room, in_dram, neighbours, overlapped)
            fits = np.full(len(candidates.sizes[0]), forecast.l1_bytes <= room.l1_bytes)
            if fits.any():
                break
        else:
            raise InputError(
                f"{name} needs {int(np.min(forecast.l1_bytes)):,} bytes of L1, and the chip has "
                f"{room.l1_bytes:,}; raise l1.size",
                ErrorCode.INVALID_CONFIGURATION,
            )
        if kernel.preferred and (liked := fits & kernel.preferred(candidates.sizes)).any():
            fits = liked
        plans = [forecast.plan(order) for order in candidates.orders]
        costs = np.array([np.where(fits, plan.cost, np.inf) for plan in plans])
        which, best = divmod(int(costs.argmin()), len(fits))
        order, plan = candidates.orders[which], plans[which]
        buffers = [
            Buffers(element(slots, best), t.resident, bool(element(staged, best)), element(n, best))
            for t, slots, staged, n in zip(forecast.tensors, *plan[1:], strict=True)
        ]
        inner = [axis for axis in range(len(kernel.axes)) if axis not in order]
        sizes = tuple([element(each, best) for each in candidates.brief])
        return Tiling(sizes, (*order, *inner), tuple(buffers))


def likeness(kernel: Kernel, in_dram: Sequence[bool]) -> Hashable:
    """Equal for kernels that can share a search."""
    if kernel.signature is None:
        return object()
    return kernel.signature, *kernel.axes, *in_dram, *map(outline, kernel.arguments)


def outline(argument: Argument) -> Hashable:
    """What its tiles depend on."""
    view = argument.view
    kind = view.type, view.buffer.kind, argument.role, argument.buffering, argument.alias is None
    return view.shape, view.strides, view.windows, argument.axes, argument.blocks, kind
