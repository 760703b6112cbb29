"""How a kernel is declared. The tiler decides the rest: tile sizes, loop order and buffers."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, Flag, auto
from typing import Any, NamedTuple, Protocol

from penhold.compiler.view import View
from penhold.spec.calbin import LayerInfo
from penhold.spec.isa import Engine, Operand, Work

Sizes = Sequence[Any]
"""A tile size for each axis: NumPy arrays, as the tiler weighs all its candidates at once."""


class Axis(NamedTuple):
    """One dimension of the iteration space."""

    extent: int
    multiple: int = 1  # of which every tile but the last is made
    whole: bool = False  # never cut
    carried: bool = False  # its tiles build one result, so its loop is the innermost


class Role(Flag):
    SCRATCH = 0  # one tile in L1, and nothing in memory
    IN = auto()
    OUT = auto()


_LOADED, _STORED = (Role.IN, Role.IN | Role.OUT), (Role.OUT, Role.IN | Role.OUT)


class Buffering(Enum):
    AUTO = auto()  # double if it fits, promoted or staged if that pays; single for scratch
    SINGLE = auto()
    DOUBLE = auto()
    WHOLE = auto()  # an input that is loaded once, and still handed to calls tile by tile
    STAGED = auto()  # an input in DRAM that goes through SRAM


@dataclass(eq=False)
class Argument:
    """A tensor of the kernel. Axis i of `view` follows axis `axes[i]` of the iteration space.

    With None it is not tiled. A tile lies in L1 in the view's own memory order, and the view's
    windows give the overlap between tiles and the padding round them.
    """

    view: View
    axes: tuple[int | None, ...]
    role: Role = Role.IN
    buffering: Buffering = Buffering.AUTO
    alias: "Argument | None" = None  # whose tile in L1 it shares: an output of the same geometry
    blocks: tuple[int, ...] = ()  # iterations that one index of each axis serves, if not 1
    loader: Engine = Engine.LOAD  # STAGE has its own port, so it loads while LOAD waits for DRAM

    @property
    def loaded(self) -> bool:
        return self.role in _LOADED

    @property
    def stored(self) -> bool:
        return self.role in _STORED


class Tile(Protocol):
    """What a call can bind to."""

    layer: int
    sizes: tuple[int, ...]
    first: bool  # of the tiles along the carried axes
    last: bool

    @property
    def starts(self) -> tuple[int, ...]: ...

    def operand(self, argument: Argument) -> Operand:
        """The argument's tile in L1, with a stride for each axis of its view."""
        ...


class Place(Enum):
    """When a call runs, among the tiles along the carried axes."""

    PROLOG = auto()
    BODY = auto()
    EPILOG = auto()


class Call(NamedTuple):
    engine: Engine
    emit: Callable[[Tile], Iterable[Work]]
    cycles: Callable[[Sizes], Any]  # an estimate for one tile
    place: Place = Place.BODY
    layer: LayerInfo | None = (
        None  # the row of the report that it counts towards, if not the node's
    )


@dataclass(kw_only=True)
class Kernel:
    axes: Sequence[Axis]
    arguments: Sequence[Argument]
    calls: Sequence[Call]
    nests: Sequence[Sequence[int]] = ()  # axes, outermost first, that are cut and ordered as one
    allowed: Callable[[Sizes], Any] | None = None  # which tile sizes work
    preferred: Callable[[Sizes], Any] | None = None  # which to take, if any of them fits
    neighbours_lose: Callable[[Sizes], Any] | None = None  # cycles, with tiles of these sizes
    cut_share: Callable[[Sizes], float] | None = None  # for `LayerInfo`
    useful_macs: int | None = None  # of its vector calls, if their lanes also compute margins
    signature: Hashable | None = None  # equal if calls and constraints are, to share a search

    @property
    def uses_array(self) -> bool:
        return any(call.engine is Engine.MATRIX for call in self.calls)

    def cycles(self) -> float:
        """Of all its calls, were it one tile."""
        extents = [axis.extent for axis in self.axes]
        return float(sum(call.cycles(extents) for call in self.calls))
