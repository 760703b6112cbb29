"""The shape of an argument's tiles, in L1 and in memory."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import lcm, prod
from typing import Any, NamedTuple

import numpy as np

from penhold.compiler.kernel import Argument, Sizes
from penhold.compiler.view import View, Window, dense_strides
from penhold.spec.affine import Index
from penhold.spec.chip.ccu import L1
from penhold.spec.formats import PrimitiveType
from penhold.spec.isa import Operand

_KEPT = 4096


class Dimension(NamedTuple):
    """One dimension of a tile. `steps` holds (axis of the view, positions for each index)."""

    steps: tuple[tuple[int, int], ...]
    stride: int
    first: int = 0
    last: Index | None = None  # None if every position exists


class Layout(NamedTuple):
    """A tile of one size. Offsets and dense strides are in elements."""

    shape: tuple[int, ...]  # by dimension
    dense: tuple[int, ...]  # L1 strides, by dimension
    strides: tuple[int, ...]  # L1 strides in bytes, by axis of the view
    origin: int  # where index 0 is in L1: not at the start if an axis runs backwards
    corner: int  # where the start is in memory, from index 0


class Geometry:
    """Of every argument that has one outline. `geometry_of` gives it."""

    def __init__(
        self,
        dimensions: tuple[Dimension, ...],
        extents: tuple[int, ...],
        item_bytes: int,
        axes: tuple[int | None, ...],
        blocks: tuple[int, ...],
        resident: bool,
    ) -> None:
        self.dimensions, self.item_bytes = dimensions, item_bytes
        self._extents, self._blocks = extents, blocks or (1,) * len(extents)
        moving = {axis for dimension in dimensions for axis, _ in dimension.steps}
        self.follows = tuple(a if i in moving else None for i, a in enumerate(axes))
        self.cut_by = (None,) * len(extents) if resident else self.follows
        self.axes = tuple(sorted({axis for axis in self.cut_by if axis is not None}))
        self._layouts: dict[tuple[int, ...], Layout] = {}

    def extents(self, sizes: Sizes) -> list[Any]:
        """A tile's extent along each axis of the view."""
        return [
            whole if axis is None else sizes[axis] if block == 1 else -(-sizes[axis] // block)
            for axis, whole, block in zip(self.cut_by, self._extents, self._blocks, strict=True)
        ]

    def shape(self, sizes: Sizes) -> list[Any]:
        extents = self.extents(sizes)
        return [
            extents[steps[0][0]]
            if len(steps) == 1 and abs(steps[0][1]) == 1
            else 1 + sum([abs(step) * (extents[axis] - 1) for axis, step in steps])
            for steps, _, _, _ in self.dimensions
        ]

    def size_bytes(self, sizes: Sizes) -> Any:
        return prod(self.shape(sizes), start=self.item_bytes)

    def runs(self, sizes: Sizes, with_pitch: bool) -> tuple[Any, Any, Any]:
        """In bytes: a tile's size, the length of the runs that it makes in memory, and how far
        apart they lie. The last is None unless it is asked for and there can be several."""
        shape, item = self.shape(sizes), self.item_bytes
        moving = [
            (dimension.stride, extent)
            for dimension, extent in zip(self.dimensions, shape, strict=True)
            if not isinstance(extent, int) or extent > 1
        ]
        run: Any = 1
        for stride, extent in reversed(moving):
            run = choose(run == stride, stride * extent, run)
        pitch = run
        for stride, extent in moving if (with_pitch := with_pitch and len(shape) > 1) else ():
            pitch = choose((extent > 1) & (stride >= run), stride, pitch)
        return prod(shape, start=item), run * item, pitch * item if with_pitch else None

    def layout(self, sizes: tuple[int, ...]) -> Layout:
        if (known := self._layouts.get(sizes)) is not None:
            return known
        shape, extents = tuple(self.shape(sizes)), self.extents(sizes)
        dense = dense_strides(shape)
        strides = [0] * len(extents)
        origin = corner = 0
        for dimension, stride in zip(self.dimensions, dense, strict=True):
            for axis, step in dimension.steps:
                strides[axis] = step * stride
                if step < 0:
                    origin += (extents[axis] - 1) * stride
                    corner -= (extents[axis] - 1) * dimension.stride
        in_bytes = tuple([stride * self.item_bytes for stride in strides])
        layout = self._layouts[sizes] = Layout(shape, dense, in_bytes, origin, corner)
        return layout

    def indices(self, starts: Sequence[Any], axes: Sequence[int | None]) -> list[Any]:
        """Where the tile at `starts` begins along each axis of the view."""
        return [
            0 if axis is None else starts[axis] if block == 1 else starts[axis] // block
            for axis, block in zip(axes, self._blocks, strict=True)
        ]


def geometry_of(argument: Argument, resident: bool = False) -> Geometry:
    """A resident argument has one tile, which is all of it."""
    view = argument.view
    outline = view.shape, view.strides, view.windows, view.buffer.type
    return _geometry(*outline, tuple(argument.axes), tuple(argument.blocks), resident)


@lru_cache(maxsize=_KEPT)
def _geometry(
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    windows: tuple[Window, ...],
    kind: PrimitiveType,
    *tiling: Any,
) -> Geometry:
    return Geometry(_dimensions(shape, strides, windows), shape, kind.size_bytes(), *tiling)


def choose(condition: Any, chosen: Any, other: Any) -> Any:
    """`np.where`, which is slow where the condition is the same for every candidate."""
    if isinstance(condition, np.ndarray):
        return np.where(condition, chosen, other)
    return chosen if condition else other


def element(numbers: Any, index: int) -> int:
    """Of an array, or of one number that stands for all its elements."""
    return int(numbers[index] if isinstance(numbers, np.ndarray) else numbers)


class WholeTile:
    """A kernel as one tile, from which its calls learn the rates that their strides allow."""

    def __init__(self, extents: Sequence[int]) -> None:
        self.layer, self.first, self.last = 0, True, True
        self.starts, self.sizes = (0,) * len(extents), tuple(extents)

    def operand(self, argument: Argument) -> Operand:
        return Operand(argument.view.type, 0, geometry_of(argument).layout(self.sizes).strides)


def tile_alignment(l1: L1) -> int:
    """Tiles start on a word, unless words are so large that this would waste L1."""
    word = lcm(8, l1.bank_bytes_per_cycle)
    return word if 1024 * word <= l1.size else 8


def aligned(size_bytes: Any, alignment: int) -> Any:
    """The room that a tile takes in L1."""
    return size_bytes + -size_bytes % alignment


def dimensions(view: View) -> tuple[Dimension, ...]:
    """A view's dimensions in memory, outermost first."""
    return _dimensions(view.shape, view.strides, view.windows)


@lru_cache(maxsize=_KEPT)
def _dimensions(
    shape: tuple[int, ...], strides: tuple[int, ...], windows: tuple[Window, ...]
) -> tuple[Dimension, ...]:
    found = [each for window in windows for each in _window(shape, *window)]
    taken = {axis for dimension in found for axis, _ in dimension.steps}
    for axis, (extent, stride) in enumerate(zip(shape, strides, strict=True)):
        if axis not in taken and extent > 1 and stride:
            found.append(Dimension(((axis, 1 if stride > 0 else -1),), abs(stride)))
    return tuple(sorted(found, key=lambda d: (bool(d.steps), -abs(d.stride))))


def _window(
    shape: tuple[int, ...], all_steps: tuple[int, ...], stride: int, first: int, last: Index
) -> Iterator[Dimension]:
    steps = tuple((a, step) for a, step in enumerate(all_steps) if step and shape[a] > 1)
    if isinstance(last, int):
        if len(steps) == 1:  # with no overlap, the positions between steps need not be loaded
            [(axis, step)] = steps
            steps, stride, first, last = (
                ((axis, 1),),
                stride * step,
                -(-first // step),
                -(-last // step),
            )
        if first <= 0 and last > sum(step * (shape[axis] - 1) for axis, step in steps):
            if len(steps) > 1:
                yield Dimension(steps, stride)
            return
    yield Dimension(steps, stride, first, last)
