"""Reading a model, and its weights when they are needed."""

import ast
import os
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from penhold.compiler.frontends.onnx.operator import Refusal
from penhold.compiler.frontends.onnx.skimming import skim
from penhold.compiler.frontends.onnx.tensors import Tensor, constant, lazy_constant, numpy_type
from penhold.errors import ErrorCode, InputError
from penhold.spec.formats import Array

MOST_FILE_BYTES = (1 << 31) - 1  # protobuf's own limit; external weights are not counted


def read_model(path: Path, weights: bool = True) -> onnx.ModelProto:
    """Without `weights`, the large ones are left in the file, as if they were external."""
    try:
        if not path.is_file():
            raise InputError(f"{path} is not a file; check the path", ErrorCode.FILE_NOT_FOUND)
        if (size_bytes := path.stat().st_size) > MOST_FILE_BYTES:
            raise InputError(f"{path} is past ONNX's limit of 2 GiB; save its weights externally")
        if weights or not size_bytes or not _within(path.name, path.parent):
            model = onnx.load_model_from_string(path.read_bytes())
        else:
            model = skim(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", ErrorCode.BROKEN_FILE) from error
    except DecodeError:
        model = onnx.ModelProto()
    if model.graph.output and (model.opset_import or model.ir_version < 3):
        return model
    with path.open("rb") as file:
        data = file.read(64)
    cause = "is cut off, or is not an ONNX model; export or download it again"
    if data.startswith(b"version https://git-lfs"):
        cause = "is a Git LFS pointer, not the model; run git lfs pull"
    elif data.startswith((b"PK\x03\x04", b"\x80\x02")) or data[4:8] == b"TFL3":
        cause = "is an archive or another framework's model; export it to ONNX"
    raise InputError(f"{path} {cause}", ErrorCode.BROKEN_FILE)


def refuse_containers(graph: onnx.GraphProto) -> None:
    for each in (*graph.input, *graph.output):
        check_text(each.name)
        if (kind := each.type.WhichOneof("value")) not in ("tensor_type", None):
            raise InputError(
                f"'{each.name}' is of {kind.replace('_', ' ')}, and the card takes and gives "
                "only tensors; export the model with tensors"
            )


def check_text(*names: str | bytes) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    for name in names:
        if isinstance(name, bytes):
            raise InputError(
                f"the model is damaged: the name {name!r} is not UTF-8; export it again"
            )


def external_place(proto: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in proto.external_data}


class Folder:
    """Where a model's external files are, if it has a folder. Most tensors share one file."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._files: dict[str, Path | None] = {}

    def file(self, name: str, location: str) -> Path | None:
        """None if it is absent."""
        if self._path is not None and location not in self._files:
            if not (path := _within(location, self._path)):
                raise InputError(
                    f"the data of '{name}' is at {location!r}, outside the model's folder; "
                    "save the weights beside the model"
                )
            self._files[location] = path if os.path.isfile(path) else None
        return self._files.get(location)


def read_tensor(proto: onnx.TensorProto, folder: Folder, name: str = "") -> Tensor:
    """A constant, which is absent if its external file is."""
    name = name or proto.name
    external = proto.data_location == onnx.TensorProto.EXTERNAL
    place = external_place(proto)
    path = folder.file(name, place.get("location", "")) if external else None

    def load() -> Array:
        try:
            whole = proto
            if path:
                data = _read_part(path, proto, place)
                whole = onnx.TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=data)
            return numpy_helper.to_array(whole)
        except (OSError, ValueError, TypeError, OverflowError) as error:
            raise InputError(
                f"the data of '{name}' in {path or 'the model'} is cut off or damaged ({error}); "
                "export or download it again",
                ErrorCode.BROKEN_FILE,
            ) from error

    present = path is not None or not external
    return lazy_constant(name, proto.dims, proto.data_type, load if present else None)


def read_sparse(proto: onnx.SparseTensorProto, folder: Folder) -> Tensor:
    listed, indices = (read_tensor(part, folder) for part in (proto.values, proto.indices))
    shape = tuple(proto.dims)

    def load() -> Array:
        dense = np.zeros(shape, numpy_type(listed.code))
        places = indices.values
        try:
            flat = np.ravel_multi_index(tuple(places.T), shape) if places.ndim == 2 else places
            dense.reshape(-1)[flat] = listed.values
        except (ValueError, IndexError) as error:
            raise InputError(f"'{proto.values.name}' has impossible indices: {error}") from error
        return dense

    present = listed.known and indices.known
    return lazy_constant(proto.values.name, shape, listed.code, load if present else None)


def _within(location: str, folder: Path) -> Path | None:
    with suppress(OSError, ValueError, RuntimeError):
        path, home = (folder / location).resolve(), folder.resolve()
        # The hub's cache links each file of a snapshot to a blob of the model, or to a shared one.
        cached = [p.parent for p in home.parents if p.name == "snapshots"][:1]
        shared = [p.parent for p in cached if p.name.startswith("models--")]
        blobs = [(p / "blobs").resolve() for p in cached + shared]
        climbs = Path(location).is_absolute() or ".." in Path(location).parts
        if not climbs and any(path.is_relative_to(root) for root in (home, *blobs)):
            return path
    return None


def _read_part(path: Path, proto: onnx.TensorProto, place: dict[str, str]) -> bytes:
    most = prod(proto.dims) * numpy_type(proto.data_type).itemsize
    with path.open("rb") as file:
        file.seek(int(place.get("offset") or 0))
        return file.read(min(max(int(place.get("length") or most), 0), most))


def read_literal(node: onnx.NodeProto, folder: Folder) -> Tensor:
    """A Constant node's value."""
    (attribute,) = node.attribute
    if attribute.name == "value":
        return read_tensor(attribute.t, folder, node.output[0])
    if attribute.name == "sparse_value":
        return read_sparse(attribute.sparse_tensor, folder)
    if "string" in attribute.name:
        raise Refusal("the card has no strings")
    dtype = np.float32 if "float" in attribute.name else np.int64
    return constant(node.output[0], np.array(onnx.helper.get_attribute_value(attribute), dtype))


def read_labels(model: onnx.ModelProto) -> list[str]:
    """Class names from the metadata: a list, or a mapping from numbers as Ultralytics writes."""
    for entry in model.metadata_props:
        if entry.key in ("labels", "names") and len(entry.value) < 1 << 22:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                names: Any = ast.literal_eval(entry.value)
                if isinstance(names, dict):
                    names = [names[key] for key in sorted(names, key=int)]
                return list(map(str, names))
    return []
