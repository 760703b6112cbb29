"""Turning a float graph into one whose products the matrix unit can run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from penhold.compiler.graph import Graph, Product, walk
from penhold.compiler.precision.calibration import Progress, Samples, Statistics
from penhold.compiler.precision.choices import Choices
from penhold.compiler.precision.defaults import f32_products
from penhold.compiler.precision.folding import fold_into_products
from penhold.compiler.precision.notes import default_notes, unseen_notes, widening_note
from penhold.compiler.precision.parts import in_parts
from penhold.compiler.precision.uses import with_outputs
from penhold.compiler.view import Kind, View
from penhold.errors import InputError
from penhold.spec.calbin import LayerInfo
from penhold.spec.formats import PrimitiveType, Rounding

_P = PrimitiveType
PRECISIONS = {
    "bf16": _P.BF16,
    "f32": _P.F32,
    "int8": _P.U8,
    "fp8_143": _P.FP8_143,
    "fp8_152": _P.FP8_152,
}
DUMP_PREFIX = "dump:"
MIN_COSINE = 0.99


class Narrowed(NamedTuple):
    graph: Graph
    layers: dict[str, str]  # the precision of each layer that does not have the model's
    notes: list[str]


def apply_precision(
    graph: Graph,
    precision: str,
    *,
    samples: Samples | None = None,
    keep_float: Sequence[str] = (),
    layer_precision: Mapping[str, str] | None = None,
    min_cosine: float = MIN_COSINE,
    spare: bool = False,
    rounding: Rounding = Rounding.RTE,
    timing_only: bool = False,
    dumps: Mapping[str, View] | None = None,
    progress: Progress | None = None,
) -> Narrowed:
    """A new graph, which shares the inputs, outputs and state of `graph`.

    Products whose operands have matrix types already are left alone. Patterns match a layer's name
    or operator: `keep_float` makes it at least BF16, and `layer_precision` has the last word. With
    `spare`, products are F32 where that costs next to nothing. Each tensor of `dumps` that survives
    folding becomes an output. With `timing_only`, 8-bit types need no samples and lack weights.
    """
    narrow = PRECISIONS[precision]
    folded = replace(graph, nodes=fold_into_products(graph.nodes))
    if _lacks_weights(graph):
        samples, timing_only = None, True
    reasons = {} if narrow is _P.F32 else f32_products(folded.nodes, spare)
    floats = _layers(graph, dict.fromkeys(keep_float, _P.BF16), "--keep-float")
    choices = Choices(
        folded,
        narrow,
        rounding,
        statistics=Statistics(folded, samples, progress) if samples else None,
        fixed=_layers(graph, _types(layer_precision or {}, precision), "--layer-precision"),
        exact={product.target for product in reasons},
        widened=floats if narrow.bits == 8 else {},
    )
    notes = default_notes(choices, reasons)
    plan = choices.plan()
    scaled = any(group.type is not _P.BF16 for group in plan.groups.values())
    if samples and plan.groups and min_cosine:
        from penhold.compiler.precision.widening import Search, without_unseen

        before = without_unseen(choices)
        notes += unseen_notes(choices, before)
        search = Search(before, samples, progress)
        choices = search.widened(before, min_cosine)
        notes.append(widening_note(before, choices, min_cosine, search.cosine(choices)))
        plan = choices.plan()
    elif scaled and not samples:
        if not timing_only:
            raise InputError(
                f"{precision.upper()} values from a float model need calibration data; give "
                "--calibration F.npz or a folder of photos, or use --precision bf16; "
                "penhold report and compile --timing-only need none"
            )
        notes.append(
            f"These cycles assume no widening: with --calibration, layers that {precision.upper()} "
            "harms become BF16 or F32, which takes longer."
        )
    result = choices.narrowed(plan, _prefixed(dumps or {}))
    if scaled and timing_only:
        _withhold_scales(result, graph)
    result.nodes = in_parts(result.nodes)
    return Narrowed(result, _other_layers(choices), notes)


def with_dumps(graph: Graph, dumps: Mapping[str, View]) -> Graph:
    """`graph`, with an output for each of `dumps` that it computes."""
    return with_outputs(graph, _prefixed(dumps))


def matches(name: str, pattern: str) -> bool:
    """A name may hold brackets, so it also matches itself."""
    return name == pattern or fnmatchcase(name, pattern)


def matching(names: Sequence[str], pattern: str, option: str) -> list[str]:
    """The names that match a shell-style pattern. There must be some."""
    found = [name for name in names if matches(name, pattern)]
    if not found:
        examples = ", ".join(names[:4])
        raise InputError(f"{option} '{pattern}' matches no layer; the names begin {examples}")
    return found


def _prefixed(dumps: Mapping[str, View]) -> dict[str, View]:
    return {DUMP_PREFIX + name: view for name, view in dumps.items()}


def _lacks_weights(graph: Graph) -> bool:
    buffers = (view.buffer for node in graph.nodes for view in node.reads())
    return any(buffer.kind is Kind.CONSTANT and buffer.load is None for buffer in buffers)


def _types(patterns: Mapping[str, str], precision: str) -> dict[str, PrimitiveType]:
    allowed = list(dict.fromkeys(("f32", "bf16", precision)))
    for pattern, name in patterns.items():
        if name not in allowed:
            raise InputError(
                f"--layer-precision '{pattern}' cannot be {name} in a model of {precision}; "
                f"use {' or '.join(allowed)}, or give --precision {name}"
            )
    return {pattern: PRECISIONS[name] for pattern, name in patterns.items()}


def _layers(
    graph: Graph, patterns: Mapping[str, PrimitiveType], option: str
) -> dict[LayerInfo, PrimitiveType]:
    """Where several patterns match a layer, the last counts."""
    layers = list(dict.fromkeys(node.layer for node in walk(graph.nodes))) if patterns else []
    names = [layer.name for layer in layers] + [layer.operator for layer in layers]
    found = {}
    for pattern, kind in patterns.items():
        chosen = set(matching(names, pattern, option))
        found.update({each: kind for each in layers if {each.name, each.operator} & chosen})
    return found


def _other_layers(choices: Choices) -> dict[str, str]:
    names = {kind: name for name, kind in PRECISIONS.items()}
    nodes = (
        n for n in walk(choices.graph.nodes) if isinstance(n, Product) or choices.narrow.bits == 8
    )
    kinds = ((node.layer.name, choices.type_of(node)) for node in nodes)
    return {name: names[kind] for name, kind in kinds if kind is not choices.narrow}


def _withhold_scales(narrowed: Graph, original: Graph) -> None:
    """Without calibration the scales are made up, so the program must not give values."""
    given = {view.buffer for node in original.nodes for view in node.reads()}
    for node in walk(narrowed.nodes):
        if isinstance(node, Product):
            for view in node.reads():
                if view.buffer.kind is Kind.CONSTANT and view.buffer not in given:
                    view.buffer.load = None
