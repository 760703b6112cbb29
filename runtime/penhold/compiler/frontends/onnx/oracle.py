"""A model's own values, computed from its file and not from the imported graph."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from penhold.compiler.constant_inputs import Constants
from penhold.compiler.frontends.onnx.files import Folder, read_model, read_sparse, read_tensor
from penhold.compiler.frontends.onnx.shapes import constant_inputs
from penhold.compiler.frontends.onnx.tensors import numpy_type, storage_type
from penhold.compiler.frontends.onnx.versions import modernised
from penhold.errors import InputError
from penhold.operators.cpu import first_line
from penhold.operators.onnx_interpreter import Call, Run, Values, prepare
from penhold.operators.onnx_kernels import Kernel
from penhold.spec.formats import Array


def own_results(
    source: str | os.PathLike[str] | onnx.ModelProto,
    inputs: Mapping[str, Array],
    constants: Constants,
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The outputs, and each layer's first result, by the names that the importer gives them."""
    if isinstance(source, onnx.ModelProto):
        model, folder = modernised(source), Folder(None)
    else:
        model, folder = modernised(read_model(Path(source))), Folder(Path(source).parent)
    graph, run = model.graph, _Recorder()
    types = {each.name: numpy_type(each.type.tensor_type.elem_type) for each in graph.input}
    feeds = {name: np.asarray(values).view(types[name]) for name, values in inputs.items()}
    feeds |= {x.values.name: read_sparse(x, folder).values for x in graph.sparse_initializer}
    feeds |= constant_inputs(graph, constants)
    try:
        block = prepare(model, lambda proto: read_tensor(proto, folder).values)
        outputs = run.block(block, {}, feeds)
    except Exception as error:  # operators raise every kind
        raise InputError(
            f"ONNX Runtime cannot compute layer '{run.layer}' ({first_line(error)}), so there is "
            "nothing to compare with; use --against model"
        ) from error
    return dict(zip(block.outputs, map(_as_stored, outputs), strict=True)), run.results


def _as_stored(values: Array) -> Array:
    code = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    return values.view(storage_type("a result", code).dtype)


class _Recorder(Run):
    def __init__(self) -> None:
        super().__init__()
        self.results: dict[str, Array] = {}
        self.layer = ""
        self._prefix = ""

    def compute(self, step: Kernel | Call, values: Values) -> list[Any]:
        node, outer = step.node, self._prefix
        name = node.name or next(filter(None, node.output))
        self.layer = name = outer + name.removeprefix("/") if outer else name
        self._prefix = "" if node.op_type == "If" else f"{name}/"
        results = super().compute(step, values)
        self._prefix = outer
        if isinstance(results[0], np.ndarray) and results[0].dtype != object:
            self.results[name] = _as_stored(results[0])
        return results
