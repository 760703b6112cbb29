"""Whole networks through the command line and through Python: headlines, and other kinds."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import penhold
from bench.harness import PENHOLD, Result, best_s, process
from bench.workloads import UNTUNED, random_inputs
from tests.support.networks import resnet


def measure() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from _start_up(folder)
        yield from _resnet()
        yield from _untuned(folder)


def _saved(model: onnx.ModelProto, folder: Path) -> Path:
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def _start_up(folder: Path) -> Iterator[Result]:
    yield Result("import penhold", process(sys.executable, "-c", "import penhold").wall_s, "s", 0.3)
    empty = {"NUMBA_CACHE_DIR": str(folder / "numba"), "PYTHONPYCACHEPREFIX": str(folder / "pyc")}
    cold = process(PENHOLD, "demo", repeats=1, env=empty)
    yield Result("first report, with nothing compiled", cold.wall_s, "s", 20)


def _resnet() -> Iterator[Result]:
    model = resnet()
    inputs = random_inputs(model)
    calbin = penhold.compile(model, precision="int8", calibration=inputs)
    for backend, seconds in (("model", 0.3), ("rtl", 5)):
        with penhold.open_device(backend=backend) as device:
            device.configure(calbin)
            wall_s = best_s(partial(device.run, inputs))
        yield Result(f"ResNet-18 INT8 inference with values, {backend}", wall_s, "s", seconds)


def _untuned(folder: Path) -> Iterator[Result]:
    for name, (make, chip) in UNTUNED.items():
        model = make()
        path, inputs = _saved(model, folder), random_inputs(model)
        np.savez(folder / "inputs.npz", allow_pickle=False, **inputs)
        report = process(PENHOLD, "report", path, "--chip", chip, repeats=1)
        yield Result(f"{name}: BF16 report, whole process", report.wall_s, "s")
        run = process(
            PENHOLD, "run", path, "--chip", chip, "--input", folder / "inputs.npz", repeats=1
        )
        yield Result("  run, whole process", run.wall_s, "s")
        yield Result("  peak memory", run.peak_mib, "MiB")
        with penhold.open_device(chip=chip) as device:
            device.configure(penhold.compile(model, chip=chip))
            yield Result("  inference from Python", best_s(partial(device.run, inputs), 2), "s")
