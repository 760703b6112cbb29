"""The plan of a matrix instruction on the `model` backend. However many arrays share it, its values
are those of one."""

from functools import cache, lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from penhold.errors import Fault, ProgramError
from penhold.spec.casts import split_nibbles
from penhold.spec.chip.array import MacArray
from penhold.spec.footprint import Touch
from penhold.spec.formats import Array, PrimitiveType
from penhold.spec.isa import Matrix, ScaledMatrix
from penhold_sim.card.ccu.effects import checking, map_onto, view_of
from penhold_sim.card.matrix.model import invalid_element
from penhold_sim.card.matrix.output_stage import Finish, output_stage
from penhold_sim.card.matrix.products import Blocks, Panels, add_product, sums_view
from penhold_sim.card.native.kernels import elementwise
from penhold_sim.card.native.listing import Kernel
from penhold_sim.card.native.plan import Plan, dense_strides


def plan_matrix(work: Matrix, touches: list[Touch], array: MacArray) -> Plan:
    plan, (activations, stored, *rest) = checking(touches), enumerate(touches)
    k, n, kind = prod(work.shape[len(work.shape) - work.depth :]), work.columns, work.weights.type

    def panels(numbered: tuple[int, Touch], kind: PrimitiveType, rows: int) -> Panels:
        touch, view, shape = (
            numbered[1],
            view_of(*numbered),
            (-(-n // array.cols), rows, array.cols),
        )
        row_bytes, size = kind.size_bytes(array.cols), kind.dtype.itemsize
        if kind.bits == 4:
            pairs = plan.scratch(touch.shape, np.uint16)
            plan.map(_splitter(), touch.shape, [view], [pairs])
            view, row_bytes = pairs, 2 * row_bytes
        strides = rows * row_bytes, row_bytes, size
        return Panels(view._replace(dtype=kind.dtype, strides=strides), shape, kind)

    if not work.weights.strides:
        weights = panels(stored, kind, k)
    else:
        view = view_of(*stored, kind.dtype)
        if work.depth != 1:
            shape = stored[1].shape
            plan.copy(shape, view, view := plan.scratch(shape, kind.dtype))
            view = view.strided(*dense_strides((k, n), kind.dtype.itemsize))
        weights = Panels(view.strided(0, *view.strides), (1, k, n), kind)
    blocks = None
    if isinstance(work, ScaledMatrix):
        rows = -(-k // work.block_size)
        scales = panels(rest.pop(0), work.scale_type, rows)
        zero_points = None if work.zero_points == -1 else panels(rest.pop(0), kind, rows)
        blocks = Blocks(work.block_size, scales, zero_points)
    given = view_of(*activations, work.activations.type.dtype), work.shape, work.activations.type
    add_product(plan, array, given, weights, blocks, n, work.start)
    if work.finish:
        _finish(plan, work, rest)
    return plan


def column_types(work: Matrix) -> dict[str, Any]:
    """The NumPy type of each of the output stage's values that the instruction has, in order."""
    bias = np.float32 if work.activations.type.is_float else np.int32
    types = {"bias": bias, "scale": np.float32, "zero_point": np.int32}
    return {name: dtype for name, dtype in types.items() if getattr(work, name).offset != -1}


def _finish(plan: Plan, work: Matrix, touches: list[tuple[int, Touch]]) -> None:
    shape, types, kind = touches[-1][1].shape, column_types(work), work.result.type
    sums = sums_view(work.columns, work.activations.type)
    sums = sums.strided(*dense_strides(shape[:-1], sums.strides[0]), sums.strides[1])
    columns = [
        view_of(number, touch, dtype).strided(*[0] * (len(shape) - 1), *touch.strides)
        for (number, touch), dtype in zip(touches, types.values(), strict=False)
    ]
    finish = Finish(kind, work.low, work.high, work.rounding, work.saturate)
    kernel = _output_kernel(finish, sums.dtype, tuple(types.items()))
    target, explain = view_of(*touches[-1], kind.dtype), partial(_invalid, work)
    map_onto(plan, kernel, shape, [sums, *columns], target, explain, order=sums)
    plan.mark(shape, target)


def _invalid(work: Matrix, element: int, _issued: object) -> ProgramError:
    row, column = divmod(element, work.columns)
    return ProgramError(Fault.NOT_FINITE, invalid_element(row, column, work.result.type))


@lru_cache(maxsize=4096)
def _output_kernel(finish: Finish, sums: Any, columns: tuple[tuple[str, Any], ...]) -> Kernel:
    types = dict(columns)

    def stage(totals: Array, *values: Array) -> list[Array]:
        results = output_stage(totals, finish, **dict(zip(types, values, strict=True)))
        return [each for each in results if each is not None]

    return elementwise(stage, [sums, *types.values()], [finish.result_type.dtype])


@cache
def _splitter() -> Kernel:
    return elementwise(lambda packed: [split_nibbles(packed)], [np.uint8], [np.uint16])
