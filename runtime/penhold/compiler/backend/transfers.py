"""The DMA instructions that move tiles between memory and L1."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from penhold.compiler.backend.geometry import Geometry, Layout
from penhold.compiler.backend.listing import ANYWHERE, Access, Anchor, Form, form_of
from penhold.compiler.view import View
from penhold.spec.affine import Index, encodable
from penhold.spec.casts import cast
from penhold.spec.encoding import layout as encoding_of
from penhold.spec.formats import PrimitiveType
from penhold.spec.isa import COPY_RANK, Base, Copy, Engine, Region
from penhold.spec.timing import DmaTime
from penhold.spec.views import bounds

_ANCHORED = [*map(encoding_of(Copy).names.index, ("layer", "source.offset", "target.offset"))]


class Side(NamedTuple):
    """One dimension of a transfer. Strides are in bytes: in memory, and in the dense tile."""

    extent: int
    far: int
    near: int
    first: int
    last: Index


Clips = tuple[tuple[int, Index], ...]
"""For each dimension that has a window, the tile's first position that exists, and its end."""


class End(NamedTuple):
    """Where the tiles are, on one side of their transfers."""

    base: Base
    anchor: Anchor


class Mover:
    """Stores an argument's dense tiles if `engine` is STORE, and otherwise fills them. The `far`
    anchor is at a tile's start, less the view's offset."""

    def __init__(
        self,
        view: View,
        geometry: Geometry,
        engine: Engine,
        layer: Anchor,
        far: End,
        near: End,
        in_dram: bool,
        dma: DmaTime,
    ) -> None:
        self._view, self._geometry, self._engine, self._layer = view, geometry, engine, layer
        self._far, self._near, self._in_dram, self._dma = far, near, in_dram, dma
        self._windows = [each for each in geometry.dimensions if each.last is not None]
        self.clipped_axes = {geometry.cut_by[a] for each in self._windows for a, _ in each.steps}
        self._forms: dict[tuple[tuple[int, ...], Clips], list[Form]] = {}

    def forms(self, starts: Sequence[int], sizes: tuple[int, ...]) -> list[Form]:
        """For the tile at `starts` of the iteration space."""
        layout = self._geometry.layout(sizes)
        clips = self._clips(starts, layout) if self._windows else ()
        if (layout.shape, clips) not in self._forms:
            self._forms[layout.shape, clips] = list(self._copies(layout, clips))
        return self._forms[layout.shape, clips]

    def _clips(self, starts: Sequence[int], layout: Layout) -> Clips:
        geometry, clips = self._geometry, []
        index = geometry.indices(starts, geometry.cut_by)
        for dimension, extent in zip(geometry.dimensions, layout.shape, strict=True):
            if dimension.last is not None:
                position = sum(step * index[axis] for axis, step in dimension.steps)
                first, last = max(dimension.first - position, 0), dimension.last - position
                clips.append((first, min(last, extent) if isinstance(last, int) else last))
        return tuple(clips)

    def _copies(self, layout: Layout, clips: Clips) -> Iterator[Form]:
        geometry, far, near = self._geometry, self._far, self._near
        item, view, storing = geometry.item_bytes, self._view, self._engine is Engine.STORE
        sides = _sides(geometry, layout, clips)
        parts = list(_within_rank(0, 0, sides))
        offset, size = (view.offset + layout.corner) * item, item * prod(layout.shape)
        reach = ANYWHERE
        if isinstance(offset, int):
            shape, strides, *_ = zip(*sides, strict=True)
            reach = bounds(offset, item, shape, strides)
        accesses = (
            Access(storing, *far, *reach, (0, view.buffer.size_bytes)),
            Access(not storing, *near, 0, size),
        )
        run = item * (sides[-1].extent if sides[-1].far == item else 1)
        cycles = self._dma.cycles(size, run, self._in_dram) / len(parts)
        anchors = _anchors(self._layer, *((near, far) if storing else (far, near)))
        for far_at, near_at, part in parts:
            shape, far_strides, near_strides, first, last = zip(*part, strict=True)
            window: tuple[Any, ...] = ()
            if last != shape or any(first):
                window = first, last, not storing, _fill_bits(float(view.fill).hex(), view.type)
            outer = Region(far.base, encodable(offset + far_at), far_strides)
            inner = Region(near.base, near_at, near_strides)
            source, target = (inner, outer) if storing else (outer, inner)
            copy = Copy(0, self._engine, item, shape, source, target, *window)
            yield form_of(copy, self, cycles, accesses, anchors)


def dense_copy(
    geometry: Geometry,
    sizes: tuple[int, ...],
    layer: Anchor,
    source: End,
    target: End,
    dma: DmaTime,
) -> Form:
    """Loads a tile that was staged."""
    item, count = geometry.item_bytes, prod(geometry.layout(sizes).shape)
    ends = Region(source.base, 0, (item,)), Region(target.base, 0, (item,))
    size = item * count
    accesses = Access(False, *source, 0, size), Access(True, *target, 0, size)
    copy, cycles = Copy(0, Engine.LOAD, item, (count,), *ends), dma.cycles(size, size, False)
    return form_of(copy, source, cycles, accesses, _anchors(layer, source, target))


def _anchors(layer: Anchor, source: End, target: End) -> list[tuple[int, Anchor]]:
    return list(zip(_ANCHORED, (layer, source.anchor, target.anchor), strict=True))


def _sides(geometry: Geometry, layout: Layout, clips: Clips) -> list[Side]:
    """A tile in as few dimensions as possible."""
    size, windows = geometry.item_bytes, iter(clips)
    sides: list[Side] = []
    for dimension, extent, dense in zip(
        geometry.dimensions, layout.shape, layout.dense, strict=True
    ):
        far, near = dimension.stride * size, dense * size
        first, last = (0, extent) if dimension.last is None else next(windows)
        plain = first == 0 and last == extent
        if plain and sides and sides[-1].far == far * extent and sides[-1].near == near * extent:
            outer = sides.pop()
            sides.append(
                Side(outer.extent * extent, far, near, outer.first * extent, outer.last * extent)
            )
        elif extent > 1 or not plain:
            sides.append(Side(extent, far, near, first, last))
    return sides or [Side(1, size, size, 0, 1)]


def _within_rank(far: int, near: int, sides: list[Side]) -> Iterator[tuple[int, int, list[Side]]]:
    """Unroll the shortest outer dimensions until an instruction can hold the rest."""
    if len(sides) <= COPY_RANK:
        yield far, near, sides
        return
    fixed = (i for i, side in enumerate(sides[:-1]) if isinstance(side.last, int))
    at = min(fixed, key=lambda i: sides[i].extent)
    side, rest = sides[at], sides[:at] + sides[at + 1 :]
    absent = [rest[0]._replace(last=0), *rest[1:]]
    for index in range(side.extent):
        part = rest if side.first <= index < encodable(side.last) else absent
        yield from _within_rank(far + index * side.far, near + index * side.near, part)


@lru_cache(maxsize=256)
def _fill_bits(fill: str, kind: PrimitiveType) -> int:
    """`fill` is in hexadecimal, as a cache would take -0.0 for 0.0."""
    value = cast(np.array([float.fromhex(fill)]), kind, saturate=True)
    return int(value.view(f"i{value.itemsize}")[0])
