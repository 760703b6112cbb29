"""Reuse of timing: every figure against `--exact`'s, and the mark wherever a result is shown."""

import csv
import json

import pytest

from bench.topologies import CONVOLUTIONS, write_topology
from penhold.spec.chip import load_chip
from penhold_sim.measure import llm_cards, llm_samples, slices, topology
from penhold_sim.measure.reuse import Reuse
from penhold_sim.report import simulate
from tests.report.test_llm import SMALL
from tests.support.cli import gemms, penhold, penhold_json

# `loss` is a word for three figures that are compared, and can fall either side of its threshold.
NOT_FIGURES = {"wall_s", "estimated", "exact", "notes", "verdict", "loss"}
SWAYED = {"bound", "utilisation"}
EXPERTS = SMALL | {"model_type": "mixtral", "architectures": None, "rope_scaling": None}
EXPERTS |= {"num_hidden_layers": 4, "hidden_size": 256, "intermediate_size": 512}
slow = pytest.mark.slow


@pytest.fixture
def short_is_long(monkeypatch):
    monkeypatch.setattr(topology, "_MOST_TILES", 100)
    monkeypatch.setattr(slices, "_TILES", 50)


@pytest.fixture
def config(tmp_path):
    (tmp_path / "small.json").write_text(json.dumps(SMALL))
    return tmp_path / "small.json"


def differences(ours, theirs, path="", whole=0, part=0.01):
    """The figures that are off by over 5%. A part of a whole may be off by `part` of that."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        if "layers" in theirs or "ccu" in theirs:
            whole = theirs["cycles"]
        elif path.endswith(("steps_us", "parts_j")):
            whole = sum(theirs.values())
        slight = "operator" in theirs and theirs["cycles"] < 5 * part * whole  # a refresh sways it
        for key in theirs.keys() - NOT_FIGURES - (SWAYED if slight else set()):
            is_part = key.endswith(("cycles", "layers")) or path.endswith(("steps_us", "parts_j"))
            scale = whole * is_part
            if key == "l1_bytes" and "operator" in theirs:  # a slice may be tiled otherwise
                scale = 15 * theirs[key]
            yield from differences(ours[key], theirs[key], f"{path}.{key}", scale, part)
    elif isinstance(theirs, list):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*pair, f"{path}[{index}]", whole, part)
    elif ours != theirs and (
        isinstance(theirs, str) or abs(ours - theirs) > max(0.05 * theirs, part * whole)
    ):
        yield path, ours, theirs


def assert_adds_up(report, stages=1):
    found = report.to_dict()
    assert found["energy_j"] == pytest.approx(sum(found["energy_parts_j"].values()))
    for phase in report.phases:
        assert phase.latency_us == pytest.approx(sum(phase.steps_us.values()))
        assert phase.cycles == sum(x.array_cycles + sum(x.stalls.values()) for x in phase.layers)
        card = phase.cards[0]
        each = phase.repeats if report.is_llm else card.jobs
        for counter in ("dram_bytes", "l1_bytes"):
            parts = sum(getattr(layer, counter) for layer in phase.layers)
            firsts = phase.cards[:: report.cards // stages]
            assert sum(x.counters[counter] for x in firsts) == pytest.approx(each * parts, rel=1e-3)
        bursts = card.counters["dram_read_bursts"] + card.counters["dram_write_bursts"]
        assert card.dram_banks.sum() == pytest.approx(bursts, rel=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"prompt_tokens": 33, "new_tokens": 4, "cards": 2},
        pytest.param({"prompt_tokens": 53, "new_tokens": 13}, marks=slow),
        pytest.param({"prompt_tokens": 16, "new_tokens": 4, "batch": 3}, marks=slow),
        pytest.param({"prompt_tokens": 40, "new_tokens": 3, "cards": 4, "pipeline": 2}, marks=slow),
        {"prompt_tokens": 20, "new_tokens": 3, "ccus": 2},
    ],
)
def test_every_figure_of_a_language_model(config, options, monkeypatch):
    monkeypatch.setattr(llm_cards, "_LEAST_WEIGHTS", 0)
    options = {"page_tokens": 8, "chunks": (4, 16), **options}
    sampled, exact = (simulate(config, exact=exact, **options) for exact in (False, True))
    assert (sampled.estimated, exact.estimated) == (True, False)
    assert ("one card stands" in sampled.notes[0]) == ("cards" in options)
    assert not list(differences(sampled.to_dict(), exact.to_dict()))
    names = [layer.name for layer in sampled.layers]
    assert len(set(names)) == len(names)
    for ours, theirs in zip(sampled.phases, exact.phases, strict=True):
        assert ours.latency_us == pytest.approx(theirs.latency_us, rel=0.01)
    for report in (sampled, exact):
        assert_adds_up(report, options.get("pipeline", 1))
        assert report.card_rows()[-1]["jobs"] == options["new_tokens"] - 1


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ({}, {"cards": 2, "expert_parallel": 2}),
        pytest.param(
            {"hidden_size": 4096, "intermediate_size": 2048}, {"chip": "tpu_v6e"}, marks=slow
        ),
    ],
)
def test_every_figure_of_a_mixture_of_experts(config, sizes, options):
    """One step of decoding, so that both reports draw the same routes."""
    config.write_text(json.dumps(EXPERTS | sizes))
    options = {"prompt_tokens": 64, "new_tokens": 2, **options}
    sampled, exact = (simulate(config, exact=exact, **options) for exact in (False, True))
    assert not list(differences(sampled.to_dict(), exact.to_dict(), part=0.03))
    for ours, theirs in zip(sampled.phases, exact.phases, strict=True):
        assert ours.latency_us == pytest.approx(theirs.latency_us, rel=0.02)
    assert sampled.extra["experts"] == exact.extra["experts"]
    assert_adds_up(sampled)


@pytest.mark.parametrize(
    "window", [None, pytest.param({"model_type": "gemma2", "sliding_window": 256}, marks=slow)]
)
def test_a_few_pages_stand_for_a_long_text(config, monkeypatch, window):
    sizes = {"num_hidden_layers": 2, "intermediate_size": 256, "max_position_embeddings": 8192}
    config.write_text(json.dumps(SMALL | sizes | {"architectures": None} | (window or {})))
    short = simulate(config, prompt_tokens=4096, new_tokens=2)
    for name in ("_CHUNK_PAGES", "_STEP_PAGES"):
        monkeypatch.setattr(llm_samples, name, 1000)
    whole = simulate(config, prompt_tokens=4096, new_tokens=2)
    assert ["a few pages" in report.notes[0] for report in (short, whole)] == [True, False]
    for ours, theirs in zip(short.phases, whole.phases, strict=True):
        assert ours.macs == theirs.macs
        assert ours.latency_us == pytest.approx(theirs.latency_us, rel=0.02)
    assert short.energy_j == pytest.approx(whole.energy_j, rel=0.02)


def test_the_experts_load_is_that_of_all_the_steps(config):
    config.write_text(json.dumps(EXPERTS | {"num_hidden_layers": 1, "hidden_size": 4096}))
    work = {"prompt_tokens": 1, "new_tokens": 121, "chip": "server", "page_tokens": 128}
    even, skewed = (simulate(config, skew=s, **work).extra["experts"]["decode"][0] for s in (0, 2))
    assert sum(even) == pytest.approx(240, abs=4)
    assert 15 < min(even) <= max(even) < 45  # three deviations from 120 x 2 / 8
    assert max(skewed) > 100


@pytest.mark.parametrize("options", [{}, {"jobs": 3}, {"jobs": 4, "cards": 2}])
def test_every_figure_of_a_topology(tmp_path, short_is_long, options):
    path = gemms(tmp_path / "net.csv", (7, 64, 64), *[(30001, 64, 128)] * 2, (500, 2500, 128))
    sampled, exact = (simulate(path, chip="tiny", exact=e, **options) for e in (False, True))
    assert (sampled.estimated, exact.estimated, exact.notes) == (True, False, ())
    assert [layer.macs for layer in sampled.layers] == [layer.macs for layer in exact.layers]
    for figure in ("cycles", "latency_us", "jobs_per_s"):
        assert getattr(sampled, figure) == pytest.approx(getattr(exact, figure), rel=0.02)
    assert not list(differences(sampled.to_dict(), exact.to_dict()))
    assert sampled.shared_sizes == pytest.approx(exact.shared_sizes, rel=0.01)
    assert_adds_up(sampled)


def test_each_ccu_of_a_topology_has_its_own_share(tmp_path, short_is_long):
    """Only one CCU can work on the last layer, which is simulated whole."""
    path = gemms(tmp_path / "net.csv", *[(30001, 64, 128)] * 2, (1, 8, 100_000))
    sampled, exact = (simulate(path, chip="tiny", exact=e, ccus=2) for e in (False, True))
    assert sampled.estimated
    assert not list(differences(sampled.to_dict()["by_ccu"], exact.to_dict()["by_ccu"]))


def test_a_slice_keeps_filters_that_miss_the_sram(tmp_path, short_is_long):
    """Half of them would fit, and be read from DRAM only once."""
    layer = "a", 130, 130, 3, 3, 512, 1024, 1
    path = write_topology(tmp_path / "net.csv", CONVOLUTIONS, [layer] * 3)
    sampled, exact = (simulate(path, ccus=2, exact=exact) for exact in (False, True))
    assert sampled.estimated
    assert sampled.layers[0].dram_bytes == pytest.approx(exact.layers[0].dram_bytes, rel=0.05)


@pytest.mark.parametrize("row", [(1, 20_000, 1, 3, 32, 32, 1), (4, 4, 1, 1, 70_000, 32, 1)])
def test_a_wide_or_deep_layer_is_sliced_too(tmp_path, short_is_long, row):
    path = write_topology(tmp_path / "net.csv", CONVOLUTIONS, [("a", *row)])
    sampled, exact = (simulate(path, chip="tiny", exact=exact) for exact in (False, True))
    assert sampled.estimated
    assert sampled.cycles == pytest.approx(exact.cycles, rel=0.02)


@pytest.mark.parametrize(
    ("row", "base", "keys"),
    [
        ((793, 1, 1, 1, 59347, 4866, 1), "edge", {"array.rows": 128, "array.cols": 256}),
        ((4097, 1, 1, 1, 8192, 512, 1), "edge", {"array.rows": 256, "array.dataflow": "os"}),
        ((100, 100, 7, 7, 3137, 99, 1), "server", {}),
    ],
    ids=["padded filters", "padded positions", "channels that fit no word"],
)
def test_a_slice_wastes_as_much_as_its_layer(tmp_path, short_is_long, row, base, keys):
    path = write_topology(tmp_path / "net.csv", CONVOLUTIONS, [("a", *row)] * 3)
    chip = load_chip(base, keys)
    sampled, exact = (simulate(path, chip=chip, exact=exact) for exact in (False, True))
    assert sampled.estimated
    assert sampled.cycles == pytest.approx(exact.cycles, rel=0.015)


def test_work_with_nothing_to_reuse_is_not_estimated(config):
    config.write_text(json.dumps(SMALL | {"num_hidden_layers": 1}))
    report = simulate(config, prompt_tokens=4, new_tokens=2)
    assert (report.estimated, report.notes) == (False, ())


@pytest.mark.parametrize("more", [(), ("--exact",)])
def test_the_mark_is_wherever_a_result_is_shown(config, tmp_path, more):
    work, marked = (config, "--prompt-tokens", 4, "--new-tokens", 2, *more), not more

    def column(name):
        with (tmp_path / name).open(encoding="utf-8-sig") as file:
            return {row["estimated"] for row in csv.DictReader(file)}

    page = tmp_path / "report.html"
    texts = [
        penhold("report", *work, "--csv", tmp_path / "report.csv", "-o", page).stdout,
        penhold("compare", page, page, "--csv", tmp_path / "compare.csv").stdout,
        penhold("sweep", *work, "--vary", "array.rows=32", "-o", tmp_path / "out").stdout,
    ]
    assert [("estimated" in text) for text in texts] == [marked] * 3
    for name in ("report.csv", "compare.csv", "out/results.csv"):
        assert column(name) == {str(marked)}
    assert penhold_json("compare", page, page)["estimated"] is marked
    again = penhold_json("sweep", *work, "--vary", "array.rows=32", "-o", tmp_path / "out")
    assert (again["reused"], again["estimated"], bool(again["notes"])) == (1, marked, marked)


def test_interpolation_follows_the_nearest_samples_unless_exact():
    def square(size, exact=False):
        reuse = Reuse(exact)
        return reuse.interpolate(size, (2, 4, 8), lambda n: n * n, "squares"), reuse.estimated

    assert [square(size) for size in (3, 4, 6, 10)] == [
        (10, True),
        (16, False),
        (40, True),
        (88, True),
    ]
    assert square(6, exact=True) == (36, False)
