"""`penhold.compile`: from any kind of model to a calbin."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from penhold.compiler.backend import BackendOptions, build
from penhold.compiler.exported_attention import with_blocked_attention
from penhold.compiler.frontends.network import Network, Shapes
from penhold.compiler.frontends.preprocessing import named_steps
from penhold.compiler.frontends.sources import Model, Source, SourceKind, identify, load_network
from penhold.compiler.graph import Graph, Product, ReadIndex, walk
from penhold.compiler.libraries import read_libraries
from penhold.compiler.precision import (
    DUMP_PREFIX,
    MIN_COSINE,
    PRECISIONS,
    apply_precision,
    matches,
    matching,
)
from penhold.compiler.precision.calibration import Progress
from penhold.compiler.view import Kind, View
from penhold.errors import InputError
from penhold.spec.calbin import Calbin
from penhold.spec.chip import ChipSource, Settings, load_chip
from penhold.spec.formats import Rounding
from penhold.support.garbage_collection import collector_paused

if TYPE_CHECKING:
    from penhold.compiler.samples import Calibration


@collector_paused()
def compile(
    model: "Model | Source",
    example_inputs: Any = None,
    *,
    chip: ChipSource = "edge",
    settings: Settings = (),
    precision: str | None = None,
    calibration: "Calibration | None" = None,
    shapes: Shapes | None = None,
    constants: Mapping[str, Any] | None = None,
    keep_float: str | Sequence[str] = (),
    layer_precision: Mapping[str, str] | None = None,
    min_cosine: float | None = None,
    preprocess: str | Mapping[str, Any] | None = None,
    rounding: str | Rounding | None = None,
    dump: str | Sequence[str] = (),
    cpu_fallback: bool = True,
    libraries: Sequence[str | os.PathLike[str]] = (),
    backend_options: BackendOptions | None = None,
    cards: int | None = None,
    ccus: int | Literal["all"] | None = None,
    timing_only: bool = False,
    progress: Progress | None = None,
    **llm_options: Any,
) -> Calbin:
    """Compile an ONNX or PyTorch model, a SCALE-Sim topology, a language model or a graph.

    docs/models.md describes the options, and docs/llm.md those of language models. With
    `timing_only` the cycles are the same, and no weight is read unless there is `calibration`.
    """
    target = load_chip(chip, settings)
    if ccus is not None:
        backend_options = replace(backend_options or BackendOptions(), ccus=ccus)
        backend_options.ccus_on(target)
    source = identify(model, example_inputs)
    llm_options = {name: value for name, value in llm_options.items() if value is not None}
    of_networks = {
        "calibration": calibration is not None,
        "shape": shapes,
        "constant": constants,
        "keep_float": keep_float,
        "layer_precision": layer_precision,
        "min_cosine": min_cosine is not None,
        "preprocess": preprocess,
        "rounding": rounding is not None and _rounding(rounding) is not Rounding.RTE,
        "dump": dump,
        "library": libraries,
    }
    if source.kind is SourceKind.LANGUAGE_MODEL:
        from penhold.compiler.language_models import compile_llm

        _refuse(of_networks, "a language model")
        llm_options |= {"precision": precision, "cards": 1 if cards is None else cards}
        llm_options["backend_options"] = backend_options
        return compile_llm(source.model, chip=target, timing_only=timing_only, **llm_options)
    if llm_options:
        from penhold.compiler.frontends.llm.options import ModelOptions

        if unknown := llm_options.keys() - {each.name for each in fields(ModelOptions)}:
            raise InputError(f"there is no option '{min(unknown)}'; see help(penhold.compile)")
        _refuse(dict.fromkeys(llm_options, True), f"{source.kind.value}, only to a language model")
    if cards not in (None, 1):
        raise InputError("only a language model can be split over cards; leave out --cards")
    if source.kind is SourceKind.TOPOLOGY:
        _refuse(of_networks, "a topology, which has no values")
    precision = precision and _precision(precision)
    by_layer = {pattern: _precision(name) for pattern, name in (layer_precision or {}).items()}
    least = _min_cosine(min_cosine, calibration is not None)
    if min_cosine is None and not target.array.has_floats:
        least = sys.float_info.min  # no layer can widen, but the cosine is still measured and told
    steps = {"preprocess": named_steps(preprocess)} if preprocess else {}
    code, operators = read_libraries(libraries)
    weights = not timing_only or calibration is not None
    shapes = {name: np.ravel(shape).tolist() for name, shape in (shapes or {}).items()}
    network = load_network(source, shapes, precision, weights, cpu_fallback, operators, constants)
    metadata = network.metadata | steps
    spare = precision is None
    precision, floats = _precisions(network, precision, calibration is not None)
    samples = None
    if calibration is not None:
        from penhold.compiler.samples import load_samples

        samples = load_samples(calibration, network.graph.inputs, metadata.get("preprocess"))
    dumps = _chosen_layers(network, _patterns(dump))
    graph, other_layers, notes = apply_precision(
        with_blocked_attention(network.graph, dumps.values()),
        floats,
        samples=samples,
        keep_float=_patterns(keep_float),
        layer_precision=by_layer,
        min_cosine=least,
        spare=spare,
        rounding=_rounding(rounding or Rounding.RTE),
        timing_only=timing_only,
        dumps=dumps,
        progress=progress,
    )
    _check_dumps(graph, _patterns(dump))
    added = {
        "notes": [*metadata.get("notes", ()), *notes],
        "layer_precision": other_layers,
        "looks_up_indices": _looks_up_indices(graph),
    }
    return Calbin(
        name=network.name,
        chip=target,
        cards=[build([graph], target, backend_options or BackendOptions())],
        precision=precision,
        architecture=network.architecture,
        metadata=metadata | {key: value for key, value in added.items() if value},
        libraries=code,
    )


def _looks_up_indices(graph: Graph) -> bool:
    """Whether inputs or computed values steer any address."""
    lookups = (node for node in walk(graph.nodes) if isinstance(node, ReadIndex))
    return any(node.source.buffer.kind is not Kind.CONSTANT for node in lookups)


def _chosen_layers(network: Network, patterns: Sequence[str]) -> Mapping[str, View]:
    names = list(network.results)
    chosen = {
        n for each in patterns for n in (names if each == "*" else matching(names, each, "--dump"))
    }
    return {name: view for name, view in network.results.items() if name in chosen}


def _check_dumps(graph: Graph, patterns: Sequence[str]) -> None:
    for pattern in set(patterns) - {"*"}:
        if not any(matches(output.name, DUMP_PREFIX + pattern) for output in graph.outputs):
            raise InputError(
                f"--dump '{pattern}' matches only results that are never stored, as a bias, batch "
                "norm or clamp is folded into them; name the last layer of that chain"
            )


def _min_cosine(given: float | None, calibrated: bool) -> float:
    if given is None:
        return MIN_COSINE
    if not 0 <= given < 1:
        raise InputError(f"--min-cosine is {given}; give at least 0 and less than 1, as in 0.999")
    if given and not calibrated:
        raise InputError("--min-cosine is measured on sample inputs; give --calibration too")
    return given


def _precisions(network: Network, asked: str | None, calibrated: bool) -> tuple[str, str]:
    """The calbin's precision, and that of the products which the model leaves in floats."""
    if not _has_integer_products(network.graph):
        return asked or "bf16", asked or "bf16"
    if asked in (None, "int8"):
        return "int8", "int8" if asked and calibrated else "bf16"
    return f"int8, {asked}", asked or "bf16"


def _has_integer_products(graph: Graph) -> bool:
    products = (node for node in walk(graph.nodes) if isinstance(node, Product))
    return any(not product.activations.type.is_float for product in products)


def _refuse(options: Mapping[str, object], subject: str) -> None:
    for name, given in options.items():
        if given:
            raise InputError(
                f"--{name.replace('_', '-')} does not apply to {subject}; leave it out"
            )


def _patterns(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def _precision(name: str) -> str:
    if (word := name.lower().replace("-", "_")) not in PRECISIONS:
        raise InputError(f"there is no precision '{name}'; use one of {', '.join(PRECISIONS)}")
    return word


def _rounding(mode: str | Rounding) -> Rounding:
    if isinstance(mode, Rounding):
        return mode
    if (word := mode.upper().replace("-", "_")) not in Rounding.__members__:
        known = ", ".join(Rounding.__members__).lower()
        raise InputError(f"there is no rounding '{mode}'; use one of {known}")
    return Rounding[word]
