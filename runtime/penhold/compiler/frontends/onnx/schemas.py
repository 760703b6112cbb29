"""What ONNX's own checks and inference say of one node."""

from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import onnx
from onnx import NodeProto, TypeProto, defs, helper, numpy_helper, shape_inference

from penhold.compiler.frontends.onnx.contrib import contributed_name
from penhold.compiler.frontends.onnx.operator import Refusal
from penhold.compiler.frontends.onnx.shapes import InputShapes, dimensions
from penhold.compiler.frontends.onnx.tensors import Case, Shape, Tensor
from penhold.operators.onnx_nodes import nested, standard_domain, subgraphs

_RANDOM = "its results are random, and the card is deterministic"
_TEXT = "the card has no strings"
CONTAINERS = "the card has only tensors, not sequences, maps or optionals"
REFUSED = {
    **dict.fromkeys(("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"), _RANDOM),
    **dict.fromkeys(("RandomUniform", "RandomUniformLike"), _RANDOM),
    **dict.fromkeys(("StringConcat", "StringNormalizer", "StringSplit", "RegexFullMatch"), _TEXT),
    **dict.fromkeys(("SequenceMap", "Optional", "ZipMap", "CastMap", "DictVectorizer"), CONTAINERS),
}
_INFERRED_AS = {  # the first opset whose inference of an operator serves
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), 22),  # before, a window too many
    **dict.fromkeys(("GreaterOrEqual", "LessOrEqual"), 16),
    "GroupNormalization": 21,
}


def find_schema(
    node: NodeProto, opsets: Mapping[str, int], functions: Collection[tuple[str, str, str]]
) -> defs.OpSchema:
    """The node's schema, once every operator in it and in its subgraphs is known to be runnable."""
    schemas = []
    for each in nested(node):
        domain = standard_domain(each.domain)
        if (each.domain, each.op_type, each.overload) in functions or contributed_name(
            each, opsets
        ):
            continue
        reason = REFUSED.get(each.op_type)
        if reason and (each is node or reason is _RANDOM):
            raise Refusal(reason)
        version = min(max(opsets.get(domain, 0), 0), 1 << 20)
        if not defs.has(each.op_type, version, domain):
            raise Refusal(
                f"opset {version} of '{domain or 'ai.onnx'}' has no {each.op_type}; export the "
                f"model with standard operators, or give a library with penhold_{each.op_type}"
            )
        if (each.op_type, version) == ("Scan", 8):
            raise Refusal("its batched form ended with opset 8; export a newer opset")
        version = max(version, _INFERRED_AS.get(each.op_type, 0))
        schemas.append(defs.get_schema(each.op_type, version, domain))
    return schemas[0]


class Inference(NamedTuple):
    """The types and shapes of a node's named outputs, as far as they are known."""

    codes: dict[str, int]
    found: dict[str, Shape | None]

    @classmethod
    def of(
        cls,
        schema: defs.OpSchema,
        node: NodeProto,
        inputs: Mapping[str, Tensor],
        opsets: Mapping[str, int],
        with_values: bool = False,
    ) -> "Inference":
        def case(tensor: Tensor) -> Case | None:
            if with_values and tensor.known and tensor.view.rank <= 1:
                return tensor.cases[0]
            return None if tensor.bounded else Case(tensor.view.shape)

        cases = {name: case(each) for name, each in inputs.items()}
        codes = {name: each.code for name, each in inputs.items()}
        return cls.of_cases(schema, node, cases, codes, opsets)

    @classmethod
    def of_cases(
        cls,
        schema: defs.OpSchema,
        node: NodeProto,
        cases: Mapping[str, Case | None],
        given: Mapping[str, int],
        opsets: Mapping[str, int],
    ) -> "Inference":
        """`given` has the inputs' types. None is an input of any shape."""
        settings = {
            name: numpy_helper.from_array(case.values, name)
            for name, case in cases.items()
            if case and case.values is not None
        }
        types = {
            name: helper.make_tensor_type_proto(given[name], case.shape if case else None)
            for name, case in cases.items()
        }
        if node.op_type == "GroupNormalization":  # until opset 21 these had other shapes
            types |= {x: helper.make_tensor_type_proto(given[x], None) for x in node.input[1:]}
        imports = [helper.make_opsetid(*each) for each in opsets.items()]
        inferred = shape_inference.infer_node_outputs(
            schema, node, types, settings, opset_imports=imports, ir_version=onnx.IR_VERSION
        )
        first = next(iter(given.values()), 0)
        outputs = {name: inferred.get(name, TypeProto()) for name in node.output if name}
        if any(each.WhichOneof("value") not in ("tensor_type", None) for each in outputs.values()):
            raise Refusal(CONTAINERS)
        codes = {name: each.tensor_type.elem_type or first for name, each in outputs.items()}
        return cls(codes, {name: _static(each) for name, each in outputs.items()})

    @classmethod
    def declared(
        cls,
        node: NodeProto,
        inputs: Mapping[str, Tensor],
        types: Mapping[str, TypeProto],
        shapes: InputShapes,
    ) -> "Inference":
        """For a user's operator. An output that the model does not declare is like the input."""
        first = next((tensor.type for tensor in inputs.values()), TypeProto())
        outputs = {name: types.get(name, first) for name in node.output if name}
        codes = {name: each.tensor_type.elem_type for name, each in outputs.items()}
        return cls(codes, {name: shapes.settled(each) for name, each in outputs.items()})

    @property
    def shapes(self) -> list[Shape] | None:
        known = [shape for shape in self.found.values() if shape is not None]
        return known if len(known) == len(self.found) else None

    def completed(self, types: Mapping[str, TypeProto], shapes: InputShapes) -> "Inference":
        """With what the model declares, which the CPU checks on every run."""
        found = {
            name: shapes.stated(types, name) if shape is None else shape
            for name, shape in self.found.items()
        }
        return Inference(self.codes, found)


def _static(type: TypeProto) -> Shape | None:
    dims = dimensions(type)
    numbers = tuple(dim for dim in dims or () if isinstance(dim, int))
    return numbers if dims is not None and len(numbers) == len(dims) else None


class OutputTypes:
    """The type codes of nodes' outputs. Like nodes, as in like layers, are checked once."""

    def __init__(self) -> None:
        self._known: dict[Hashable, list[int]] = {}

    def of(
        self,
        schema: defs.OpSchema,
        node: NodeProto,
        inputs: Mapping[str, Tensor],
        opsets: Mapping[str, int],
    ) -> dict[str, int]:
        if any(subgraphs(node)):
            return Inference.of(schema, node, inputs, opsets).codes
        given = map(inputs.get, node.input)
        outputs = [name for name in node.output if name]
        key = (
            (node.domain, node.op_type, *opsets.items()),
            tuple([each and (each.code, not each.bounded and each.view.shape) for each in given]),
            tuple(map(bool, node.output)),
            *[each.SerializeToString() for each in node.attribute],
        )
        if key not in self._known:
            codes = Inference.of(schema, node, inputs, opsets).codes
            self._known[key] = [codes[name] for name in outputs]
        return dict(zip(outputs, self._known[key], strict=True))
