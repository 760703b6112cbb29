"""Runs the back end's passes in order."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from penhold.compiler.backend.abilities import fuses_attention, suit_array
from penhold.compiler.backend.attention import fuse_attention
from penhold.compiler.backend.codegen import Generator
from penhold.compiler.backend.fusion import Group, fuse
from penhold.compiler.backend.layouts import suit_banks
from penhold.compiler.backend.neighbours import cut_for_neighbours
from penhold.compiler.backend.options import BackendOptions
from penhold.compiler.backend.outlines import outlines
from penhold.compiler.backend.panels import Panels
from penhold.compiler.backend.partial_sums import without_accumulators
from penhold.compiler.backend.planner import (
    Memory,
    plan_scratch,
    plan_shared,
    slot_sram_bytes,
    spare_l1_bytes,
    steering_buffers,
)
from penhold.compiler.backend.product_kernel import ProductKernel
from penhold.compiler.backend.simplify import simplify
from penhold.compiler.backend.vector_kernel import vector_kernel
from penhold.compiler.graph import Declared, Graph, Node, Repeat
from penhold.compiler.view import Buffer
from penhold.errors import InputError
from penhold.spec.calbin import Allocation, CardImage, LayerInfo, SubModel, Tensor
from penhold.spec.calbin.contents import Outline
from penhold.spec.chip import Chip
from penhold.spec.formats import Array
from penhold.spec.isa import Base
from penhold.support.garbage_collection import collector_paused

_DEFAULTS = BackendOptions()


@collector_paused()
def build(graphs: Sequence[Graph], chip: Chip, options: BackendOptions = _DEFAULTS) -> CardImage:
    """Compile sub-models that share their constants and state. The graphs are left as they are."""
    ccus = options.ccus_on(chip)
    panels = Panels(chip.array.cols, options.reorder_constants)
    lowered, outlined = [], []
    for graph in graphs:
        outlined.append(outlines(simple := simplify(graph.nodes)))
        lowered.append(_lowered(simple, chip, options, panels))
    shared, constants = plan_shared([node for nodes in lowered for node in nodes], chip, options)
    pairs = zip(graphs, lowered, outlined, strict=True)
    spare = spare_l1_bytes(chip, slot_sram_bytes(chip, shared, ccus), ccus)
    makers = (partial(_sub_model, *each, shared, chip, options) for each in pairs)
    models = [_using_spare_l1(make, spare) for make in makers]
    return CardImage(models=models, constants=constants, sizes=shared.sizes)


def demands(graph: Graph, chip: Chip, options: BackendOptions) -> Array:
    """About the DRAM bytes, SRAM bytes and array cycles of a graph without loops, at once."""
    panels = Panels(chip.array.cols, options.reorder_constants)
    nodes = _lowered(simplify(graph.nodes), chip, options, panels)
    shared, _ = plan_shared(nodes, chip, options)
    memory = _with_ends(shared, graph)
    sram_bytes = slot_sram_bytes(chip, shared, options.ccus_on(chip))
    plan_scratch(memory, nodes, sram_bytes, 0, options)
    return Generator(chip, options, memory, sram_bytes).demands(nodes)


def _lowered(nodes: list[Node], chip: Chip, options: BackendOptions, panels: Panels) -> list[Node]:
    nodes = suit_array(suit_banks(nodes, chip), chip.array)
    if options.fuse_rows and fuses_attention(chip.array):
        nodes = fuse_attention(nodes, chip)
    nodes = fuse(nodes, chip.l1.size, options.fuse_rows)
    needed = {view.buffer for node in nodes for view in node.reads()}
    return _as_kernels(nodes, chip, needed, panels)


def _as_kernels(
    nodes: list[Node], chip: Chip, needed: Container[Buffer], panels: Panels
) -> list[Node]:
    result = []
    for node in nodes:
        if isinstance(node, Repeat):
            node.body = _as_kernels(node.body, chip, needed, panels)
        elif isinstance(node, Group) and node.product:
            kernel = ProductKernel(node, chip, needed, panels).declaration()
            node = Declared(layer=node.layer, kernel=without_accumulators(kernel, node, chip))
        elif isinstance(node, Group):
            node = Declared(layer=node.layer, kernel=vector_kernel(node, chip, needed))
        result.append(node)
    cut_for_neighbours(result, chip)
    return result


def _using_spare_l1(make: Callable[[int], SubModel], spare_bytes: int) -> SubModel:
    """Tensors that miss the SRAM take L1's spare room, unless some kernel's tiles need it."""
    if spare_bytes:
        with suppress(InputError):
            return make(spare_bytes)
    return make(0)


def _with_ends(shared: Memory, graph: Graph) -> Memory:
    """A sub-model's own memory, which has its inputs and outputs so far."""
    memory = Memory()
    memory.homes.update(shared.homes)
    memory.sizes = dict.fromkeys((Base.INPUT, Base.OUTPUT, Base.SCRATCH, Base.SRAM_SCRATCH), 0)
    for base, buffers in ((Base.INPUT, graph.inputs), (Base.OUTPUT, graph.outputs)):
        for buffer in buffers:
            memory.append(buffer, base)
    return memory


def _sub_model(
    graph: Graph,
    nodes: list[Node],
    outlined: dict[LayerInfo, Outline],
    shared: Memory,
    chip: Chip,
    options: BackendOptions,
    l1_bytes: int,
) -> SubModel:
    memory, ccus = _with_ends(shared, graph), options.ccus_on(chip)
    sram_bytes = slot_sram_bytes(chip, shared, ccus)
    lives = plan_scratch(memory, nodes, sram_bytes, l1_bytes, options)
    generator = Generator(chip, options, memory, sram_bytes)
    program = generator.program(nodes)
    steering = steering_buffers(nodes)
    memory.sizes.pop(Base.L1, None)  # the driver allots none of it

    def tensor(b: Buffer) -> Tensor:
        return Tensor(b.name, b.type, b.shape, memory.homes[b].offset, b in steering)

    allocations = [
        Allocation(
            b.name, *memory.homes[b], b.size_bytes, *map(generator.layer, (life.born, life.dies))
        )
        for b, life in lives.items()
    ]
    shares = generator.cut_shares
    layers = [
        replace(
            info,
            cut_share=shares.get(info, 0.0),
            margin_macs=generator.margin_macs[info],
            outline=outlined.get(info),
        )
        for info in generator.layers
    ]
    return SubModel(
        name=graph.name,
        type=graph.type,
        program=program,
        commands=bytes(generator.commands),
        inputs=tuple(map(tensor, graph.inputs)),
        outputs=tuple(map(tensor, graph.outputs)),
        controls=tuple(graph.controls),
        sizes=memory.sizes | {Base.SRAM_SCRATCH: generator.sram_bytes},
        layers=tuple(layers) or (LayerInfo(graph.name),),
        allocations=tuple(allocations),
        ccus=ccus,
    )
