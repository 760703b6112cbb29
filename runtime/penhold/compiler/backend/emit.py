"""Lists a tiled kernel's loads, calls and stores, in sequence. Like kernels share a listing."""

import struct
from collections.abc import Hashable, Iterator, Sequence
from functools import cache, partial
from operator import add

import msgspec

from penhold.compiler.backend.geometry import element, tile_alignment
from penhold.compiler.backend.listing import Access, Anchor, Form, Listing, Placed, form_of
from penhold.compiler.backend.planner import Home
from penhold.compiler.backend.sharing import Share
from penhold.compiler.backend.tiler import Tiling, outline
from penhold.compiler.backend.walk import Walk, add_forms
from penhold.compiler.kernel import Argument, Call, Kernel, Place
from penhold.errors import InputError
from penhold.spec.calbin import LayerInfo
from penhold.spec.chip import Chip
from penhold.spec.encoding import layout
from penhold.spec.footprint import footprint
from penhold.spec.isa import Base, Matrix, Operand, Work
from penhold.spec.timing import DmaTime

_ACCUMULATORS = Base.L1, Anchor(), 1 << 40, (1 << 40) + 1
_MARK_BITS = 34
_UNMARKED = 0, Anchor()
_exactly = msgspec.msgpack.Encoder(enc_hook=repr).encode  # which tells -0.0 from 0.0


class Ring:
    """Hands out memory in a circle, so that a kernel's buffers avoid those of the last few."""

    def __init__(self, start: int, size_bytes: int) -> None:
        self._start, self._size_bytes = start, size_bytes
        self._next = 0
        self.end = 0  # of all that it has handed out

    def take(self, sizes: Sequence[int]) -> list[int]:
        """Places for blocks that are live together, and that fit if laid end to end."""
        for begin in (self._next, 0):
            places, at, wrapped = [], begin, False
            for size in sizes:
                if at + size > self._size_bytes and not wrapped:
                    at, wrapped = 0, True
                places.append(self._start + at)
                at += size
            if not wrapped or at <= begin:
                break
        self._next = at
        self.end = max([self.end, *(at + n for at, n in zip(places, sizes, strict=True) if n)])
        return places


class Emitter:
    """For one CCU."""

    def __init__(
        self, chip: Chip, l1_start: int, stage: Ring, layers: dict[LayerInfo, int]
    ) -> None:
        self._chip, self._layers = chip, layers
        self._alignment = tile_alignment(chip.l1)
        self._l1 = Ring(l1_start, chip.l1.size - l1_start)
        self.stage = stage
        self._walks: dict[Hashable, Walk] = {}
        self._listings: dict[Hashable, Listing] = {}

    def emit(
        self, share: Share, tiling: Tiling, homes: Sequence[Home | None], layer: int, dma: DmaTime
    ) -> Placed:
        kernel, numbers = share.kernel, self._layers
        key = (*kernel.axes, share.origin, tiling, dma, *_transfers(kernel, homes))
        if (walk := self._walks.get(key)) is None:
            walk = self._walks[key] = Walk(share, tiling, homes, self._alignment, dma)
        layers = [
            numbers.setdefault(call.layer, len(numbers)) if call.layer else layer
            for call in kernel.calls
        ]
        symbols = [0, layer, layers[-1] if layers else layer]
        in_l1 = self._l1.take([slots.l1_bytes for slots in walk.slots])
        in_sram = self.stage.take([slots.stage_bytes for slots in walk.slots])
        for start, stage_start, home in zip(in_l1, in_sram, homes, strict=True):
            symbols += start, stage_start, home.offset if home else 0
        calls = _Calls(kernel, walk, symbols, self._chip)
        likeness = calls.likeness()
        if (listing := self._listings.get(likeness)) is None:
            listing = calls.listing()
            if kernel.signature is not None and not calls.start_reads:
                self._listings[likeness] = listing
        return Placed(listing, symbols + layers)


def _transfers(kernel: Kernel, homes: Sequence[Home | None]) -> Iterator[Hashable]:
    """All that each argument's slots and transfers depend on."""
    for argument, home in zip(kernel.arguments, homes, strict=True):
        view, holder = argument.view, argument.alias and kernel.arguments.index(argument.alias)
        fill = float(view.fill).hex()  # -0.0 is not 0.0
        place = home and home.base, view.offset, view.buffer.size
        yield outline(argument), holder, place, fill, argument.loader


class _Calls:
    """Makes the forms of a kernel's calls, and is the `Tile` that they see.

    That tile's layer and offsets are marks: each is in the right place within a word of L1, but
    far from all others, so any number near it in an instruction counts from the mark's anchor."""

    layer: int
    sizes: tuple[int, ...]
    first: bool
    last: bool

    def __init__(self, kernel: Kernel, walk: Walk, symbols: Sequence[int], chip: Chip) -> None:
        self._kernel, self._walk, self._symbols, self._cols = kernel, walk, symbols, chip.array.cols
        self._slots = dict(zip(kernel.arguments, walk.slots, strict=True))
        self._word = chip.l1.bank_bytes_per_cycle
        self._spacing = self._word << _MARK_BITS
        self._marks: dict[int, tuple[int, Anchor]] = {}
        self.start_reads = 0
        self._tile = 0

    @property
    def starts(self) -> tuple[int, ...]:
        self.start_reads += 1
        return self._walk.tiles[self._tile].starts

    def operand(self, argument: Argument) -> Operand:
        slots = self._slots[argument]
        anchor, geometry = slots.operand, slots.geometry
        tile = geometry.layout(self.sizes)
        address = self._symbols[anchor.symbol] + element(
            self._walk.columns[anchor.column], self._tile
        )
        offset = self._mark(anchor, address % self._word) + tile.origin * geometry.item_bytes
        return Operand(argument.view.type, offset, tile.strides)

    def likeness(self) -> Hashable:
        """Kernels that agree in this have one listing, unless their calls look at where a tile is.
        The first tile is the largest, so it shows whatever a signature leaves out."""
        calls = enumerate(self._kernel.calls)
        works = [(call.place, self._works(number, 0)) for number, call in calls]
        return self._walk, self._kernel.signature, self.start_reads, _exactly(works)

    def listing(self) -> Listing:
        walk, tiles = self._walk, self._walk.tiles
        by_tile = [list(loads) for loads in walk.loads]
        every = range(len(tiles.trips))
        alike = 4 * tiles.kinds((), every) + 2 * tiles.first + tiles.last
        due = {Place.PROLOG: tiles.first, Place.BODY: True, Place.EPILOG: tiles.last}
        for number, call in enumerate(self._kernel.calls):
            make = partial(self._forms, number, call)
            add_forms(by_tile, tiles.where(due[call.place]), alike, make)
        return Listing(list(map(add, by_tile, walk.stores)), walk.moves())

    def _works(self, number: int, tile: int) -> list[Work]:
        self._tile = tile
        _, self.sizes, self.first, self.last = self._walk.tiles[tile]
        self.layer = self._mark(Anchor(len(self._symbols) + number), 0)
        return list(self._kernel.calls[number].emit(self))

    def _forms(self, number: int, call: Call, tile: int) -> tuple[list[Form], bool]:
        """A call has its own stream, so one tile's late calls let the next tile's pass."""
        start_reads = self.start_reads
        works, forms = self._works(number, tile), []
        cycles = float(call.cycles(self.sizes))
        for work in works:
            numbers, anchors = layout(type(work)).flatten(work), []
            for field in _movable_fields(type(work)):
                if isinstance(numbers[field], int):
                    mark, anchor = self._nearest_mark(numbers[field])
                    if mark:
                        numbers[field] -= mark
                        anchors.append((field, anchor))
            accesses = self._accesses(work)
            try:
                forms.append(form_of(work, number, cycles / len(works), accesses, anchors, numbers))
            except struct.error:
                raise InputError(
                    f"a kernel's {type(work).__name__} has a number that does not fit its field; a "
                    "call may add to an operand's offset, but derive nothing else from it"
                ) from None
        return forms, self.start_reads == start_reads

    def _accesses(self, work: Work) -> Iterator[Access]:
        for touch in footprint(work, self._cols):
            mark, anchor = self._nearest_mark(touch.offset)
            low, high = touch.bounds()
            yield Access(touch.write, touch.base, anchor, low - mark, high - mark)
        if isinstance(work, Matrix):  # whole products may pass each other, but not one that is open
            yield Access(not (work.start and work.finish), *_ACCUMULATORS)

    def _mark(self, anchor: Anchor, within_word: int) -> int:
        number = anchor.symbol * len(self._walk.columns) + anchor.column
        mark = number * self._spacing + within_word
        self._marks[number] = mark, anchor
        return mark

    def _nearest_mark(self, number: int) -> tuple[int, Anchor]:
        return self._marks.get((number + self._spacing // 2) // self._spacing, _UNMARKED)


@cache
def _movable_fields(kind: type[Work]) -> list[int]:
    names = enumerate(layout(kind).names)
    return [at for at, name in names if name.endswith(("layer", "offset", "scales", "zero_points"))]
