"""Walking an ONNX graph, and choosing where each node runs."""

import os
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import onnx
from onnx import NodeProto

from penhold.compiler.builder import Builder
from penhold.compiler.constant_inputs import described
from penhold.compiler.frontends.network import Network, checked_shape
from penhold.compiler.frontends.onnx.blocks import widening_notes
from penhold.compiler.frontends.onnx.bounds import Bound, inferred_bounds
from penhold.compiler.frontends.onnx.contrib import contributed_function, contributed_name
from penhold.compiler.frontends.onnx.control import FOLLOWED, Budget, Control, Value
from penhold.compiler.frontends.onnx.cpu_layers import CpuLayers, origins_of, steering_origins
from penhold.compiler.frontends.onnx.fallback import Standalone, in_own_type
from penhold.compiler.frontends.onnx.files import (
    Folder,
    check_text,
    external_place,
    read_labels,
    read_literal,
    read_model,
    read_sparse,
    read_tensor,
    refuse_containers,
)
from penhold.compiler.frontends.onnx.functions import standard_function
from penhold.compiler.frontends.onnx.operator import (
    LOWERINGS,
    NeedsValues,
    NotKnown,
    NotOnCcu,
    Op,
    Refusal,
)
from penhold.compiler.frontends.onnx.options import DEFAULTS, ImportOptions
from penhold.compiler.frontends.onnx.rows import RESHAPES, shared_rows, with_rows
from penhold.compiler.frontends.onnx.schemas import CONTAINERS, Inference, OutputTypes, find_schema
from penhold.compiler.frontends.onnx.shapes import InputShapes, constant_inputs
from penhold.compiler.frontends.onnx.tensors import (
    FLOATS,
    Tensor,
    constant,
    storage_type,
)
from penhold.compiler.frontends.onnx.versions import modernised, operands
from penhold.compiler.libraries import SYMBOL_PREFIX
from penhold.compiler.view import View
from penhold.errors import InputError
from penhold.operators import onnx_nodes
from penhold.operators.bounded import SHAPE_PREFIX
from penhold.operators.cpu import first_line
from penhold.operators.onnx_nodes import opsets_of, standard_domain, subgraphs
from penhold.spec.calbin import LayerInfo
from penhold.spec.formats import PrimitiveType

MOST_NODES = 200_000  # with functions expanded
MOST_NESTING = 32  # of functions and branches

_Scope = MutableMapping[str, Value]
_MALFORMED = (
    ValueError,
    IndexError,
    TypeError,
    ZeroDivisionError,
    OverflowError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
)


def load_onnx(
    source: str | os.PathLike[str] | onnx.ModelProto, options: ImportOptions = DEFAULTS
) -> Network:
    if isinstance(source, onnx.ModelProto):
        model, folder, name = source, None, source.graph.name or "model"
    else:
        path = Path(source)
        model, folder, name = read_model(path, options.weights), path.parent, path.stem
    check_text(name)
    return _Importer(modernised(model), folder, options).network(name)


def _nested_name(prefix: str, name: str) -> str:
    return prefix + name.removeprefix("/") if prefix else name


def _varies(named: Mapping[str, Tensor]) -> bool:
    return any(each.varying for each in named.values())


class _Importer:
    def __init__(self, model: onnx.ModelProto, folder: Path | None, options: ImportOptions) -> None:
        self._model = model
        self._folder = Folder(folder)
        self._options = options
        self._b = Builder()
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._results: dict[str, View] = {}
        self._absent = ""  # an external file
        self._budget = Budget()
        self._output_types = OutputTypes()
        self._nodes = 0
        self._nesting = 0
        self._within: LayerInfo | None = None  # the operator whose definition is being expanded
        graph = model.graph
        refuse_containers(graph)
        self._constants = constant_inputs(graph, options.constants)
        weights = {each.name for each in graph.initializer} | set(options.fixed or ())
        weights |= set(self._constants)
        self._inputs = [each for each in graph.input if each.name not in weights]
        shapes = {key: each for key, each in options.shapes.items() if key not in self._constants}
        self._shapes = InputShapes(self._inputs, shapes)
        self._declared = {each.name: each.type for each in (*graph.value_info, *graph.output)}
        self._may_fix = options.fixed is not None
        outputs = {each.name for each in graph.output}
        self._cpu = CpuLayers(self._b, self._shapes, outputs, self._may_fix)

    def network(self, name: str) -> Network:
        b, graph = self._b, self._model.graph
        fixed = {**self._constants, **(self._options.fixed or {})}
        scope: _Scope = {key: constant(key, array) for key, array in fixed.items()}
        for each in self._inputs:
            code = each.type.tensor_type.elem_type
            view = b.input(each.name, self._shapes.shapes[each.name], storage_type(each.name, code))
            scope[each.name] = Tensor(view, code, frozenset([each.name]))
        values = self._graph(graph, scope, {"": 1} | opsets_of(self._model))
        outputs = [value for value in values if isinstance(value, Tensor)]
        if len(outputs) < len(values):
            raise InputError(f"an output is a sequence, and {CONTAINERS}; export it as tensors")
        layers = {view.buffer: node.layer for node in b.nodes for view in node.writes()}
        named = dict(zip((each.name for each in graph.output), outputs, strict=True))
        for key, tensor in named.items():
            b.layer = layers.get(tensor.view.buffer, LayerInfo(key, "Identity"))
            b.output(key, in_own_type(b, tensor))
        for key, tensor in named.items():
            if tensor.bounded:
                b.layer = layers[tensor.bounded.buffer]
                b.output(SHAPE_PREFIX + key, tensor.bounded)
        notes = list(self._shapes.notes)
        if self._absent:
            notes.append(
                f"The weights' file {self._absent!r} is absent, so only timing is possible."
            )
        notes += widening_notes(b.graph)
        notes += self._cpu.notes({each.name for each in layers.values() if each.on_cpu})
        constants = {key: described(array) for key, array in self._constants.items()}
        metadata = {"notes": notes, "labels": read_labels(self._model), "constants": constants}
        return Network(
            name=name,
            graph=b.graph,
            results=self._results,
            output_codes=[tensor.code for tensor in outputs],
            metadata={key: value for key, value in metadata.items() if value},
        )

    def _graph(
        self,
        graph: onnx.GraphProto,
        scope: Mapping[str, Value],
        opsets: Mapping[str, int],
        prefix: str = "",
    ) -> list[Value]:
        weights = {each.name: read_tensor(each, self._folder) for each in graph.initializer}
        for each in graph.initializer:
            if not weights[each.name].known:
                self._absent = external_place(each).get("location", "")
        for sparse in graph.sparse_initializer:
            weights[sparse.values.name] = read_sparse(sparse, self._folder)
        if graph is self._model.graph:  # an initializer that is also an input is only its default
            weights = {key: each for key, each in weights.items() if key not in scope}
        outputs = [each.name for each in graph.output]
        return self._block(graph.node, {**scope, **weights}, outputs, opsets, prefix)

    def _block(
        self,
        nodes: Sequence[NodeProto],
        scope: _Scope,
        outputs: Sequence[str],
        opsets: Mapping[str, int],
        prefix: str = "",
    ) -> list[Value]:
        self._nodes += len(nodes)
        if self._nodes > MOST_NODES:
            raise InputError(f"the model is past the limit of {MOST_NODES:,} nodes; split it")
        if self._nesting > MOST_NESTING:
            raise InputError(f"functions or branches nest past the limit of {MOST_NESTING}")
        self._nesting += 1
        try:
            for node in onnx_nodes.needed(nodes, outputs):
                self._node(node, scope, opsets, prefix)
        finally:
            self._nesting -= 1
        if missing := [name for name in outputs if name not in scope]:
            raise InputError(f"nothing in the model computes its output '{missing[0]}'")
        return [scope[name] for name in outputs]

    def _node(self, node: NodeProto, scope: _Scope, opsets: Mapping[str, int], prefix: str) -> None:
        check_text(node.name, node.op_type, node.domain, *node.output)
        names = [name for name in node.output if name]
        layer = self._within or LayerInfo(_nested_name(prefix, node.name or names[0]), node.op_type)
        self._b.layer = layer
        try:
            used = [name for name in (*node.input, *onnx_nodes.captured(node)) if name]
            if missing := [name for name in used if name not in scope]:
                raise ValueError(f"no earlier node computes its input '{missing[0]}'")
            inputs = {name: scope[name] for name in used}
            results = self._follow(node, inputs, opsets)
        except (Refusal, *_MALFORMED) as error:
            refused = isinstance(error, Refusal)
            cause = str(error) if refused else first_line(error)
            if self._within:
                raise NotOnCcu(cause) from error
            verdict = "is not supported" if refused else "is not valid"
            origins = steering_origins(node, scope) | getattr(error, "origins", frozenset())
            if options := self._cpu.remedy(origins):
                cause += f"; or fix what it depends on, with {options}"
            raise InputError(f"layer '{layer.name}' ({node.op_type}) {verdict}: {cause}") from error
        origins = origins_of(inputs.values())
        if len(results) < len(names):
            raise InputError(f"layer '{layer.name}' is not valid: it has too many outputs")
        for name, value in zip(names, results, strict=True):
            if isinstance(value, Tensor):
                checked_shape(name, value.view.shape)
                if value.varying:
                    value = replace(value, origins=frozenset())
                elif not value.constant and not origins <= value.origins:
                    value = replace(value, origins=origins | value.origins)
            scope[name] = value
        if not self._within and isinstance(first := results[0], Tensor) and not first.constant:
            self._results |= {} if first.bounded else {layer.name: first.view}

    def _follow(
        self, node: NodeProto, named: Mapping[str, Value], opsets: Mapping[str, int]
    ) -> Sequence[Value]:
        """The node's named outputs, with its branches, loops and sequences resolved if possible."""
        tensors = {name: each for name, each in named.items() if isinstance(each, Tensor)}
        layer, mark = self._b.layer, len(self._b.nodes)
        operator = "" if standard_domain(node.domain) else node.op_type
        obstacle: Exception = NotOnCcu("it has no such operator")
        if operator == "Identity" and all(each.bounded for each in tensors.values()):
            return list(named.values())
        if operator in FOLLOWED and (operator, opsets[""]) != ("Scan", 8):
            prefix = "" if operator == "If" else f"{layer.name}/"
            run = partial(self._graph, opsets=opsets, prefix=prefix)
            outer = self._cpu.unrolling
            self._cpu.unrolling |= operator in ("Loop", "Scan")
            try:
                return Control(node, named, run, self._budget).results()
            except NeedsValues:
                raise
            except (NotOnCcu, InputError) as error:
                if operator != "If":
                    self._ask_for_values(error)
                if isinstance(error, InputError) and operator not in ("Loop", "Scan"):
                    raise
                obstacle = error
            finally:
                self._cpu.unrolling = outer
            del self._b.nodes[mark:]
            self._b.layer = layer
            if len(tensors) < len(named) or not any(subgraphs(node)):
                cause = f"the compiler must resolve every sequence, and {obstacle}"
                raise Refusal(cause, getattr(obstacle, "origins", frozenset()))
        if len(tensors) < len(named):
            raise Refusal(CONTAINERS)
        return self._place(node, operands(node, tensors), opsets, obstacle)

    def _place(
        self,
        node: NodeProto,
        named: Mapping[str, Tensor],
        opsets: Mapping[str, int],
        obstacle: Exception,
    ) -> Sequence[Value]:
        """On the CCU or the CPU. `obstacle` is what keeps a node with no lowering off the CCU."""
        layer, domain = self._b.layer, standard_domain(node.domain)
        inputs = [named.get(name) for name in node.input]
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._expand(function, node, inputs, opsets, f"{layer.name}/")
        if (domain, node.op_type) == ("", "Constant"):
            return [read_literal(node, self._folder)]
        bounded = any(each.bounded for each in named.values())
        if node.op_type in self._options.own_operators:
            inference = Inference.declared(node, named, self._stated, self._shapes)
            if bounded or inference.shapes is None:
                raise Refusal("a library takes and gives only fixed shapes; declare them")
            alone = Standalone(layer, node, named, inference.codes, opsets)
            bounds = list(map(Bound.fixed, inference.shapes))
            return alone.call(self._b, bounds, SYMBOL_PREFIX + node.op_type)
        if name := contributed_name(node, opsets):
            return self._contributed(name, node, named, opsets)
        schema = find_schema(node, opsets, self._functions)
        codes = self._output_types.of(schema, node, named, opsets)
        local = self._model.functions if any(subgraphs(node)) else ()
        alone = Standalone(layer, node, named, codes, opsets, local)
        mark, results = len(self._b.nodes), None
        try:
            results = self._by_rows(alone, schema) if bounded else self._on_ccu(alone, schema)
        except NotOnCcu as error:
            self._ask_for_values(error)
            obstacle = error
        if results is None:
            del self._b.nodes[mark:]
            self._b.layer = layer
            results = self._off_ccu(alone, schema, obstacle)
        return alone.with_case_values(results) if _varies(named) else results

    @property
    def _stated(self) -> Mapping[str, onnx.TypeProto]:
        return self._declared if self._nesting == 1 else {}

    def _ask_for_values(self, error: Exception) -> None:
        if self._may_fix and isinstance(error, NotKnown) and error.origins:
            raise NeedsValues(error.origins) from error

    def _contributed(
        self, name: str, node: NodeProto, named: Mapping[str, Tensor], opsets: Mapping[str, int]
    ) -> list[Tensor]:
        inputs = [named.get(each) for each in node.input]
        try:
            if function := contributed_function(node):
                return self._define(function, node, inputs, opsets)
            if any(each.bounded for each in named.values()):
                raise NotOnCcu("it takes only fixed shapes")
            code = next((each.code for each in named.values() if each.code in FLOATS), 0)
            return self._lower(name, node, inputs, opsets[""], dict.fromkeys(node.output, code))
        except NotOnCcu as error:
            self._ask_for_values(error)
            raise Refusal(f"on the CCU {error}", getattr(error, "origins", frozenset())) from error

    def _on_ccu(self, alone: Standalone, schema: onnx.defs.OpSchema) -> list[Tensor] | None:
        node, version = alone.node, alone.opsets[schema.domain]
        inputs = [alone.inputs.get(name) for name in node.input]
        all_constant = all(tensor.constant for tensor in alone.inputs.values())
        if not schema.domain and node.op_type in LOWERINGS:
            if not all_constant or LOWERINGS[node.op_type].on_constants:
                results = self._lower(node.op_type, node, inputs, version, alone.codes)
                if not all_constant or all(tensor.constant for tensor in results):
                    return results
        elif not all_constant and (function := standard_function(schema, node, inputs, version)):
            return self._define(function, node, inputs, alone.opsets)
        return None

    def _by_rows(self, alone: Standalone, schema: onnx.defs.OpSchema) -> list[Tensor] | None:
        """On the CCU, for a node that has a bounded input."""
        b, node = self._b, alone.node
        inputs = [alone.inputs.get(name) for name in node.input]
        x = next(iter(alone.inputs.values()))
        if node.op_type == "Shape" and x.varying and x.bounded and x.varying.pattern is not None:
            ends = {each.name: each.i for each in node.attribute}
            axes = range(x.view.rank)[ends.get("start") : ends.get("end")]
            view = b.cast(x.bounded.slice(0, axes.start, len(axes)), PrimitiveType.S64)
            return [Tensor(view, onnx.TensorProto.INT64)]
        bounds = node.op_type in LOWERINGS and inferred_bounds(
            schema, node, alone.inputs, alone.opsets
        )
        if not bounds or not (source := shared_rows(node, inputs, bounds)):
            raise NotOnCcu("its shapes must not depend on values")
        if node.op_type in RESHAPES:
            results = [x.through(b.reshape(x.view, bounds[0].room))]
        else:
            results = self._lower(node.op_type, node, inputs, alone.opsets[""], alone.codes)
        return [with_rows(b, *pair, source) for pair in zip(results, bounds, strict=True)]

    def _off_ccu(
        self, alone: Standalone, schema: onnx.defs.OpSchema, obstacle: Exception
    ) -> list[Tensor]:
        named = alone.inputs
        inference = Inference.of(schema, alone.node, named, alone.opsets, with_values=True)
        if all(each.constant for each in named.values()) and (
            inference.shapes or all(each.known for each in named.values())
        ):
            return alone.fold(inference.shapes)
        if self._within and not _varies(named):
            raise obstacle
        if not self._options.cpu_fallback:
            cause = f"the CPU fallback is off, and on the CCU {obstacle}"
            raise Refusal(cause, getattr(obstacle, "origins", frozenset()))
        return self._cpu.place(alone, schema, inference, self._stated, obstacle)

    def _lower(
        self,
        operator: str,
        node: NodeProto,
        inputs: list[Tensor | None],
        opset: int,
        codes: Mapping[str, int],
    ) -> list[Tensor]:
        lowering = LOWERINGS[operator]
        if not self._options.integer_products:
            inputs = [tensor and replace(tensor, quantised=None) for tensor in inputs]
        ordered = [codes.get(name, 0) for name in node.output]
        stated = partial(self._shapes.stated, self._stated)
        given = lowering.lower(Op(self._b, node, inputs, opset, ordered, lowering.types, stated))
        results = given if isinstance(given, Sequence) else [given]
        depth = max((tensor.depth for tensor in inputs if tensor), default=0)
        tensors = []
        for index, name in enumerate(node.output):
            result = results[index] if index < len(results) else None
            if name and result is None:
                raise NotOnCcu(f"it does not give output {index}")
            if name and isinstance(result, View):
                tensors.append(Tensor(result, codes[name], depth=depth))
            elif name and isinstance(result, Tensor):
                tensors.append(result)
        return tensors

    def _define(
        self,
        function: onnx.FunctionProto,
        node: NodeProto,
        inputs: Sequence[Tensor | None],
        opsets: Mapping[str, int],
    ) -> list[Tensor]:
        """Run an operator on the CCU by its definition in other operators."""
        outer, self._within = self._within, self._b.layer
        try:
            return cast(list[Tensor], self._expand(function, node, inputs, opsets))
        finally:
            self._within = outer

    def _expand(
        self,
        function: onnx.FunctionProto,
        call: NodeProto,
        inputs: Sequence[Tensor | None],
        opsets: Mapping[str, int],
        prefix: str = "",
    ) -> list[Value]:
        scope: _Scope = {name: x for name, x in zip(function.input, inputs, strict=False) if x}
        body = onnx_nodes.body_for(function, call)
        absent = set(function.input) - set(scope)
        for node in body:
            node.input[:] = ["" if name in absent else name for name in node.input]
        outputs = [ours for ours, used in zip(function.output, call.output, strict=False) if used]
        return self._block(body, scope, outputs, {**opsets, **opsets_of(function)}, prefix)
