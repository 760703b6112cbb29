"""The kernel of matrix products and convolutions."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product as every
from math import gcd, lcm, prod
from operator import mul
from typing import Any

import numpy as np

from penhold.compiler.backend.block_scales import block_arguments, stored_block, with_blocks
from penhold.compiler.backend.folds import Folds
from penhold.compiler.backend.fusion import Group
from penhold.compiler.backend.geometry import WholeTile
from penhold.compiler.backend.loaders import load_beside
from penhold.compiler.backend.panels import Panels
from penhold.compiler.backend.vector_kernel import Steps
from penhold.compiler.graph import Product
from penhold.compiler.kernel import Argument, Axis, Buffering, Call, Kernel, Sizes, Tile
from penhold.compiler.view import Buffer, View
from penhold.errors import InputError
from penhold.spec.chip import Chip
from penhold.spec.chip.array import MacArray
from penhold.spec.formats import PrimitiveType
from penhold.spec.isa import (
    MAX_ELEMENTS,
    MAX_RANK,
    STORAGE_TYPES,
    Channels,
    Engine,
    Matrix,
    Operand,
)
from penhold.spec.matrix import OPERAND_PAIRS, RESULT_TYPES
from penhold.spec.timing import Feed, array_share, matrix_feed, matrix_time


class ProductKernel:
    """Its axes are the target's (batch, rows, columns) and then the depth's, which is cut only
    where a whole number of weight tiles ends."""

    def __init__(self, group: Group, chip: Chip, needed: Container[Buffer], panels: Panels) -> None:
        assert group.product is not None
        self._node = node = group.product
        check_types(node)
        self._chip, self._array = chip, chip.array
        self._steps = Steps(group, chip, needed)
        assert self._steps.product_result is not None
        self._result = self._steps.product_result
        self._result.buffering = Buffering.DOUBLE

        activations, weights = _in_depth_order(node, chip.array)
        self._n = n = node.target.rank - 1
        self._batch, self._rows = range(node.batch), range(node.batch, n)
        self._depth = range(n + 1, activations.rank + 1)
        self._extents = (*node.target.shape, *activations.shape[n:])
        self._activations = Argument(activations, (*range(n), *self._depth))
        if packed := panels.of(weights, node.batch):
            blocks = (*[1] * node.batch, chip.array.cols, *[1] * len(self._depth), 1)
            self._weights = Argument(packed, (*self._batch, n, *self._depth, None), blocks=blocks)
        else:
            self._weights = Argument(weights, (*self._batch, *self._depth, n))
        self._packed = packed is not None
        self._block = stored_block(node, chip.array.rows) if node.block_scales else 1
        self._blocks = block_arguments(node, panels, chip.array.cols, self._block)
        load_beside(self._weights, self._blocks, chip)
        stage = (node.bias, node.scale, node.zero_point)
        self._parameters = [Argument(v, (*self._batch, n)) if v else None for v in stage]
        self._moving_rows = [axis for axis in self._rows if self._extents[axis] > 1]
        if len(self._moving_rows) + len(self._depth) > MAX_RANK:
            raise InputError(f"{node.layer.name} has more than {MAX_RANK} axes; reshape its input")
        if not self._packed and weights.type not in STORAGE_TYPES:
            raise InputError(
                f"{node.layer.name}: 4-bit and MX weights must be constants with no padding"
            )

    def declaration(self) -> Kernel:
        n, array, extents = self._n, self._array, self._extents
        axes = [
            *(Axis(extent) for extent in extents[:n]),
            Axis(extents[n], array.cols),
            *map(self._depth_axis, self._depth),
        ]
        inputs = [self._weights, *self._blocks, *filter(None, self._parameters), self._activations]
        kernel = Kernel(
            axes=axes,
            arguments=[*inputs, *self._steps.arguments],
            calls=[Call(Engine.MATRIX, self._emit, self._cycles), *self._steps.calls],
            nests=[self._batch, self._rows, self._depth],
            allowed=self._allowed,
            signature=(self._node.batch, self._block, *self._steps.signature()),
        )
        return kernel if array.dataflow == "penhold" else self._on_classic_array(kernel)

    def _on_classic_array(self, kernel: Kernel) -> Kernel:
        """Any axis may be cut anywhere, though best between folds. Only K is not, where a fold
        rounds its floats."""
        array, axes = self._array, list(kernel.axes)
        folds = Folds(array, self._extents, (self._rows, self._depth, [self._n]))
        steps = {}
        if array.dataflow == "os" or not self._node.activations.type.is_float:
            for axis in self._depth:
                axes[axis] = Axis(self._extents[axis], self._block, carried=True)
            steps[self._depth[-1]] = lcm(array.rows, self._block)
        is_held = array.is_ideal or folds.units[0] <= array.accumulator_rows
        if len(self._moving_rows) == 1 and array.dataflow != "ws" and is_held:
            steps[self._moving_rows[0]] = folds.units[0]
        for axis, step in steps.items():
            if 8 * step * array.cols <= self._chip.l1.size and step < self._extents[axis]:
                axes[axis] = Axis(self._extents[axis], step, carried=axis in self._depth)
        allowed = None if array.is_ideal else kernel.allowed
        return replace(
            kernel, axes=axes, allowed=allowed, preferred=folds.are_whole, cut_share=folds.cut_share
        )

    def _depth_axis(self, axis: int) -> Axis:
        rows, extent, inner = self._array.rows, self._extents[axis], prod(self._extents[axis + 1 :])
        starts_on_a_tile = axis == self._depth[0] or extent * inner % rows == 0
        multiple = lcm(rows // gcd(rows, inner), self._block)
        return Axis(extent, multiple, whole=not starts_on_a_tile, carried=True)

    def _tile(self, sizes: Sizes) -> tuple[Any, Any, Any, Any]:
        """Products in a tile, and their M, K and N."""
        batch, m, k = (
            prod(sizes[a] for a in axes) for axes in (self._batch, self._rows, self._depth)
        )
        return batch, m, k, sizes[self._n]

    @cached_property
    def _feed(self) -> Feed:
        return matrix_feed(self._chip, next(self._emit(WholeTile(self._extents))))

    def _cycles(self, sizes: Sizes) -> Any:
        batch, m, k, n = self._tile(sizes)
        own, stalls, _ = matrix_time(self._chip, m, k, n, self._feed)
        return batch * (own + stalls)

    def _allowed(self, sizes: Sizes) -> Any:
        batch, m, k, n = self._tile(sizes)
        whole_depth = k == prod(self._extents[self._n + 1 :])
        sums_fit = (batch == 1) & _sums_fit(self._array, m, n)
        small = (m * k <= MAX_ELEMENTS) & (k * n <= MAX_ELEMENTS) & (batch * m * n <= MAX_ELEMENTS)
        return rows_fit(self._array, m, n) & (whole_depth | sums_fit) & small

    def _emit(self, tile: Tile) -> Iterator[Matrix]:
        node, sizes, n, batch = self._node, tile.sizes, self._n, self._node.batch
        activations, weights = tile.operand(self._activations), tile.operand(self._weights)
        result = tile.operand(self._result)
        parameters = [tile.operand(each) if each else None for each in self._parameters]
        rows = self._moving_rows
        shape = (*[sizes[axis] for axis in rows], *sizes[n + 1 :])
        a_strides = (*[activations.strides[axis] for axis in rows], *activations.strides[n:])
        w_strides = () if self._packed else weights.strides[batch:]
        r_strides = (*[result.strides[axis] for axis in rows], result.strides[n])
        for index in every(*map(range, sizes[:batch])):
            a_at, w_at, r_at = (_at(each, index) for each in (activations, weights, result))
            stage = (Operand(p.type, _at(p, index), p.strides) if p else None for p in parameters)
            work = Matrix(
                tile.layer,
                shape,
                len(self._depth),
                sizes[n],
                Operand(activations.type, a_at, a_strides),
                Operand(node.weights.type, w_at, w_strides),
                Operand(result.type, r_at, r_strides),
                tile.first,
                tile.last,
                *output_stage(node, stage),
            )
            blocks = [_at(tile.operand(each), index) for each in self._blocks]
            yield with_blocks(work, node, self._block, *blocks) if blocks else work


def rows_fit(array: MacArray, m: Any, n: Any) -> Any:
    """Whether the accumulators hold a tile, and a smaller one, which may take another grid."""
    room = array.accumulator_rows
    by_rows = (n <= array.cols) & (m <= array.count * room) & (array.least_tile_cycles <= room)
    return (m <= room) | by_rows


def _sums_fit(array: MacArray, m: Any, n: Any) -> Any:
    """The same for all its columns at once. No smaller tile's grid takes longer than this one's."""
    room, (rows, columns) = array.accumulator_rows, array_share(array, m, n)
    cycles = np.maximum(rows, array.least_tile_cycles) * -(-columns // array.cols)
    return (m * -(-n // array.cols) <= room) | (cycles <= room)


def _at(operand: Operand, index: tuple[int, ...]) -> int:
    return operand.offset + sum(map(mul, index, operand.strides))


def output_stage(node: Product, parameters: Iterable[Operand | None]) -> tuple[Any, ...]:
    """The last fields of a `Matrix`, given the bias, scale and zero point of its columns."""
    channels = (Channels(p.offset, p.strides[-1]) if p else Channels() for p in parameters)
    return (*channels, node.low, node.high, node.rounding, node.saturate)


def _in_depth_order(node: Product, array: MacArray) -> tuple[View, View]:
    """K's one order. Blocks of channels go innermost, after a filter's taps, so that a row of
    activations is a few runs. Blocks divide `rows` unless there are few, so that K can be cut."""
    ordered, rows = [], array.rows
    for view, first in ((node.activations, node.target.rank - 1), (node.weights, node.batch)):
        depth = [axis for axis in range(first, first + node.depth) if view.shape[axis] > 1]
        after = range(first + node.depth, view.rank)
        view = view.arrange([*range(first), *(depth or [first]), *after])
        channels, last = view.shape[first], first + len(depth)
        block = channels if channels < 2 * rows else gcd(channels, rows)
        if len(depth) > 1 and (array.dataflow == "penhold" or block in (channels, rows)):
            blocks = [first] if channels > block else []
            inner = [*range(first + 2, last + 1), first + 1, *range(last + 1, view.rank + 1)]
            view = view.split(first, block).arrange([*range(first), *blocks, *inner])
        elif len(depth) > 1:
            view = view.arrange(
                [*range(first), *range(first + 1, last), first, *range(last, view.rank)]
            )
        ordered.append(view)
    return ordered[0], ordered[1]


def check_types(node: Product) -> None:
    a, w, result = node.activations.type, node.weights.type, node.target.type
    sums = PrimitiveType.F32 if a.is_float else PrimitiveType.S32
    wanted = (
        (node.bias, sums),
        (node.scale, PrimitiveType.F32),
        (node.zero_point, PrimitiveType.S32),
    )
    if (a, w) not in OPERAND_PAIRS or a.bits == 4 or result not in RESULT_TYPES:
        raise InputError(
            f"{node.layer.name}: the matrix unit cannot multiply {a.name} by {w.name} into "
            f"{result.name}; choose a precision"
        )
    for view, kind in wanted:
        if view and view.type is not kind:
            raise InputError(f"{node.layer.name}: a {view.type.name} parameter must be {kind.name}")
