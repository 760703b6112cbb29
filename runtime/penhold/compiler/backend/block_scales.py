"""The scales and zero points of a product's blocks of weights, as arguments of its kernel."""

from math import lcm

from msgspec.structs import asdict

from penhold.compiler.backend.panels import Panels
from penhold.compiler.graph import Product
from penhold.compiler.kernel import Argument
from penhold.compiler.view import View
from penhold.errors import InputError, ProgramError
from penhold.spec.isa import Matrix, ScaledMatrix
from penhold.spec.matrix import check_blocks

_MOST_STEP = 512  # along K, from one place where a tile may end to the next
_LEAST_BLOCK = 32  # below which repeated scales would cost more than small tiles gain


def stored_block(node: Product, rows: int) -> int:
    """The weights that share a stored scale. A tile ends where a block and the array's rows both
    do, so a long block is stored as several, each with the same scale."""
    size, k = node.block_size, node.weights.shape[-2]
    if min(lcm(size, rows), k) <= max(_MOST_STEP, rows):
        return size
    if size >= k:
        return max(_MOST_STEP // rows, 1) * rows
    parts = (each for each in range(max(_MOST_STEP, rows), _LEAST_BLOCK - 1, -1) if not size % each)
    return next((each for each in parts if lcm(each, rows) <= max(_MOST_STEP, rows)), size)


def block_arguments(node: Product, panels: Panels, cols: int, block: int) -> list[Argument]:
    """The scales and then the zero points, in panels that are tiled with the weights'."""
    scales, zero_points, weights = node.block_scales, node.block_zero_points, node.weights
    if scales is None and zero_points is None:
        return []
    if scales is None or node.depth != 1 or (zero_points and zero_points.type is not weights.type):
        raise InputError(
            f"{node.layer.name}: blocks of weights need scales, one axis of K, and zero points "
            "of the weights' own type"
        )
    try:
        check_blocks(node.activations.type, weights.type, scales.type, zero_points is not None)
    except ProgramError as error:
        raise InputError(f"{node.layer.name}: {error.detail}; choose another precision") from None

    *batch, k, n = weights.shape
    shape, column = (*batch, -(-k // node.block_size), n), node.target.rank - 1
    axes = (*range(node.batch), column, column + 1, None)
    blocks, repeats = (*[1] * node.batch, cols, block, 1), -(-min(node.block_size, k) // block)
    arguments = []
    for view in filter(None, (scales, zero_points)):
        if view.shape != shape or not (packed := _repeated(view, repeats, node.batch, panels)):
            raise InputError(
                f"{node.layer.name}: the scales and zero points of its blocks must be constants "
                f"of shape {shape}"
            )
        needed = packed.slice(node.batch + 1, 0, -(-k // block))
        arguments.append(Argument(needed, axes, blocks=blocks))
    return arguments


def _repeated(view: View, repeats: int, batch: int, panels: Panels) -> View | None:
    """In panels, with each block's row so many times."""
    spread = view.arrange([*range(batch + 1), None, batch + 1])
    spread = spread.broadcast((*view.shape[:-1], repeats, view.shape[-1]))
    if not (packed := panels.of(spread, batch, always=True)):
        return None
    *outer, blocks, _, row_bytes = packed.shape
    return packed.reshape((*outer, blocks * repeats, row_bytes))


def with_blocks(
    work: Matrix, node: Product, block: int, scales: int, zero_points: int = -1
) -> ScaledMatrix:
    """The same instruction, given where its blocks' scales and zero points lie in L1."""
    assert node.block_scales is not None
    return ScaledMatrix(
        **asdict(work),
        block_size=block,
        scale_type=node.block_scales.type,
        scales=scales,
        zero_points=zero_points,
    )
