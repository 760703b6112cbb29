"""The attention kernel. Its axes are heads and query rows, and a tile has all of a block's keys.

Tiles that pass between the array and the vector unit have two slots, so one tile's softmax runs
beside its neighbours' products.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product as every
from math import prod
from operator import mul
from typing import Any, NamedTuple

from penhold.compiler.backend.attention_tiles import Access, Member, Tiles
from penhold.compiler.backend.fusion import Step, compact
from penhold.compiler.backend.geometry import WholeTile, aligned, geometry_of, tile_alignment
from penhold.compiler.backend.loaders import load_beside
from penhold.compiler.backend.product_kernel import check_types, output_stage, rows_fit
from penhold.compiler.backend.vector_kernel import VectorCall
from penhold.compiler.graph import Map, Product
from penhold.compiler.kernel import Argument, Axis, Buffering, Call, Kernel, Sizes, Tile
from penhold.compiler.view import Buffer, Kind
from penhold.spec.chip import Chip
from penhold.spec.isa import MAX_ELEMENTS, MAX_RANK, Engine, Matrix, Operand
from penhold.spec.timing import Feed, matrix_feed, matrix_time


def attention_kernel(members: Sequence[Member], chip: Chip, uses: Counter[Buffer]) -> Kernel | None:
    """None if the nodes cannot share tiles, or if L1 cannot hold enough rows to feed the array."""
    tiles = Tiles(members, uses)
    if not tiles.are_sound or max(len(member.shape) for member in members) > MAX_RANK:
        return None
    extents = members[0].shape[: members[0].outer] or (1,)
    calls, products = [], []
    for member in members:
        if isinstance(member.node, Map):
            calls.append(_vector_call(member, tiles.accesses(member), chip))
        else:
            products.append(call := _MatrixCall(member, tiles.accesses(member), chip))
            calls.append(Call(Engine.MATRIX, call.emit, call.cycles, layer=member.node.layer))

    def allowed(sizes: Sizes) -> Any:
        fits: Any = prod(call.fits(sizes) for call in products) > 0
        for member in members:
            fits = fits & (prod(_own_sizes(member, sizes)) <= MAX_ELEMENTS)
        return fits

    least = (*[1] * (len(extents) - 1), min(extents[-1], -(-chip.array.load_cycles // 2)))
    if not allowed([1] * len(extents)) or not _make_room(tiles.arguments, least, chip):
        return None
    cached = [each for each in tiles.arguments if each.view.buffer.kind is Kind.STATE]
    if cached:  # a page's keys, and then its values
        load_beside(cached[0], cached[1:], chip)
    return Kernel(
        axes=[Axis(extent) for extent in extents],
        arguments=tiles.arguments,
        calls=calls,
        nests=[range(len(extents))],
        allowed=allowed,
        neighbours_lose=lambda sizes: sum(call.cycles(sizes) for call in calls) / 2,
        signature=tuple(map(_outline, members)),
    )


def _make_room(arguments: Sequence[Argument], least: tuple[int, ...], chip: Chip) -> bool:
    """Keys and values get one slot each if two would take half of L1. Whether `least` then fits."""
    alignment, geometries = tile_alignment(chip.l1), list(map(geometry_of, arguments))
    sizes = [aligned(geometry.size_bytes(least), alignment) for geometry in geometries]
    by_head = [i for i, each in enumerate(geometries) if len(least) - 1 not in each.axes]
    if 4 * sum(sizes[i] for i in by_head) > chip.l1.size:
        for index in by_head:
            arguments[index].buffering = Buffering.SINGLE
    return bool(sum(sizes) <= chip.l1.size)


def _outline(member: Member) -> tuple[Any, ...]:
    op = member.node.arithmetic.op if isinstance(member.node, Map) else None
    return op, member.shape, member.folded, *(view and view.strides for view in member.views)


def _own_sizes(member: Member, sizes: Sizes) -> tuple[Any, ...]:
    return (*sizes[: member.outer], *member.shape[member.outer :])


class _OwnTile:
    """A tile of the kernel in one member's axes."""

    first = last = True

    def __init__(self, tile: Tile, member: Member, accesses: dict[Argument, Access]) -> None:
        self._tile, self._accesses, self._outer = tile, accesses, member.outer
        self.layer, self.sizes = tile.layer, _own_sizes(member, tile.sizes)

    @property
    def starts(self) -> tuple[int, ...]:
        return (*self._tile.starts[: self._outer], *[0] * (len(self.sizes) - self._outer))

    def operand(self, argument: Argument) -> Operand:
        return self._accesses[argument].operand(self._tile)


def _vector_call(member: Member, accesses: list[Access | None], chip: Chip) -> Call:
    assert isinstance(member.node, Map)
    rank, known = len(member.shape), {}
    target, *sources = views = [view and compact(view) for view in member.views]
    operands: list[Any] = list(views)
    for index, (view, access) in enumerate(zip(views, accesses, strict=True)):
        if view and access:
            axes = tuple(axis if extent > 1 else None for axis, extent in enumerate(view.shape))
            operands[index] = Argument(view, axes)
            known[operands[index]] = access
    assert target is not None
    reduced = tuple(range(rank - member.folded, rank))
    step = Step(member.node.arithmetic, member.shape, reduced, tuple(sources), target)
    call = VectorCall(step, operands[1:], operands[0], chip)
    return Call(
        Engine.VECTOR,
        lambda tile: call.emit(_OwnTile(tile, member, known)),
        lambda sizes: call.cycles(_own_sizes(member, sizes)),
        layer=member.node.layer,
    )


class _Packing(NamedTuple):
    """Which of a product's axes make one instruction's rows and columns. It repeats for others."""

    repeated: list[int]
    rows: list[int]
    columns: list[int]  # innermost first


class _MatrixCall:
    """Heads that share their weights, as grouped queries do, are packed into the rows of one
    instruction, and heads that share their activations into its columns."""

    def __init__(self, member: Member, accesses: list[Access | None], chip: Chip) -> None:
        assert isinstance(member.node, Product)
        check_types(member.node)
        self._node, self._member, self._accesses, self._chip = member.node, member, accesses, chip
        self._whole = WholeTile(member.shape[: member.outer])
        self._usual = _packing(member.shape, self._operands(self._whole))
        self._packings: dict[tuple[int, ...], _Packing] = {}

    def _operands(self, tile: Tile) -> list[Operand | None]:
        return [access and access.operand(tile) for access in self._accesses]

    def _tile(self, sizes: Sizes) -> tuple[Any, Any, Any]:
        own = _own_sizes(self._member, sizes)
        count, m, n = (prod(own[axis] for axis in axes) for axes in self._usual)
        return count, m, n

    @cached_property
    def _feed(self) -> Feed:
        return matrix_feed(self._chip, next(self.emit(self._whole)))

    def cycles(self, sizes: Sizes) -> Any:
        count, m, n = self._tile(sizes)
        own, stalls, _ = matrix_time(self._chip, m, self._member.shape[-1], n, self._feed)
        return count * (own + stalls)

    def fits(self, sizes: Sizes) -> Any:
        array = self._chip.array
        return rows_fit(array, *self._tile(sizes)[1:]) | array.is_ideal

    def emit(self, tile: Tile) -> Iterator[Matrix]:
        sizes, operands = _own_sizes(self._member, tile.sizes), self._operands(tile)
        if sizes not in self._packings:
            self._packings[sizes] = _packing(sizes, operands)
        repeated, rows, columns = self._packings[sizes]
        shape = (*[sizes[axis] for axis in rows], sizes[-1])
        n, column, depth = prod(sizes[axis] for axis in columns), (columns or [0])[0], -1
        walks = [*rows, column], [*rows, depth], [depth, column], [column], [column], [column]
        for index in every(*(range(sizes[axis]) for axis in repeated)):
            result, activations, weights, *stage = (
                each
                and Operand(
                    each.type,
                    each.offset + sum(map(mul, index, [each.strides[a] for a in repeated])),
                    tuple([each.strides[axis] for axis in walk]),
                )
                for each, walk in zip(operands, walks, strict=True)
            )
            assert result and activations and weights
            matrices = activations, weights, result
            yield Matrix(
                tile.layer, shape, 1, n, *matrices, True, True, *output_stage(self._node, stage)
            )


def _packing(sizes: Sequence[int], operands: Sequence[Operand | None]) -> _Packing:
    result, activations, *by_column = filter(None, operands)
    axes = sorted(
        (a for a in range(len(sizes) - 1) if sizes[a] > 1), key=lambda a: result.strides[a]
    )
    packing = _Packing([], [], [])
    for axis in axes:
        inner = packing.columns[-1:]
        in_line = all(
            each.strides[axis] == each.strides[last] * sizes[last]
            for each in (result, *by_column)
            for last in inner
        )
        if not any(each.strides[axis] for each in by_column):
            packing.rows.insert(0, axis)
        elif in_line and not activations.strides[axis]:
            packing.columns.append(axis)
        else:
            packing.repeated.insert(0, axis)
    return packing
