"""Plans of what copies and vector instructions do to the bytes."""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from math import prod
from typing import Any

import msgspec
import numpy as np

from penhold.errors import Fault, ProgramError
from penhold.operators import vector
from penhold.spec.footprint import Touch, copy_blocks, whole_target
from penhold.spec.formats import Array, PrimitiveType
from penhold.spec.isa import Base, Copy, Operand, Origin, Vector
from penhold.spec.vector import Arithmetic, Combine
from penhold_sim.card.ccu.program import Task
from penhold_sim.card.native.kernels import elementwise
from penhold_sim.card.native.lanes import UntraceableError
from penhold_sim.card.native.listing import Kernel
from penhold_sim.card.native.plan import Explain, Plan, Shape, View, dense_strides

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_LONG_FOLD = 32


def view_of(number: int, touch: Touch, dtype: Any = None) -> View:
    """It moves with the instruction's touch of this number."""
    dtype = _UNSIGNED[touch.item_bytes] if dtype is None else np.dtype(dtype)
    return View(touch.base, touch.offset, dtype, touch.strides, number)


def checking(touches: list[Touch]) -> Plan:
    """A plan that starts by stopping at the first of the reads with a byte that nothing wrote."""
    plan = Plan()
    for number, touch in enumerate(touches):
        if not touch.write:
            plan.check(touch.shape, view_of(number, touch), partial(_unwritten, number))
    return plan


def _unwritten(number: int, _element: int, issued: tuple[Task, int]) -> ProgramError:
    touch = issued[0].touches[number]
    low, high = touch.bounds()
    where = f"{touch.base.name} between {low:#x} and {high:#x}"
    return ProgramError(Fault.UNWRITTEN_READ, f"it reads {where}, which nothing wrote")


def plan_copy(work: Copy, aliased: bool) -> Plan:
    """`aliased` says whether the base registers' ranges overlap."""
    source, target = copy_blocks(work)
    plan = checking([source] if source else [])
    whole = whole_target(work) if work.pad else target
    if whole is None:
        return plan
    last = 1 if source else 0
    everything = view_of(last, whole)
    if source:
        values = view_of(0, source)
        shared = aliased and Base.L1 not in (source.base, whole.base)
        if shared or values.meets(source.shape, everything, whole.shape):
            values = _held(plan, source.shape, values)
    if work.pad and (target is None or target.shape != work.shape):
        fill = np.array([work.fill]).astype(_UNSIGNED[work.item_bytes])
        plan.copy(work.shape, plan.host(fill).strided(*[0] * len(work.shape)), everything)
    if target:
        plan.copy(target.shape, values, view_of(last, target))
    plan.mark(whole.shape, everything)
    return plan


def plan_vector(work: Vector, touches: list[Touch]) -> Plan | None:
    """None if it is left to NumPy."""
    stages, shape, kind = work.arithmetic, work.shape, work.target.type
    if stages.op.definition.across_lanes:
        return None
    plan, blocks = checking(touches), enumerate(touches)
    operands = (work.a, work.b, work.c)[: stages.op.definition.sources]
    sources = [
        view_of(*next(blocks), each.type.dtype)
        if each.origin is Origin.L1
        else plan.host(np.broadcast_to(lane_offsets(each, shape), shape))
        for each in operands
        if each.origin is not Origin.IMMEDIATE
    ]
    target = view_of(len(touches) - 1, touches[-1], kind.dtype)
    present = tuple(each.origin is not Origin.IMMEDIATE for each in operands)
    if present[0] and vector.is_exact(stages, sources[0].dtype, work.reduced, kind):
        meets = sources[0].meets(shape, target, shape)
        plan.copy(shape, _held(plan, shape, sources[0]) if meets else sources[0], target)
    else:
        types = tuple(source.dtype for source in sources)
        key = msgspec.msgpack.encode(stages)  # which tells -0 from 0
        if (kernels := _vector_kernels(key, present, types, kind, work.reduced > 0)) is None:
            return None
        if work.reduced:
            sources = [_fold(plan, work, kernels[0], sources)]
        explain = lambda *_: vector.not_finite(kind)  # noqa: E731
        map_onto(plan, kernels[-1], touches[-1].shape, sources, target, explain)
    plan.mark(touches[-1].shape, target)
    return plan


def lane_offsets(source: Operand, shape: Shape) -> Array:
    offsets = np.full((1,) * len(shape), source.offset)
    for index, stride in zip(np.indices(shape, sparse=True), source.strides, strict=True):
        if stride:
            offsets = offsets + index * stride
    return offsets.astype(PrimitiveType.S32.dtype)


def map_onto(
    plan: Plan,
    kernel: Kernel,
    shape: Shape,
    sources: Sequence[View],
    target: View,
    explain: Explain,
    order: View | None = None,
) -> None:
    """As if all the sources were read before anything is written."""
    safe = all(
        not source.meets(shape, target, shape) or source.is_in_place_of(target, shape)
        for source in sources
    )
    result = target if safe else plan.scratch(shape, target.dtype)
    plan.map(kernel, shape, sources, [result], explain, order)
    if not safe:
        plan.copy(shape, result, target)


def _held(plan: Plan, shape: Shape, source: View) -> View:
    plan.copy(shape, source, room := plan.scratch(shape, source.dtype))
    return room


def _fold(plan: Plan, work: Vector, kernel: Kernel, sources: list[View]) -> View:
    """The terms lie with the same dimensions innermost as in the first source, kept or folded."""
    shape, split = work.shape, len(work.shape) - work.reduced
    kept, folded = shape[:split], shape[split:]
    dtype = _number_type(work.arithmetic)
    room, size = plan.scratch(shape, dtype), dtype.itemsize
    steps = zip(sources[0].strides, shape, strict=True) if sources else ()
    walked = [(abs(step), axis) for axis, (step, extent) in enumerate(steps) if step and extent > 1]
    if walked and min(walked)[1] >= split and prod(folded) >= _LONG_FOLD:
        outer, inner = prod(folded) * size, size
    else:
        outer, inner = size, prod(kept) * size
    terms = room.strided(*dense_strides(kept, outer), *dense_strides(folded, inner))
    plan.map(kernel, shape, sources, [terms])
    join, front = _join(work.arithmetic.combine, dtype), room.strided(outer, inner)
    for count, back in vector.halves(prod(folded)):
        plan.map(join, (prod(kept), count), [front, front.shifted(back * inner)], [front])
    return room.strided(*terms.strides[:split])


def _number_type(stages: Arithmetic) -> np.dtype[Any]:
    return np.dtype(np.int32 if stages.integer else np.float32)


@cache
def _join(combine: Combine, dtype: np.dtype[Any]) -> Kernel:
    return elementwise(lambda a, b: [vector.COMBINE[combine](a, b)], [dtype, dtype], [dtype])


@lru_cache(maxsize=4096)
def _vector_kernels(
    encoded: bytes,
    present: tuple[bool, ...],
    types: tuple[np.dtype[Any], ...],
    result_type: PrimitiveType,
    folds: bool,
) -> list[Kernel] | None:
    """One for the whole arithmetic, or one for each side of a fold."""
    stages = msgspec.msgpack.decode(encoded, type=Arithmetic)

    def before(*given: Array) -> list[Array]:
        values = iter(given)
        return [vector.element_stage(stages, [next(values) if has else None for has in present])]

    def after(result: Array) -> tuple[Array, ...]:
        return vector.result_stage(stages, result, result_type, traps=True)

    number, result = [_number_type(stages)], [result_type.dtype]
    try:
        if folds:
            return [elementwise(before, types, number), elementwise(after, number, result)]
        return [elementwise(lambda *given: after(*before(*given)), types, result)]
    except UntraceableError:
        return None
