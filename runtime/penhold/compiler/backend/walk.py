"""A kernel's tiles in order: which slot of L1 holds each argument, and what is loaded and stored.

Where a number is `Any` it has an element for each tile, or is one integer for them all.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from penhold.compiler.backend.geometry import Geometry, aligned, element, geometry_of
from penhold.compiler.backend.listing import Anchor, Form
from penhold.compiler.backend.planner import Home
from penhold.compiler.backend.sharing import Share
from penhold.compiler.backend.tiler import Buffers, Tiling
from penhold.compiler.backend.transfers import End, Mover, dense_copy
from penhold.spec.formats import Array
from penhold.spec.isa import Base, Engine
from penhold.spec.timing import DmaTime

LOAD_LAYER, STORE_LAYER = 1, 2
"""The first symbols. Then come each argument's start in L1, in the stage and in its home."""

_L1, _STAGE, _HOME = range(3)


class Point(NamedTuple):
    """One tile."""

    starts: tuple[int, ...]
    sizes: tuple[int, ...]
    first: bool  # along the carried axes
    last: bool


class Tiles:
    def __init__(self, share: Share, tiling: Tiling) -> None:
        self._axes, self._origin, self._sizes = share.kernel.axes, share.origin, tiling.sizes
        self.trips = [-(-a.extent // size) for a, size in zip(self._axes, self._sizes, strict=True)]
        self.count = inner = prod(self.trips)
        self._periods = [0] * len(self.trips)
        self._indices: list[Any] = [0] * len(self.trips)
        self._are_short: list[Any] = [False] * len(self.trips)
        first: Any = True
        last: Any = True
        for axis in tiling.order:
            trips = self.trips[axis]
            self._periods[axis] = inner = inner // trips
            if trips > 1:
                index = self._indices[axis] = np.arange(self.count) // inner % trips
                if self._axes[axis].extent % self._sizes[axis]:
                    self._are_short[axis] = index == trips - 1
                if self._axes[axis].carried:
                    first, last = first & (index == 0), last & (index == trips - 1)
        self.first, self.last = first, last
        rows = zip(self._origin, self._indices, self._sizes, strict=True)
        self.starts = [origin + index * size for origin, index, size in rows]
        self._points: dict[int, Point] = {}

    def __getitem__(self, tile: int) -> Point:
        if tile not in self._points:
            starts, sizes = [], []
            for axis, origin, size, period, trips in zip(
                self._axes, self._origin, self._sizes, self._periods, self.trips, strict=True
            ):
                starts.append(origin + (at := tile // period % trips * size))
                sizes.append(min(size, axis.extent - at))
            ends = (bool(element(each, tile)) for each in (self.first, self.last))
            self._points[tile] = Point(tuple(starts), tuple(sizes), *ends)
        return self._points[tile]

    def kinds(self, by_place: Collection[int | None], by_size: Collection[int | None] = ()) -> Any:
        """Equal for tiles that start alike along some axes, and are as long along others."""
        kinds: Any = 0
        for axis, trips in enumerate(self.trips):
            if trips > 1 and axis in by_place:
                kinds = kinds * trips + self._indices[axis]
            elif axis in by_size and self._are_short[axis] is not False:
                kinds = kinds * 2 + self._are_short[axis]
        return kinds

    def where(self, condition: Any) -> Sequence[int]:
        tiles: Sequence[int] = (
            range(self.count) if condition is True else condition.nonzero()[0].tolist()
        )
        return tiles


def add_forms(
    by_tile: list[list[Form]],
    tiles: Sequence[int],
    kinds: Any,
    make: Callable[[int], tuple[list[Form], bool]],
) -> None:
    """`make` gives a tile's forms, and whether they also serve the others of its kind."""
    made: dict[int, list[Form]] = {}
    keys = kinds.tolist() if isinstance(kinds, np.ndarray) else [0] * len(by_tile)
    for tile in tiles:
        if (forms := made.get(keys[tile])) is None:
            forms, shared = make(tile)
            if shared:
                made[keys[tile]] = forms
        by_tile[tile] += forms


class Slots:
    """An argument's room in L1, and the anchors of its tiles there."""

    near: Anchor  # of its own slot
    holder: Anchor  # of the slot that its tiles are in, which may be another argument's
    operand: Anchor  # of the tile's part of that

    def __init__(self, geometry: Geometry, buffers: Buffers, slot_bytes: int, tiles: Tiles) -> None:
        self.geometry, self.buffers, self.slot_bytes = geometry, buffers, slot_bytes
        self.l1_bytes = slot_bytes * buffers.slots
        self.stage_bytes = slot_bytes * prod(tiles.trips[a] for a in geometry.axes) * buffers.staged
        self.keys = tiles.kinds(geometry.axes)
        self.arrivals: list[int] = [0]  # the tiles for which it takes a slot, always the oldest
        self.offsets: Any = 0
        if isinstance(self.keys, np.ndarray):
            self.arrivals = []
            turns = np.fromiter(self._turns(self.keys.tolist()), np.int64, tiles.count)
            self.offsets = turns % buffers.slots * slot_bytes

    def _turns(self, keys: list[int]) -> Iterator[int]:
        slots, turns, oldest = self.buffers.slots, dict[int, int](), 0
        for tile, key in enumerate(keys):
            if (turn := turns.get(key, -1)) < oldest:
                turn = turns[key] = len(self.arrivals)
                oldest = max(turn + 1 - slots, 0)
                self.arrivals.append(tile)
            yield turn


class Walk:
    """It holds for any kernel whose arguments have the same outlines, and homes of the same kinds.
    `loads` and `stores` have each tile's forms."""

    def __init__(
        self,
        share: Share,
        tiling: Tiling,
        homes: Sequence[Home | None],
        alignment: int,
        dma: DmaTime,
    ) -> None:
        arguments, self._dma = share.kernel.arguments, dma
        self._views = [argument.view for argument in arguments]
        self.tiles = tiles = Tiles(share, tiling)
        self.columns: list[Any] = [0]
        self.loads: list[list[Form]] = [[] for _ in range(tiles.count)]
        self.stores: list[list[Form]] = [[] for _ in range(tiles.count)]
        self.slots: list[Slots] = []
        for number, (argument, buffers) in enumerate(zip(arguments, tiling.buffers, strict=True)):
            geometry = geometry_of(argument, buffers.resident)
            size = 0 if argument.alias else aligned(geometry.size_bytes(tiling.sizes), alignment)
            self.slots.append(slots := Slots(geometry, buffers, size, tiles))
            slots.near = self._anchor(_L1, number, slots.offsets)
        for number, (argument, slots, home) in enumerate(
            zip(arguments, self.slots, homes, strict=True)
        ):
            holder = arguments.index(argument.alias or argument)
            slots.holder = slots.operand = self.slots[holder].near
            if slots.buffers.resident:
                offsets = self.slots[holder].offsets + self._insets(slots.geometry, tiling)
                slots.operand = self._anchor(_L1, holder, offsets)
            if home and argument.loaded:
                self._load(number, home, argument.loader)
            if home and argument.stored:
                carries = any(share.kernel.axes[axis].carried for axis in slots.geometry.axes)
                due = tiles.where(carries or tiles.last)
                self._move(number, home, Engine.STORE, End(Base.L1, slots.holder), due)

    def moves(self) -> Array:
        table = np.empty((self.tiles.count, len(self.columns)), np.int64)
        for at, column in enumerate(self.columns):
            table[:, at] = column
        return table

    def _anchor(self, memory: int, number: int, offsets: Any) -> Anchor:
        symbol = STORE_LAYER + 1 + 3 * number + memory
        if isinstance(offsets, int) and not offsets:
            return Anchor(symbol)
        self.columns.append(offsets)
        return Anchor(symbol, len(self.columns) - 1)

    def _insets(self, geometry: Geometry, tiling: Tiling) -> Any:
        """Of each tile's part of a resident argument, in bytes."""
        indices = geometry.indices(self.tiles.starts, geometry.follows)
        return sum(map(mul, indices, geometry.layout(tiling.sizes).strides))

    def _load(self, number: int, home: Home, loader: Engine) -> None:
        """A staged tile goes to the SRAM the first time."""
        slots, tiles = self.slots[number], self.tiles
        in_l1 = End(Base.L1, slots.near)
        if not slots.buffers.staged:
            self._move(number, home, loader, in_l1, slots.arrivals)
            return
        _, firsts, which = np.unique(slots.keys, return_index=True, return_inverse=True)
        offsets = firsts.argsort().argsort()[which] * slots.slot_bytes
        in_sram = End(Base.SRAM_SCRATCH, self._anchor(_STAGE, number, offsets))
        self._move(number, home, Engine.STAGE, in_sram, sorted(firsts.tolist()))

        def from_sram(tile: int) -> tuple[list[Form], bool]:
            ends = Anchor(LOAD_LAYER), in_sram, in_l1
            return [dense_copy(slots.geometry, tiles[tile].sizes, *ends, self._dma)], True

        add_forms(self.loads, slots.arrivals, tiles.kinds((), slots.geometry.axes), from_sram)

    def _move(self, number: int, home: Home, engine: Engine, near: End, due: Sequence[int]) -> None:
        tiles, geometry, storing = self.tiles, self.slots[number].geometry, engine is Engine.STORE
        indices = geometry.indices(tiles.starts, geometry.cut_by)
        offsets = sum(map(mul, indices, self._views[number].strides)) * geometry.item_bytes
        far = End(home.base, self._anchor(_HOME, number, offsets))
        layer = Anchor(STORE_LAYER if storing else LOAD_LAYER)
        mover = Mover(
            self._views[number], geometry, engine, layer, far, near, home.in_dram, self._dma
        )
        add_forms(
            self.stores if storing else self.loads,
            due,
            tiles.kinds(mover.clipped_axes, geometry.axes),
            lambda tile: (mover.forms(*tiles[tile][:2]), True),
        )
