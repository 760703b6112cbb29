"""The graph that importers build: a few kinds of node over strided views, in running order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf

from penhold.compiler.kernel import Kernel
from penhold.compiler.view import Buffer, View
from penhold.spec.affine import Index
from penhold.spec.calbin import Control, LayerInfo, ModelType
from penhold.spec.formats import Rounding
from penhold.spec.isa import CollectiveKind
from penhold.spec.vector import Arithmetic


@dataclass(eq=False, kw_only=True)
class Node:
    layer: LayerInfo  # the row of the report that it counts towards

    def reads(self) -> Sequence[View]:
        return ()

    def writes(self) -> Sequence[View]:
        return ()


@dataclass(eq=False, kw_only=True)
class Map(Node):
    """One vector operation. Sources have `shape`, and None is an immediate; the target has the axes
    of `shape` that are not reduced, which come first."""

    arithmetic: Arithmetic
    shape: tuple[int, ...]
    sources: tuple[View | None, ...]
    target: View

    @property
    def reduced(self) -> int:
        return len(self.shape) - self.target.rank

    def reads(self) -> Sequence[View]:
        return [source for source in self.sources if source is not None]

    def writes(self) -> Sequence[View]:
        return (self.target,)


@dataclass(eq=False, kw_only=True)
class Product(Node):
    """A batch of matrix products or convolutions, with the output stage of `MatrixJob`.

    With `batch` axes B, any number of row axes M and of depth axes K, and one column axis N:
    activations are (B, M, K), weights (B, K, N), the target (B, M, N) and the parameters (B, N).

    Constant weights with one K axis may have `block_scales` and `block_zero_points`, constants of
    shape (B, ceil(K / block_size), N), which apply as `penhold.spec.blocks.dequantise` says.
    """

    activations: View
    weights: View
    target: View
    batch: int = 0
    bias: View | None = None
    scale: View | None = None
    zero_point: View | None = None
    block_scales: View | None = None
    block_zero_points: View | None = None
    block_size: int = 1
    low: float = -inf
    high: float = inf
    rounding: Rounding = Rounding.RTE
    saturate: bool = True

    @property
    def depth(self) -> int:
        return self.weights.rank - self.batch - 1

    @property
    def channels(self) -> tuple[int, ...]:
        """The shape of each parameter."""
        return (*self.weights.shape[: self.batch], self.weights.shape[-1])

    def reads(self) -> Sequence[View]:
        views = (self.activations, self.weights, self.bias, self.scale, self.zero_point)
        blocks = (self.block_scales, self.block_zero_points)
        return [view for view in views + blocks if view is not None]

    def writes(self) -> Sequence[View]:
        return (self.target,)


@dataclass(eq=False, kw_only=True)
class Repeat(Node):
    """Run `body` `count` times, with `register` counting from 0. What one pass leaves for the next
    must be in a buffer that is also used outside the body.

    If `overlapped`, no pass of it or of a loop within it waits for the engines to be idle, so their
    times do not add up. That changes no value. Of consecutive loops that are each a `choice`, one
    runs once and the others not at all.
    """

    register: int
    count: Index
    body: list[Node] = field(default_factory=list)
    overlapped: bool = False
    choice: bool = False

    def reads(self) -> Sequence[View]:
        return [view for node in self.body for view in node.reads()]

    def writes(self) -> Sequence[View]:
        return [view for node in self.body for view in node.writes()]


@dataclass(eq=False, kw_only=True)
class Quotient(Node):
    """Set `register` to `value // divisor`, clamped."""

    register: int
    value: Index
    divisor: int
    low: int = -(1 << 62)
    high: int = 1 << 62


@dataclass(eq=False, kw_only=True)
class ReadIndex(Node):
    """Load the one element of `source` into `register`, as the `Lookup` instruction does."""

    register: int
    source: View
    limit: int

    def reads(self) -> Sequence[View]:
        return (self.source,)


@dataclass(eq=False, kw_only=True)
class MoveRows(Node):
    """For i below `count`, copy row `indices[i]` of `source` to row i of `target` or, to `scatter`,
    row i to row `indices[i]`, which must then all differ. Rows are dense and of one type. It has
    `registers` to work in."""

    source: View
    target: View
    indices: View
    count: Index
    scatter: bool
    registers: tuple[int, int]

    def reads(self) -> Sequence[View]:
        return self.source, self.indices

    def writes(self) -> Sequence[View]:
        return (self.target,)


@dataclass(eq=False, kw_only=True)
class GroupRows(Node):
    """The `Route` instruction, on dense views. `source` is (rows, chosen)."""

    source: View
    target: View
    used: Index
    experts: int
    held: range
    tile_rows: tuple[int, ...]
    draw: tuple[Index, Index, Index]  # skew, seed and turn

    def reads(self) -> Sequence[View]:
        return (self.source,)

    def writes(self) -> Sequence[View]:
        return (self.target,)


@dataclass(eq=False, kw_only=True)
class CpuCall(Node):
    """An operator for the control CPU, on dense views. `payload` says which, in the CPU's terms."""

    payload: bytes
    sources: tuple[View, ...]
    targets: tuple[View, ...]

    def reads(self) -> Sequence[View]:
        return self.sources

    def writes(self) -> Sequence[View]:
        return self.targets


@dataclass(eq=False, kw_only=True)
class Exchange(Node):
    """A collective over `cards` cards from `first`, `stride` apart, on dense views."""

    kind: CollectiveKind
    cards: int
    source: View
    target: View
    first: int = 0
    stride: int = 1

    def reads(self) -> Sequence[View]:
        return (self.source,)

    def writes(self) -> Sequence[View]:
        return (self.target,)


@dataclass(eq=False, kw_only=True)
class Declared(Node):
    """A kernel that is ready for the tiler: a user's own, or a group of fused nodes."""

    kernel: Kernel

    def reads(self) -> Sequence[View]:
        return [argument.view for argument in self.kernel.arguments if argument.loaded]

    def writes(self) -> Sequence[View]:
        return [argument.view for argument in self.kernel.arguments if argument.stored]


@dataclass(eq=False)
class Graph:
    """One sub-model. Graphs that are compiled together share their constant and state buffers."""

    name: str = "main"
    type: ModelType = ModelType.CNN
    nodes: list[Node] = field(default_factory=list)
    inputs: list[Buffer] = field(default_factory=list)
    outputs: list[Buffer] = field(default_factory=list)
    controls: list[Control] = field(default_factory=list)


def walk(nodes: Sequence[Node]) -> Iterator[Node]:
    """Every node, with those inside loops."""
    for node in nodes:
        yield node
        if isinstance(node, Repeat):
            yield from walk(node.body)
