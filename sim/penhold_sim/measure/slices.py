"""A part of a long layer that the compiler treats as it does the whole."""

from collections.abc import Iterator
from functools import cache

from penhold.compiler.backend import BackendOptions, demands
from penhold.compiler.frontends.topology import topology_graph
from penhold.compiler.frontends.topology_file import Convolution
from penhold.spec.chip import Chip
from penhold.spec.formats import Array, PrimitiveType

_TILES = 1000
_POSITIONS = 2048  # enough to reuse the weights as the whole layer does
_FILTERS = 512  # and the IFMAP
_DEPTH = 1 << 15  # beside which the OFMAP's traffic is nothing
_LIKE_BYTES = 0.04
_LIKE_CYCLES = 0.01
_MOST_GROWTH = 64  # of a slice that is kept large to stay like its layer


def tiles(layer: Convolution, chip: Chip) -> float:
    """A guess, from cubic tiles whose three operands fill L1 twice."""
    tile_bytes = chip.l1.size / 6
    return float(max(layer.macs / tile_bytes**1.5, layer.elements / tile_bytes))


def slice_of(
    layer: Convolution, chip: Chip, type: PrimitiveType, options: BackendOptions
) -> Convolution:
    """Halve it while plenty of tiles are left, and a MAC costs as much as in the whole.

    Half the filters may fit a memory that all of them miss, or fill the array better, so the tiler
    is asked each time.
    """

    @cache
    def cost_of_a_mac(part: Convolution) -> Array:
        return demands(topology_graph([part], type, [part]), chip, options) / part.macs

    def unlikeness(part: Convolution) -> float:
        dram, sram, cycles = whole = cost_of_a_mac(layer)
        allowed = _LIKE_BYTES * dram, _LIKE_BYTES * (dram + sram), _LIKE_CYCLES * cycles
        return float(max(abs(cost_of_a_mac(part) - whole) / allowed))

    plenty = _TILES * max(chip.ccu.count, 2)  # as the CCUs may share them
    part = layer
    while tiles(part, chip) >= plenty and (halves := list(_halves(part, chip))):
        if alike := next((half for half in halves if unlikeness(half) <= 1), None):
            part = alike
        elif tiles(part, chip) > _MOST_GROWTH * plenty:
            part = min(halves, key=unlikeness)
        else:
            break
    return part


def _halves(layer: Convolution, chip: Chip) -> Iterator[Convolution]:
    """By the batch, rows, filters, columns and depth."""
    (rows, width), depth = layer.output_shape, layer.filters_size // layer.filters
    if layer.batch > 1 and layer.batch * rows * width >= 2 * _POSITIONS:
        yield layer._replace(batch=layer.batch // 2)
    if rows > 1 and rows * width >= 2 * _POSITIONS:
        yield layer._replace(height=(rows // 2 - 1) * layer.stride + layer.filter_height)
    if layer.filters >= 2 * max(_FILTERS, chip.array.cols):
        panels = -(-layer.filters // chip.array.cols)  # as much of the half is padding
        yield layer._replace(filters=layer.filters * (panels // 2) // panels)
    if width >= 2 * _POSITIONS:
        yield layer._replace(width=(width // 2 - 1) * layer.stride + layer.filter_width)
    if depth < 2 * _DEPTH:
        return
    if (taps := layer.filter_height // 2) > 1:
        yield layer._replace(filter_height=taps, height=(rows - 1) * layer.stride + taps)
    if layer.channels >= 2 * chip.array.rows:
        blocks, rest = divmod(layer.channels, chip.array.rows)  # which sets the width of L1's reads
        yield layer._replace(channels=blocks // 2 * chip.array.rows + rest)
    if (taps := layer.filter_width // 2) > 1:
        yield layer._replace(filter_width=taps, width=(width - 1) * layer.stride + taps)
