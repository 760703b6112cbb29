"""A total in one place of a report equals its parts in another, also where timing was reused."""

import json

import pytest

from penhold_sim.measure import slices, topology
from penhold_sim.render import words
from penhold_sim.report import simulate
from tests.report.test_llm import SMALL
from tests.report.test_text import EXPERTS
from tests.support.cli import gemms, saved
from tests.support.networks import small_cnn

DEEP = SMALL | {"num_hidden_layers": 6}
MIXTURE = EXPERTS | {"num_hidden_layers": 6}
FOUR = {"settings": ["ccu.count=4"]}


def assert_adds_up(report):
    found, near = report.to_dict(), pytest.approx
    assert found["energy_j"] == near(sum(found["energy_parts_j"].values()))
    assert found["area_mm2"] == near(sum(found["area_parts_mm2"].values()))
    jobs = 1 if report.is_llm else found["jobs"]
    assert jobs * found["energy_j"] == near(found["power_w"] * report.total_us / 1e6, rel=1e-3)
    assert sum(report.shares.values()) == near(1)
    cards = report.card_rows()
    for phase in report.phases:
        layers, ccus = phase.layers, words.ccu_rows(phase)
        assert phase.latency_us == near(sum(phase.steps_us.values()))
        assert phase.cycles == sum(x.array_cycles + sum(x.stalls.values()) for x in layers)
        assert sum(phase.cause_shares.values()) == near(1)
        compute_cycles = phase.steps_us["compute"] * phase.chip.ccu.clock_mhz
        assert phase.cycles == near(compute_cycles, rel=0.01)

        own = [row for row in cards if row["phase"] == phase.name]
        assert all(0 <= row["network_busy"] <= 1 for row in own)
        if not report.is_llm:
            assert sum(row["jobs"] for row in own) == jobs
        runs = phase.repeats if report.is_llm else own[0]["jobs"]
        assert own[0]["macs"] == near(runs * phase.ccu_macs, rel=0.01)
        assert own[0]["macs"] == near(sum(row["macs"] for row in ccus), rel=0.01)
        dram_bytes = runs * sum(layer.dram_bytes for layer in layers)
        assert sum(row["dram_bytes"] for row in ccus) == near(dram_bytes, rel=1e-3)
        assert own[0]["dram_bytes"] >= dram_bytes
        for row in ccus:
            parts = [value for name, value in row.items() if name.endswith("_cycles")]
            assert sum(parts) == near(row["cycles"], rel=1e-3)
            assert row["cycles"] <= 1.001 * phase.total_us * phase.chip.ccu.clock_mhz


@pytest.mark.parametrize("options", [{}, {"jobs": 5, "cards": 2}, {"ccus": 2, "jobs": 3, **FOUR}])
def test_of_a_network(tmp_path, options):
    assert_adds_up(simulate(saved(small_cnn(size=32), tmp_path / "net.onnx"), **options))


@pytest.mark.parametrize(
    ("config", "options"),
    [(DEEP, {"cards": 2}), (DEEP, {"ccus": 2, "batch": 2}), (MIXTURE, {})],
)
def test_of_a_sampled_language_model(tmp_path, config, options):
    (path := tmp_path / "config.json").write_text(json.dumps(config))
    report = simulate(path, prompt_tokens=12, new_tokens=9, **options)
    assert report.estimated
    assert_adds_up(report)
    tokens = {"prefill": 12, "decode": 8}
    for phase, load in report.extra.get("experts", {}).items():
        assert [sum(layer) for layer in load] == [2 * tokens[phase]] * 6


@pytest.mark.parametrize(
    "options",
    [
        {"ccus": 4, **FOUR},
        {"jobs": 5, "cards": 2, "precision": "bf16"},
        {"settings": ["array.dataflow=os"]},
    ],
)
def test_of_a_sampled_topology_whose_cards_and_ccus_match_exacts(tmp_path, monkeypatch, options):
    monkeypatch.setattr(topology, "_MOST_TILES", 100)
    monkeypatch.setattr(slices, "_TILES", 50)
    path = gemms(tmp_path / "net.csv", (7, 64, 64), *[(20001, 64, 128)] * 2, (300, 1100, 128))
    sampled, exact = (simulate(path, chip="tiny", exact=e, **options) for e in (False, True))
    assert sampled.estimated
    assert_adds_up(sampled)
    for figure in ("cycles", "latency_us", "jobs_per_s", "energy_j", "power_w"):
        assert getattr(sampled, figure) == pytest.approx(getattr(exact, figure), rel=0.02)
    assert sampled.advice[:1] == exact.advice[:1]
    for ours, theirs in zip(sampled.layers, exact.layers, strict=True):
        assert ours.roofline_cycles == pytest.approx(theirs.roofline_cycles, rel=0.01)
        assert ours.mapping_cycles == pytest.approx(theirs.mapping_cycles, abs=0.02 * exact.cycles)
    for ours, theirs in zip(sampled.card_rows(), exact.card_rows(), strict=True):
        assert ours.pop("phase") == theirs.pop("phase")
        assert ours == pytest.approx(theirs, rel=0.05)
    rows = (words.ccu_rows(report.phases[0]) for report in (sampled, exact))
    for ours, theirs in zip(*rows, strict=True):
        assert ours.pop("ccu") == theirs.pop("ccu")
        rest = pytest.approx(theirs.pop("other_cycles"), abs=0.02 * theirs["cycles"])
        assert ours.pop("other_cycles") == rest  # a remainder, with the whole's error
        assert ours == pytest.approx(theirs, rel=0.05, abs=0.01 * theirs["cycles"])
