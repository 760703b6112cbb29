"""Straight-line work as tables, so that no Python runs for each instruction.

A kernel's tiles need few `Form`s: instructions that are whole but for their addresses and their
layer. Each of those counts from an `Anchor`. A `Listing` gives every item its form and its tile,
and like kernels share one, each with its own symbols.
"""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from penhold.spec.encoding import layout, pack
from penhold.spec.formats import Array
from penhold.spec.isa import READ_ONLY, Base, Signal, Vector, Work

_BASE_SHIFT = 56
ANYWHERE = -(1 << _BASE_SHIFT - 1), 1 << _BASE_SHIFT - 1
L1_START = len(Base) << _BASE_SHIFT  # it changes most, and is cheapest to change on top

_ENGINE, _STREAM, _SIGNALS, _PIECES, _PATCHES, _ACCESSES = range(6)


class Anchor(NamedTuple):
    """A number of the kernel, such as the start of a buffer, plus one that moves with the tile.
    Symbol 0 and column 0 are zero."""

    symbol: int = 0
    column: int = 0


class Access(NamedTuple):
    """Bytes from an anchor, as far as they lie `within` a range from its symbol."""

    write: bool
    base: Base
    anchor: Anchor
    low: int
    high: int
    within: tuple[int, int] = ANYWHERE


class Form(Struct, eq=False, gc=False):
    work: Work
    stream: Hashable  # items of one stream keep their order; None is all such of an engine
    cycles: float  # an estimate
    code: list[bytes]
    patches: Sequence[tuple[int, ...]]  # bytes before the code's end, a width, and an anchor
    accesses: Sequence[tuple[int, ...]]


def form_of(
    work: Work,
    stream: Hashable,
    cycles: float,
    accesses: Iterable[Access] = (),
    anchors: Iterable[tuple[int, Anchor]] = (),
    numbers: list[Any] | None = None,
) -> Form:
    """`anchors` are for fields of the encoding, by number. `numbers` stand for the work's own."""
    encoding = layout(type(work))
    code = pack(type(work), numbers or encoding.flatten(work))
    patches = [(*encoding.places[field], *anchor) for field, anchor in anchors]
    rows = [
        (*anchor, write, L1_START - (base << _BASE_SHIFT), low, high, *within)
        for write, base, anchor, low, high, within in accesses
        if base not in READ_ONLY
    ]
    return Form(work, stream, cycles, code, patches, sorted(rows, key=lambda row: row[2]))


class Listing:
    """The forms of each tile in turn. `moves` has a row for each tile, and anchors' columns."""

    def __init__(self, by_tile: Sequence[Sequence[Form]], moves: Array) -> None:
        items = list(chain.from_iterable(by_tile))
        self.forms = forms = list(dict.fromkeys(items))
        self.which = np.fromiter(map({f: at for at, f in enumerate(forms)}.get, items), np.int64)
        self.rows = np.arange(0, moves.size, moves.shape[1]).repeat(list(map(len, by_tile)))
        self.moves = moves.ravel()
        self.codes = [b"".join(form.code) for form in forms]
        self.cycles = np.array([form.cycles for form in forms], float)
        self.patches = _table((row for form in forms for row in form.patches), 4)
        self.accesses = _table((row for form in forms for row in form.accesses), 8)
        streams: dict[Hashable, int] = {None: -1}
        figures = []
        for at, form in enumerate(forms):
            stream, signals = streams.setdefault(form.stream, at), type(form.work) is Signal
            lengths = len(form.code), len(form.patches), len(form.accesses)
            figures.append((form.work.engine, stream, signals, *lengths))
        self.figures = _table(figures, 6)

    def vector_macs(self) -> int:
        counted = zip(self.forms, np.bincount(self.which).tolist(), strict=True)
        return sum(form.work.macs * n for form, n in counted if isinstance(form.work, Vector))


class Placed(NamedTuple):
    listing: Listing
    symbols: Sequence[int]


def alone(form: Form) -> Placed:
    return Placed(Listing([[form]], np.zeros((1, 1), np.int64)), [0])


class Accesses(NamedTuple):
    """Each item's reads and then its writes, of what can be written, in one space of addresses."""

    item: Array
    write: Array
    low: Array
    high: Array


class Code(NamedTuple):
    data: bytes | bytearray
    instructions: int


class Items:
    """Some listings end to end. Its arrays have an element for each item."""

    def __init__(self, parts: Sequence[Placed]) -> None:
        parts = parts or [NO_WORK]
        self._listings = listings = [part.listing for part in parts]
        self._figures = figures = np.concatenate([each.figures for each in listings]).T
        self._moves = np.concatenate([each.moves for each in listings])
        self._symbols = np.fromiter(chain.from_iterable(part.symbols for part in parts), np.int64)
        sizes = [(len(p.listing.forms), len(p.listing.moves), len(p.symbols)) for p in parts]
        table = np.array(sizes).T
        forms, moves, symbols = table.cumsum(1) - table
        self._first_symbols = symbols.repeat(table[0])
        self.counts = counts = [len(each.which) for each in listings]
        self._which = np.concatenate([each.which for each in listings]) + forms.repeat(counts)
        self._rows = np.concatenate([each.rows for each in listings]) + moves.repeat(counts)
        streams = figures[_STREAM] + forms.repeat(table[0])
        firsts: dict[int, int] = {}
        for form in np.flatnonzero(figures[_STREAM] < 0).tolist():
            streams[form] = firsts.setdefault(figures[_ENGINE, form], form)
        self.streams = streams[self._which]  # each a number below that of the items
        self.engines, self.signals = figures[_ENGINE][self._which], figures[_SIGNALS][self._which]
        self.cycles = np.concatenate([each.cycles for each in listings])[self._which]

    def __len__(self) -> int:
        return len(self._which)

    @cached_property
    def accesses(self) -> Accesses:
        table = np.concatenate([each.accesses for each in self._listings])
        symbol, column, write, space, *ends = table.T
        origin = space + self._symbol(symbol, _ACCESSES)
        low, high, least, most = (origin + each for each in ends)
        item, row = self._spread(_ACCESSES)
        moved = self._moves[self._rows[item] + column[row]]
        low, high = (
            np.maximum(low[row] + moved, least[row]),
            np.minimum(high[row] + moved, most[row]),
        )
        found = item, write[row], low, high
        return Accesses(*found if (some := low < high).all() else (each[some] for each in found))

    def encoded(self, order: Array, others: Sequence[bytes]) -> Code:
        """Every item once, in `order`. Numbers past the items' stand for `others`."""
        codes = [*chain.from_iterable(each.codes for each in self._listings), *others]
        extra = np.arange(len(codes) - len(others), len(codes))
        forms = np.concatenate([self._which, extra])[order]
        data = bytearray().join(np.array(codes, object)[forms].tolist())
        ends = np.empty(len(self) + len(others), np.int64)
        ends[order] = np.fromiter(map(len, codes), np.int64)[forms].cumsum()
        back, width, symbol, column = np.concatenate([each.patches for each in self._listings]).T
        item, row = self._spread(_PATCHES)
        values = self._symbol(symbol, _PATCHES)[row] + self._moves[self._rows[item] + column[row]]
        places, widths = ends[item] - back[row], width[row]
        for size in set(width.tolist()):
            at_every_byte: Array = np.ndarray(len(data) - size + 1, f"<i{size}", data, strides=(1,))
            chosen = widths == size
            at_every_byte[places[chosen]] += values[chosen]
        prefixes = int(self._figures[_PIECES][self._which].sum()) - len(self)
        return Code(data, len(order) + prefixes)

    def _symbol(self, numbers: Array, figure: int) -> Array:
        return self._symbols[numbers + self._first_symbols.repeat(self._figures[figure])]

    def _spread(self, figure: int) -> tuple[Array, Array]:
        """Every item beside each of its form's rows, in a table of which `figure` counts them."""
        counts = self._figures[figure][self._which]
        shifts = self._figures[figure].cumsum()[self._which] - counts.cumsum()
        item = np.arange(len(counts)).repeat(counts)
        return item, np.arange(len(item)) + shifts[item]


def _table(rows: Iterable[Sequence[int]], columns: int) -> Array:
    return np.fromiter(chain.from_iterable(rows), np.int64).reshape(-1, columns)


NO_WORK = Placed(Listing([[]], np.zeros((1, 1), np.int64)), [0])
