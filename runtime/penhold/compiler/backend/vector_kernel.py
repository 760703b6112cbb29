"""The kernel of vector steps, which also serves as the epilogue of a product."""

from collections.abc import Container, Iterator, Sequence
from functools import cached_property, lru_cache
from math import prod
from operator import mul
from typing import Any, NamedTuple

from penhold.compiler.backend.fusion import Group, Step
from penhold.compiler.backend.geometry import WholeTile, dimensions
from penhold.compiler.backend.lanes import with_fuller_lanes
from penhold.compiler.kernel import Argument, Axis, Call, Kernel, Place, Role, Sizes, Tile
from penhold.compiler.view import Buffer, Kind, View
from penhold.errors import InputError
from penhold.spec.affine import encodable
from penhold.spec.chip import Chip
from penhold.spec.isa import IMMEDIATE, MAX_ELEMENTS, MAX_RANK, Engine, Operand, Origin, Vector
from penhold.spec.timing import vector_cost
from penhold.spec.vector import Arithmetic, VectorOp


class Steps:
    """The arguments and calls of a group's steps. `needed` holds the buffers that others read."""

    def __init__(self, group: Group, chip: Chip, needed: Container[Buffer]) -> None:
        self.arguments: list[Argument] = []
        self.calls: list[Call] = []
        self._group, self._chip, self._needed = group, chip, needed
        self._current: dict[View, Argument] = {}
        self.product_result = self._result(group.results[0]) if group.product else None
        for step in group.steps:
            self._add(step)

    def signature(self) -> tuple[Any, ...]:
        return tuple((step.arithmetic.op, step.shape) for step in self._group.steps)

    def _declare(self, view: View, role: Role) -> Argument:
        whole = self._group.whole
        axes = tuple(a if n > 1 and a not in whole else None for a, n in enumerate(view.shape))
        self._current[view] = Argument(view, axes, role)
        self.arguments.append(self._current[view])
        return self._current[view]

    def _result(self, view: View) -> Argument:
        stored = view.buffer.kind is not Kind.SCRATCH or view.buffer in self._needed
        return self._declare(view, Role.OUT if stored else Role.SCRATCH)

    def _source(self, view: View | None) -> Argument | View | None:
        if view is None or view.buffer.kind is Kind.LANES:
            return view
        return self._current.get(view) or self._declare(view, Role.IN)

    def _add(self, step: Step) -> None:
        sources = [self._source(view) for view in step.sources]
        target = self._result(step.target)
        if isinstance(sources[0], Argument) and _is_plain_copy(step, sources[0].view):
            target.alias = sources[0].alias or sources[0]
        else:
            call = VectorCall(step, sources, target, self._chip)
            self.calls.append(Call(Engine.VECTOR, call.emit, call.cycles, Place.EPILOG))


def vector_kernel(group: Group, chip: Chip, needed: Container[Buffer]) -> Kernel:
    plain, fuller = _kernel(group, chip, needed), with_fuller_lanes(group, chip)
    if fuller is None or (other := _kernel(fuller, chip, needed)).cycles() >= plain.cycles():
        return plain
    works = (work for call in plain.calls for work in call.emit(WholeTile(group.shape)))
    other.useful_macs = sum(work.macs for work in works if isinstance(work, Vector))
    return other


def _kernel(group: Group, chip: Chip, needed: Container[Buffer]) -> Kernel:
    steps = Steps(group, chip, needed)
    axes = [Axis(extent, whole=i in group.whole) for i, extent in enumerate(group.shape)]
    moved = [argument.view for argument in steps.arguments if argument.role]
    main = max(moved, key=lambda view: (view in group.results, view.size))
    order = main.memory_order()
    # A transposed tensor's innermost axis is cut on its own, so that both sides get long runs.
    innermost = {view.innermost_axis() for view in moved if view.size >= main.size}
    apart = [axis for axis in order if axis in innermost and axis != main.innermost_axis()]
    return Kernel(
        axes=axes or [Axis(1)],
        arguments=steps.arguments,
        calls=steps.calls,
        nests=[[axis for axis in order if axis not in apart]],
        allowed=lambda sizes: prod(sizes) <= MAX_ELEMENTS,
        signature=steps.signature(),
    )


def _is_plain_copy(step: Step, source: View) -> bool:
    """Whether the target's tile in L1 would be the source's, bit for bit."""
    if (
        step.arithmetic.op is not VectorOp.MOVE
        or not step.arithmetic.only_rearranges
        or step.reduced
    ):
        return False
    ours, theirs = ([d.steps for d in dimensions(v) if d.steps] for v in (source, step.target))
    return source.type is step.target.type and source.shape == step.target.shape and ours == theirs


class _Dimension(NamedTuple):
    extent: int
    steps: list[int]  # of the target, then of each source
    axes: list[int]


class _Form(NamedTuple):
    """A step over tiles of one size, in as few dimensions as its operands allow."""

    shape: tuple[int, ...]
    reduced: int
    lane_axis: int
    strides: list[tuple[int, ...]]  # of the target, then of each source
    lanes: list[int]  # the step's axes that make up the lanes' dimension
    cycles: int


class _Outline(NamedTuple):
    """All of a step that its forms depend on."""

    chip: Chip
    op: VectorOp
    shape: tuple[int, ...]
    target_shape: tuple[int, ...]
    kept: tuple[int, ...]
    reduced: tuple[int, ...]
    across: bool


class VectorCall:
    def __init__(
        self, step: Step, sources: list[Argument | View | None], target: Argument, chip: Chip
    ) -> None:
        self._step, self._sources, self._target, self._chip = step, sources, target, chip
        op, shape = step.arithmetic.op, step.shape
        across = op.definition.across_lanes and bool(shape)
        order = range(len(shape)) if across else step.target.memory_order()
        kept = tuple([axis for axis in order if axis not in step.reduced])
        self._outline = _Outline(chip, op, shape, step.target.shape, kept, step.reduced, across)
        self._forms: dict[tuple[int, ...], _Form] = {}

    @cached_property
    def _whole(self) -> _Form:
        tile = WholeTile(self._step.shape or (1,))
        return _form(self._outline, tile.sizes, self._operands(tile))

    def cycles(self, sizes: Sizes) -> Any:
        """Each beat takes as long as it would in one tile of the whole step."""
        unit, whole, shape = self._chip.vector, self._whole, self._step.shape

        def beats(extents: Sizes) -> Any:
            others = (a for a in range(len(shape)) if shape[a] > 1 and a not in whole.lanes)
            width = prod(extents[axis] for axis in whole.lanes)
            parts = prod(extents[axis] for axis in others) * -(-width * unit.groups // unit.lanes)
            return -(-parts // unit.groups)

        each = (whole.cycles - unit.latency_cycles) / beats(shape)
        return each * beats(sizes) + unit.latency_cycles

    def emit(self, tile: Tile) -> Iterator[Vector]:
        operands = self._operands(tile)
        if tile.sizes not in self._forms:
            self._forms[tile.sizes] = _form(self._outline, tile.sizes, operands)
        form = self._forms[tile.sizes]
        if (rank := len(form.shape)) > MAX_RANK:
            raise InputError(f"an operation over {rank} axes is past the limit of {MAX_RANK}")
        yield _instruction(tile.layer, self._step.arithmetic, form, operands)

    def _operands(self, tile: Tile) -> tuple[Operand, ...]:
        return tile.operand(self._target), *[_operand(each, tile) for each in self._sources]


def _instruction(
    layer: int, arithmetic: Arithmetic, form: _Form, operands: Sequence[Operand]
) -> Vector:
    shaped = [
        Operand(operand.type, operand.offset, steps, operand.origin)
        for operand, steps in zip(operands, form.strides, strict=True)
    ]
    return Vector(layer, arithmetic, form.shape, form.reduced, form.lane_axis, *shaped)


@lru_cache(maxsize=4096)
def _form(step: _Outline, sizes: tuple[int, ...], operands: tuple[Operand, ...]) -> _Form:
    """With the lanes along whichever dimension the unit and L1's banks make fastest."""

    def merged(axes: tuple[int, ...]) -> list[_Dimension]:
        result: list[_Dimension] = []
        for axis in axes:
            extent = sizes[axis] if step.shape[axis] > 1 else 1
            steps = [operand.strides[axis] if operand.strides else 0 for operand in operands]
            pitch = extent + max(step.target_shape[axis] - step.shape[axis], 0)  # with a margin
            if step.across and axis == len(step.shape) - 1:
                result.append(_Dimension(extent, steps, [axis]))
            elif extent > 1 and result and result[-1].steps == [pitch * s for s in steps]:
                outer = result.pop()
                length = (outer.extent - 1) * pitch + extent
                result.append(_Dimension(length, steps, [*outer.axes, axis]))
            elif extent > 1:
                result.append(_Dimension(extent, steps, [axis]))
        return result

    kept = merged(step.kept) or [_Dimension(1, [0] * len(operands), [])]
    every = kept + merged(step.reduced)
    shape = tuple(each.extent for each in every)
    strides = [
        tuple(each.steps[i] for each in (every if i else kept))
        if operand.origin is not Origin.IMMEDIATE
        else ()
        for i, operand in enumerate(operands)
    ]
    forms = []
    for axis, each in enumerate(every):
        form = _Form(shape, len(every) - len(kept), axis, strides, each.axes, 0)
        cost = vector_cost(step.chip, _instruction(0, Arithmetic(step.op), form, operands))
        forms.append((cost.cycles + cost.stall_cycles, cost.words, form))
    cycles, _, best = min(forms, key=lambda each: each[:2])
    return best._replace(cycles=cycles)


def _operand(source: Argument | View | None, tile: Tile) -> Operand:
    if isinstance(source, Argument):
        return tile.operand(source)
    if source is None:
        return IMMEDIATE
    assert not source.windows
    offset = source.offset + sum(map(mul, source.strides, tile.starts))
    return Operand(source.type, encodable(offset), source.strides, Origin.LANES)
