"""Ten times the size of each feature, as a multiple of the time and memory of the usual size.

Times leave out that of the least report, which is start-up and would hide any growth. `ROWS` names
the keys of `_ROWS` to run, if not all.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import onnx

from bench.harness import PENHOLD, Process, Result, chosen_rows, process
from bench.llm import LLAMA_8B
from bench.workloads import batched, chain, dense_block, encoder, lstm
from tests.support.cli import gemms
from tests.support.networks import resnet, small_cnn
from tests.support.traffic import EXPERTS, WIDER, language_model

_MOST = 12  # about ten
Words = Sequence[object]


class Row(NamedTuple):
    things: str
    usual: int
    command: Callable[[Path, int], Words]  # given a folder for its files, and a size


def _network(folder: Path, model: onnx.ModelProto, *options: object) -> Words:
    onnx.save(model, folder / "model.onnx")
    return "report", folder / "model.onnx", *options


def _ccus(count: int) -> Words:
    return "--set", f"ccu.count={count}", "--ccus", count


def _topology(folder: Path, rows: int) -> Words:
    shapes = ((64 + row % 97, 64 + row % 89, 128) for row in range(rows))  # all differ
    return "report", gemms(folder / "rows.csv", *shapes)


def _language(folder: Path, *options: object, **config: object) -> Words:
    return "report", language_model(folder, **WIDER | config), "--prompt-tokens", 512, *options


def _split(folder: Path, cards: int) -> Words:
    heads = dict.fromkeys(("num_attention_heads", "num_key_value_heads"), 40)
    return _language(folder, "--cards", cards, hidden_size=2560, intermediate_size=10240, **heads)


def _sweep(folder: Path, points: int) -> Words:
    clocks = ",".join(str(500 + point) for point in range(points))
    _, model = _network(folder, small_cnn())
    return "sweep", model, f"--vary=ccu.clock_mhz={clocks}", "--workers=1", "-o", folder / "out"


def _traffic(folder: Path, requests: int) -> Words:
    return "traffic", language_model(folder, **WIDER), "--count", requests


_ROWS = {
    "nodes": Row("nodes", 3000, lambda f, n: _network(f, chain(n))),
    "shared_nodes": Row("nodes on 2 CCUs", 1500, lambda f, n: _network(f, chain(n), *_ccus(2))),
    "joined": Row("layers that are joined", 200, lambda f, n: _network(f, dense_block(n))),
    "layers": Row("layers of a transformer", 12, lambda f, n: _network(f, encoder(n, width=192))),
    "steps": Row("steps of an LSTM", 500, lambda f, n: _network(f, lstm(n))),
    "batch": Row("images in a batch", 4, lambda f, n: _network(f, batched(resnet(), n))),
    "jobs": Row("small jobs", 500, lambda f, n: _network(f, small_cnn(), "--jobs", n)),
    "ccus": Row("CCUs on ResNet-18", 6, lambda f, n: _network(f, resnet(), *_ccus(n))),
    "cards": Row(
        "cards with 20 jobs each",
        6,
        lambda f, n: _network(f, small_cnn(), "--cards", n, "--jobs", 20 * n),
    ),
    "split": Row("cards under one language model", 4, _split),
    "experts": Row("experts", 16, lambda f, n: _language(f, **EXPERTS | {"num_local_experts": n})),
    "tokens": Row(
        "tokens in and out of Llama 3 8B",
        400,
        lambda _, n: ("report", LLAMA_8B, "--prompt-tokens", n, "--new-tokens", n),
    ),
    "rows": Row("rows of a topology", 200, _topology),
    "points": Row("points of a sweep", 30, _sweep),
    "requests": Row("requests", 5000, _traffic),
}


def measure() -> Iterator[Result]:
    start_s = min(_run(_topology, 1).wall_s for _ in range(5))
    for row in chosen_rows(_ROWS):
        few, many = (_run(row.command, size) for size in (row.usual, 10 * row.usual))
        work = f"{10 * row.usual:,} {row.things} in {many.wall_s:.3g} s, against {row.usual:,}"
        yield Result(work, (many.wall_s - start_s) / (few.wall_s - start_s), "x", at_most=_MOST)
        yield Result("  memory", many.peak_mib / few.peak_mib, "x", at_most=_MOST)


def _run(command: Callable[[Path, int], Words], size: int) -> Process:
    with tempfile.TemporaryDirectory() as folder:
        return process(PENHOLD, *command(Path(folder), size), repeats=1)
