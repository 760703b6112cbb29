"""The present code beside an earlier commit, the two taking turns.

`AGAINST` names the commit, `REFERENCE` a folder with `graphs/`, and `ROWS` the keys of `_ROWS` to
run, if not all. The targets are those set against the first release.
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from bench.harness import Process, Result, chosen_rows, process
from bench.llm import GPT2, LLAMA_8B, LLAMA_70B
from bench.workloads import batched, random_inputs, with_random_weights
from penhold.support.files import cache_folder
from tests.support.networks import resnet

_ROOT = Path(__file__).parents[1]
_TURNS = 3
_MADE = {"resnet18": resnet, "resnet18_batch32": lambda: batched(resnet(), 32)}
_VIT = "graphs/vit_base.onnx"
_LONG_CONTEXT = {"max_position_embeddings": 1 << 17}


class Row(NamedTuple):
    work: str
    model: str | Path  # one of `_MADE`, GPT-2, a config, or a graph of the reference folder
    report: str | None  # the options of a report; with none, the work computes values
    faster: float | None  # with none, only the present code runs
    most_s: float | None = None
    most_mib: float | None = None
    smaller: float | None = None
    backend: str = "model"
    precision: str = "bf16"


_ROWS = {
    "resnet_report": Row("report of ResNet-18", "resnet18", "--precision int8", 1.5, most_mib=130),
    "whisper_report": Row("report of Whisper's encoder", "graphs/whisper_tiny_encoder.onnx", "", 3),
    "vit_report": Row("report of ViT-B", _VIT, "", 2),
    "llama_32k": Row(
        "report of Llama 3 8B, 32,768 tokens", LLAMA_8B, "--chip server --prompt-tokens 32768", 4
    ),
    "llama_128k": Row(
        "report of Llama 3 8B, 128,000 tokens",
        LLAMA_8B,
        "--chip server --prompt-tokens 128000",
        None,
        most_s=10,
    ),
    "llama_cards": Row(
        "report of Llama 3 70B on 8 cards",
        LLAMA_70B,
        "--cards 8 --prompt-tokens 512 --new-tokens 128",
        3,
    ),
    "gpt2": Row("a GPT-2 token with values", GPT2, None, 4, smaller=2),
    "vit": Row("ViT-B with values", _VIT, None, 2),
    "mobilenet": Row("MobileNetV3 with values", "graphs/mobilenetv3_large.onnx", None, 3),
    "resnet_batch": Row("ResNet-18 at batch 32, with values", "resnet18_batch32", None, 2),
    "rtl_int8": Row(
        "ResNet-18 in INT8 on the RTL", "resnet18", None, 1 / 1.5, backend="rtl", precision="int8"
    ),
    "rtl_bf16": Row("ResNet-18 in BF16 on the RTL", "resnet18", None, 1 / 1.5, backend="rtl"),
}


def measure() -> Iterator[Result]:
    commit, reference = os.environ.get("AGAINST"), os.environ.get("REFERENCE")
    if not commit:
        print("  skipped: name an earlier commit with AGAINST=")
        return
    rows = chosen_rows(_ROWS)
    programs = _installed(commit), Path(sys.executable).parent
    for package in ("runtime", "sim"):
        compileall.compile_dir(_ROOT / package, quiet=1)
    for row in rows:
        if not reference and str(row.model).startswith("graphs/"):
            print(f"  {row.work}: skipped, as it needs {row.model} in a folder REFERENCE=")
            continue
        with tempfile.TemporaryDirectory() as folder:
            files = _files(row, Path(reference or ""), Path(folder))
            versions = programs if row.faster else programs[1:]
            turns = [[_run(row, each, files) for each in versions] for _ in range(_TURNS)]
        yield from _results(row, commit, [min(runs) for runs in zip(*turns, strict=True)])


def _installed(commit: str) -> Path:
    """The programs of a virtual environment with that commit. pip compiles its bytecode."""
    naming = ["git", "-C", str(_ROOT), "rev-parse", "--verify", f"{commit}^{{commit}}"]
    found = subprocess.run(naming, capture_output=True, text=True, check=False)
    if found.returncode:
        sys.exit(f"this repository has no commit {commit}")
    folder = cache_folder() / "commits" / found.stdout.strip()
    if not (folder / "ready").exists():
        venv.create(folder, clear=True, with_pip=True)
        source = f"git+{_ROOT.as_uri()}@{folder.name}"
        subprocess.check_call([folder / "bin/pip", "install", "--quiet", source])
        (folder / "ready").touch()
    return folder / "bin"


def _files(row: Row, reference: Path, folder: Path) -> list[Path | str]:
    """The model, and the inputs of a network that computes values."""
    if row.model == GPT2:
        return [GPT2]
    if isinstance(row.model, Path):
        config = json.loads(row.model.read_text()) | (
            _LONG_CONTEXT if row.model == LLAMA_8B else {}
        )
        (folder / row.model.name).write_text(json.dumps(config))
        return [folder / row.model.name]
    if row.model in _MADE:
        model = _MADE[row.model]()
    elif row.report is None:
        model = with_random_weights(reference / row.model)
    else:
        return [reference / row.model]
    onnx.save(model, folder / "model.onnx")
    if row.report is not None:
        return [folder / "model.onnx"]
    np.savez(folder / "inputs.npz", allow_pickle=False, **random_inputs(model))
    return [folder / "model.onnx", folder / "inputs.npz"]


def _run(row: Row, programs: Path, files: list[Path | str]) -> Process:
    if row.report is not None:
        return process(programs / "penhold", "report", *files, *row.report.split(), repeats=1)
    script = "-P", _ROOT / "bench/with_values.py", row.backend, row.precision
    run = process(programs / "python", *script, *files, repeats=1)
    return run._replace(wall_s=float(run.output))


def _results(row: Row, commit: str, best: list[Process]) -> Iterator[Result]:
    then, now = best[0], best[-1]
    yield Result(row.work, now.wall_s, "s", at_most=row.most_s)
    if row.faster:
        against = f"  against {then.wall_s:.3g} s at {commit}"
        yield Result(against, then.wall_s / now.wall_s, "x as fast", at_least=row.faster)
    yield Result("  peak memory", now.peak_mib, "MiB", at_most=row.most_mib)
    if row.faster:
        against = f"  against {then.peak_mib:,.0f} MiB at {commit}"
        yield Result(against, then.peak_mib / now.peak_mib, "x as small", at_least=row.smaller)
