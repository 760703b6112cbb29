"""The memory that each instruction reads and writes."""

from math import prod
from operator import mul

from msgspec import Struct

from penhold.spec.formats import PrimitiveType
from penhold.spec.isa import (
    Base,
    Collective,
    CollectiveKind,
    Copy,
    Matrix,
    Operand,
    Origin,
    ScaledMatrix,
    Vector,
    Work,
)
from penhold.spec.views import Span, bounds


class Touch(Struct, frozen=True, gc=False):
    """A strided block that an instruction reads or writes, relative to a base register."""

    base: Base
    offset: int
    item_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    write: bool = False

    def bounds(self) -> tuple[int, int]:
        return bounds(self.offset, self.item_bytes, self.shape, self.strides)

    def span(self) -> Span:
        return Span.of(self.offset, self.item_bytes, self.shape, self.strides)


def footprint(work: Work, cols: int) -> list[Touch]:
    """Reads, in the order of the operands, then writes. `cols` is the width of the array."""
    if isinstance(work, Copy):
        source, target = copy_blocks(work)
        target = whole_target(work) if work.pad else target
        return [source, target] if source and target else [target] if target else []
    if isinstance(work, Matrix):
        return _matrix(work, cols)
    if isinstance(work, Vector):
        sources = (work.a, work.b, work.c)[: work.arithmetic.op.definition.sources]
        touches = [_in_l1(source, work.shape) for source in sources if source.origin is Origin.L1]
        return [*touches, _in_l1(work.target, work.shape[: len(work.shape) - work.reduced], True)]
    if isinstance(work, Collective):
        size = work.type.size_bytes(work.count)
        parts = work.cards if work.kind is CollectiveKind.ALLGATHER else 1
        return [
            Touch(work.source.base, work.source.offset, 1, (size,), (1,)),
            Touch(work.target.base, work.target.offset, 1, (size * parts,), (1,), True),
        ]
    return []


def whole_target(copy: Copy) -> Touch:
    base, offset, strides = copy.target.base, copy.target.offset, copy.target.strides
    return Touch(base, offset, copy.item_bytes, copy.shape, strides, True)


def copy_blocks(copy: Copy) -> tuple[Touch, Touch] | tuple[None, None]:
    """The parts of the source and the target that lie within a copy's bounds, if any do."""
    source, target, shape = copy.source, copy.target, copy.shape
    source_at, target_at = source.offset, target.offset
    if copy.last:
        first = [max(index, 0) for index in copy.first]
        shape = tuple([min(n, b) - a for n, a, b in zip(shape, first, copy.last, strict=True)])
        if min(shape) < 1:
            return None, None
        source_at += sum(map(mul, first, source.strides))
        target_at += sum(map(mul, first, target.strides))
    return (
        Touch(source.base, source_at, copy.item_bytes, shape, source.strides),
        Touch(target.base, target_at, copy.item_bytes, shape, target.strides, True),
    )


def _matrix(work: Matrix, cols: int) -> list[Touch]:
    rows = len(work.shape) - work.depth
    if work.weights.strides:
        weights = _in_l1(work.weights, (*work.shape[rows:], work.columns))
    else:
        weights = _panels(work, cols, work.weights.offset, work.weights.type)
    touches = [_in_l1(work.activations, work.shape), weights, *block_panels(work, cols)]
    if work.finish:
        for channels in (work.bias, work.scale, work.zero_point):
            if channels.offset != -1:
                strides = (channels.stride,)
                touches.append(Touch(Base.L1, channels.offset, 4, (work.columns,), strides))
        touches.append(_in_l1(work.result, (*work.shape[:rows], work.columns), True))
    return touches


def block_panels(work: Matrix, cols: int) -> list[Touch]:
    """The scales of the weights' blocks and then their zero points, as far as there are any."""
    if not isinstance(work, ScaledMatrix):
        return []
    scales = _panels(work, cols, work.scales, work.scale_type, work.block_size)
    if work.zero_points == -1:
        return [scales]
    return [scales, _panels(work, cols, work.zero_points, work.weights.type, work.block_size)]


def _panels(work: Matrix, cols: int, offset: int, kind: PrimitiveType, block: int = 1) -> Touch:
    rows = -(-prod(work.shape[len(work.shape) - work.depth :]) // block)
    size = -(-work.columns // cols) * rows * kind.size_bytes(cols)
    return Touch(Base.L1, offset, 1, (size,), (1,))


def _in_l1(operand: Operand, shape: tuple[int, ...], write: bool = False) -> Touch:
    return Touch(
        Base.L1, operand.offset, operand.type.dtype.itemsize, shape, operand.strides, write
    )
