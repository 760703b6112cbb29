import math
import random
import re
from functools import partial

import numpy as np
import pytest

from penhold.spec.chip import load_chip
from penhold.spec.dram_device import built_in_dram_devices
from penhold.spec.views import Span
from penhold_sim.card.memories.dram import COUNTERS, Dram
from penhold_sim.card.memories.dram.layout import rules_of
from tests.support.transfers import DDR4_FILE, duration_ps, end_times, random_span, server, units_of

DDR4_CYCLE_PS = 630
AT_THE_PINS = {"dram.latency_ns": 0}
ONE_HBM3 = {"dram.device": "hbm3", "dram.channels": 1} | AT_THE_PINS


@pytest.mark.parametrize(
    ("device", "cycle_ps", "read", "write"),
    [
        ("ddr4_3200", 630, 49, 43),
        ("lpddr4_2400", 830, 41, 38),
        ("hbm2", 1000, 31, 21),
        ("lpddr5_6400", 1250, 1 + 15 + 17 + 2, 1 + 15 + 9 + 2),
        ("hbm3", 625, 1 + 31 + 20 + 2, 1 + 15 + 10 + 2),
        ("ddr5_4800", 416, 1 + 36 + 36 + 8, 1 + 36 + 34 + 8),
        ("lpddr5x_8533", 938, 1 + 20 + 23 + 2, 1 + 9 + 12 + 2),
        ("gddr6_14000", 570, 1 + 27 + 24 + 2, 1 + 16 + 6 + 2),
    ],
)
def test_a_lone_burst_waits_for_its_row_and_its_data(device, cycle_ps, read, write):
    for writing, cycles in (False, read), (True, write):
        env, dram = server(Dram, {"dram.device": device} | AT_THE_PINS)
        assert duration_ps(env, dram.transfer(Span(0, 8), writing)) == cycles * cycle_ps


@pytest.mark.parametrize("write", [False, True])
@pytest.mark.parametrize("span", [Span(0, 8), Span(0, 1 << 17), Span(0, 100, (500,), (9000,))])
def test_the_way_to_the_pins_delays_a_transfer_once(span, write):
    def took_ps(latency_ns):
        env, dram = server(Dram, {"dram.latency_ns": latency_ns})
        return duration_ps(env, dram.transfer(span, write))

    assert took_ps(63) - took_ps(0) == 63_000


def test_the_tiler_is_told_the_time_of_a_lone_read():
    env, dram = server(Dram)
    assert duration_ps(env, dram.transfer(Span(0, 8), False)) == load_chip().dram.first_data_ps


def _streamed_gb_s(device, channels):
    env, dram = server(Dram, {"dram.device": device, "dram.channels": channels}, "server")
    for tile in range(8):
        env.run(dram.transfer(Span(tile << 24, 1 << 24), False, 0, math.inf))
    return (8 << 24) / (env.now * 1e-3)


@pytest.mark.parametrize(("device", "channels", "gb_s"), [("hbm2", 15, 480), ("hbm3", 32, 1638)])
def test_long_reads_of_stacked_memory_reach_nine_tenths_of_the_pins(
    device, channels, gb_s, tmp_path
):
    """With all the banks refreshed at once."""
    text = DDR4_FILE.with_name(f"{device}.toml").read_text()
    (path := tmp_path / "device.toml").write_text(re.sub(r"(?m)^(tRFCpb|tRREFD) = .*", "", text))
    assert 0.88 < _streamed_gb_s(str(path), channels) / gb_s < 0.93


def test_a_long_read_keeps_clear_of_the_refreshes_of_single_banks():
    assert 0.98 < _streamed_gb_s("hbm3", 32) / 1638.4 < 1


@pytest.mark.parametrize(("bank", "wait"), [(0, 780 + 320 - 800), (1, 1)])
def test_the_refresh_of_one_bank_holds_up_no_other(bank, wait):
    """The first turn comes after an eighth of tREFI, and takes bank 0 of each group."""
    env, dram = server(Dram, ONE_HBM3)
    env.run(800 * 625)
    took_ps = duration_ps(env, dram.transfer(Span(bank * 4 * 2048, 8), False))
    assert took_ps == (wait + 31 + 20 + 2) * 625


def test_a_bank_that_is_always_in_use_puts_its_refresh_off_for_eight_rounds_at_most():
    env, dram = server(Dram, ONE_HBM3)
    while duration_ps(env, dram.transfer(Span(0, 8), False)) < 320 * 625:
        assert env.now < 9 * 6240 * 625
    assert env.now > 8 * 6240 * 625


def test_refreshes_of_single_banks_do_not_upset_the_pace_of_a_skip():
    env, dram = server(Dram, {"dram.device": "hbm3", "dram.channels": 32})
    rng, size_bytes = random.Random(0), 40 << 20
    spans = (Span(256 * rng.randrange(1 << 22), size_bytes) for _ in range(100))
    took_ps = [duration_ps(env, dram.transfer(span, False, 0, math.inf)) for span in spans]
    over_pins = np.array(took_ps) * 1.6384 / size_bytes
    assert 1 <= over_pins.min() <= over_pins.mean() < 1.01
    assert over_pins.max() < 1.05  # one refresh in a sample would add a quarter


@pytest.mark.parametrize(("write", "gap_cycles"), [(False, 12), (True, 48)])
def test_ddr5_writes_to_one_bank_group_are_further_apart_than_reads(write, gap_cycles):
    def cycles(bursts):
        env, dram = server(Dram, {"dram.device": "ddr5_4800", "dram.channels": 1})
        span = Span(0, 64, (bursts,), (8 * 64,))
        return duration_ps(env, dram.transfer(span, write, 0, math.inf)) // 416

    assert cycles(8) - cycles(1) == 7 * gap_cycles


def test_rows_stay_open_between_transfers_until_a_refresh():
    env, dram = server(Dram, AT_THE_PINS)
    env.run(dram.transfer(Span(0, 8), False))
    hit, closed = (1 + 22 + 4) * DDR4_CYCLE_PS, (1 + 22 + 22 + 4) * DDR4_CYCLE_PS
    assert duration_ps(env, dram.transfer(Span(512, 8), False)) == hit
    periods = 4 * 10**8  # most of an hour
    env.run((periods * 12480 + 3000) * DDR4_CYCLE_PS)
    assert duration_ps(env, dram.transfer(Span(512, 8), False)) == closed
    assert dram.counters()["dram_refreshes"] == periods * 2 * 2


def test_a_refresh_that_began_while_idle_still_blocks_its_rank():
    env, dram = server(Dram, AT_THE_PINS)
    env.run((6240 + 10 * 12480 + 100) * DDR4_CYCLE_PS)
    cycles = duration_ps(env, dram.transfer(Span(0, 8), False)) // DDR4_CYCLE_PS
    assert cycles == 560 - 100 + 22 + 22 + 4


@pytest.mark.parametrize("channels", [1, 2, 3, 6])
def test_every_burst_reaches_the_bank_that_the_interleaved_map_names(channels):
    rng = random.Random(channels)
    env, dram = server(Dram, {"dram.channels": channels})
    expected = np.zeros((channels, 32), int)
    for _ in range(60):
        span = random_span(rng)
        env.run(dram.transfer(span, rng.random() < 0.5))
        bursts = units_of(span, 64)
        stripe, group = bursts // 4, bursts % 4
        page = stripe // channels // 128
        np.add.at(expected, (stripe % channels, page // 4 % 2 * 16 + group * 4 + page % 4), 1)
    np.testing.assert_array_equal(dram.bank_accesses(), expected)
    counters = dram.counters()
    assert set(counters) == set(COUNTERS)
    assert counters["dram_read_bursts"] + counters["dram_write_bursts"] == expected.sum()


def test_tiles_of_edge_stream_at_nine_tenths_of_the_pins():
    env, dram = server(Dram)
    for tile in range(40):
        env.run(dram.transfer(Span(tile * 100_000, 100_000), False))
    assert 0.9 < 40 * 100_000 / (env.now * 1e-12) / 50.8e9 < 1


@pytest.mark.parametrize("size_bytes", [1 << 16, 1 << 36])
def test_a_slow_requester_sets_the_pace(size_bytes):
    env, dram = server(Dram, {"dram.size": "128GiB"})
    took_ps = duration_ps(env, dram.transfer(Span(0, size_bytes), True, max_bytes_per_s=5e9))
    assert size_bytes * 200 <= took_ps < size_bytes * 200 * 1.02
    assert dram.counters()["dram_write_bursts"] == size_bytes // 64
    assert dram.bank_accesses().sum() == pytest.approx(size_bytes // 64, abs=64)


def test_two_streams_in_one_bank_slow_each_other_more_than_two_in_different_banks():
    def both_ps(other_address):
        env, dram = server(Dram, {"dram.turn": 256})
        spans = Span(0, 1 << 16), Span(other_address, 1 << 16)
        starts = [(0, partial(dram.transfer, span, False, port)) for port, span in enumerate(spans)]
        return max(end_times(env, starts))

    same_banks, other_banks = both_ps(1 << 19), both_ps(1 << 16)
    assert same_banks > 1.05 * other_banks > 1.05 * 2 * 65536 / 50.8e9 * 1e12


@pytest.mark.parametrize("write", [False, True])
def test_a_short_transfer_is_not_starved_by_a_long_one_the_other_way(write):
    env, dram = server(Dram)
    long = partial(dram.transfer, Span(0, 1 << 28), not write, 0, math.inf)
    short = partial(dram.transfer, Span(1 << 30, 256), write, 1)
    _, short_end_ps = end_times(env, [(0, long), (10**8, short)])
    assert short_end_ps - 10**8 < 10**7


@pytest.mark.parametrize("channels", [32, 48, 256])
def test_no_long_read_beats_the_pins(channels):
    env, dram = server(Dram, {"dram.channels": channels, "dram.latency_ns": 0}, "tpu_v6e")
    size_bytes, pins_bytes_per_ps = 2_500_000 * channels, channels * 32 / 625
    took_ps = duration_ps(env, dram.transfer(Span(4096, size_bytes), False, 0, math.inf))
    assert 0.97 < size_bytes / pins_bytes_per_ps / took_ps < 1


def test_a_port_runs_its_reads_in_order():
    env, dram = server(Dram)
    spans = Span(0, 1 << 16), Span(1 << 20, 64), Span(1 << 21, 4096)
    ends = end_times(env, [(0, partial(dram.transfer, span, False)) for span in spans])
    assert ends == sorted(set(ends))


def test_a_late_arrival_cannot_change_what_came_before_it():
    """It calls the kernel back from its run ahead, so the tail of the first is simulated twice."""
    first = Span(40, 300, (50,), (9000,))
    env, dram = server(Dram)
    alone_ps = duration_ps(env, dram.transfer(first, False))
    env, dram = server(Dram)
    late = alone_ps - 5 * DDR4_CYCLE_PS, partial(dram.transfer, Span(1 << 20, 64), True, 1)
    assert end_times(env, [(0, partial(dram.transfer, first, False)), late])[0] == alone_ps


def test_counters_show_no_work_from_the_future():
    env, dram = server(Dram)
    dram.transfer(Span(0, 64, (100,), (1 << 19,)), False)
    env.run(10 * 74 * DDR4_CYCLE_PS)  # ten times tRC
    assert dram.counters()["dram_activations"] <= 10
    assert dram.counters()["dram_busy_ps"] == env.now
    env.run()
    assert dram.counters()["dram_activations"] >= 100


@pytest.mark.parametrize("chip", ["edge", "server"])
@pytest.mark.parametrize("streams", [1, 2])
def test_extrapolation_agrees_with_simulating_everything(chip, streams, monkeypatch):
    def run():
        env, dram = server(Dram, chip=chip)
        spans = Span(0, 12 << 20), Span(5 << 24, 1024, (6000,), (3072,))
        starts = [
            (port * 10**7, partial(dram.transfer, spans[port], port == 1, port))
            for port in range(streams)
        ]
        return [*end_times(env, starts), dram.bank_accesses().sum()]

    quick = run()
    for least in ("_LONG_SAMPLE_BURSTS", "_CALM_SAMPLE_BURSTS"):
        monkeypatch.setattr(f"penhold_sim.card.memories.dram.server.{least}", 1 << 40)
    full = run()
    assert quick != full
    assert quick == pytest.approx(full, rel=0.03)


@pytest.mark.parametrize("seed", range(40))
def test_random_traffic_ends_keeps_its_bounds_and_repeats(seed):
    def run():
        rng = random.Random(seed)
        settings = {
            "dram.device": rng.choice(built_in_dram_devices()),
            "dram.channels": rng.choice([1, 2, 3, 8, 32]),
            "dram.address_map": rng.choice(["interleaved", "device"]),
            "dram.turn": rng.choice([1, 256, 4096]),
        }
        env, dram = server(Dram, settings)
        jobs = []
        for _ in range(25):
            long = Span(rng.randrange(1 << 24), rng.randint(1, 1 << 24))
            span = long if rng.random() < 0.15 else random_span(rng)
            rate = rng.choice([1e9, 64e9, math.inf])
            jobs.append((rng.randrange(10**7), span, rng.random() < 0.5, rng.randrange(6), rate))
        ends = end_times(env, [(job[0], partial(dram.transfer, *job[1:])) for job in jobs])
        return load_chip("edge", settings), jobs, ends, dram.counters()

    chip, jobs, ends, counters = run()
    assert run()[2:] == (ends, counters)
    for (start_ps, span, _, _, rate), end_ps in zip(jobs, ends, strict=True):
        assert end_ps - start_ps >= span.size_bytes * 1e12 / min(rate, chip.dram.peak_bytes_per_s)
    for write, name in enumerate(("dram_read_bytes", "dram_write_bytes")):
        assert counters[name] == sum(job[1].size_bytes for job in jobs if job[2] == write)
    bursts = counters["dram_read_bursts"] + counters["dram_write_bursts"]
    pins_ps = bursts * chip.dram.part.geometry.burst_bytes * 1e12 / chip.dram.peak_bytes_per_s
    assert pins_ps <= counters["dram_busy_ps"] <= max(ends)


@pytest.mark.parametrize("by_bank", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_devices_at_the_limits_serve_every_burst(seed, by_bank, tmp_path):
    rng = random.Random(seed)
    ranks, groups, banks = rng.choice([(1, 1, 1), (8, 8, 1), (1, 1, 64), (2, 8, 4)])
    changes = {
        "ranks_per_channel": ranks,
        "bank_groups": groups,
        "banks_per_group": banks,
        "page_bytes": rng.choice([64, 2048]),
        "read_queue_entries": rng.choice([1, 64]),
        "write_buffer_entries": rng.choice([1, 64]),
        "command_queue_entries_per_bank": rng.choice([1, 16]),
        "write_drain_when_idle_above": rng.choice([0, 99]),
        "row_hits_before_precharge_may_win": rng.choice([1, 1000]),
        "row_and_column_command_in_one_cycle": rng.choice(["true", "false"]),
        "tREFI": rng.choice([1100, 12480]),
    }
    text = DDR4_FILE.read_text()
    for name, value in changes.items():
        text = re.sub(rf"(?m)^{name} = .*", f"{name} = {value}", text)
    if by_bank:
        text = text.replace("\ntRFC = 560", "\ntRFC = 400\ntRFCpb = 150\ntRREFD = 4")
    path = tmp_path / "odd.toml"
    path.write_text(text)
    env, dram = server(Dram, {"dram.device": str(path)})
    spans = [random_span(rng) for _ in range(40)]
    ends = [dram.transfer(span, rng.random() < 0.5, rng.randrange(31)) for span in spans]
    env.run(env.all_of(ends))
    bursts = sum(len(units_of(span, 64)) for span in spans)
    assert dram.bank_accesses().sum() == bursts
    assert env.now >= bursts * 4 * DDR4_CYCLE_PS / 2


def _tiles(shape, settings, chip, interrupted):
    """The end of 40 reads in a row, the activations, and the bursts of each bank."""
    env, dram = server(Dram, settings, chip)
    for tile in range(40):
        starts = [(0, partial(dram.transfer, Span(tile * shape[0], *shape), False))]
        if interrupted:
            other = Span((1 << 28) + tile * 5000, 5000)
            starts.append((tile * 40_000, partial(dram.transfer, other, tile % 2 == 0, 1)))
        end_times(env, starts)
    return env.now, dram.counters()["dram_activations"], dram.bank_accesses()


READS = [
    ("edge", (), (157_000,)),
    ("edge", (), (10240, (12,), (49152,))),
    ("edge", (), (22528, (11,), (262144,))),
    ("edge", (), (9000, (20,), (524288,))),
    ("edge", {"dram.device": "lpddr5_6400", "dram.channels": 3}, (90_001,)),
    ("edge", (), (512, (128,), (28672,))),
    ("tiny", (), (30_000,)),
    ("server", (), (1 << 18,)),
    ("server", {"dram.device": "hbm3", "dram.channels": 4}, (1 << 18,)),
    ("edge", {"dram.device": "hbm3", "dram.channels": 16}, (314, (48,), (5720,))),
]


@pytest.mark.parametrize("interrupted", [False, True])
@pytest.mark.parametrize(
    ("chip", "settings", "shape"),
    [
        *READS,
        ("edge", {"dram.channels": 1}, (100_001,)),
        ("edge", {"dram.interleave": 64, "dram.device": "ddr5_4800"}, (70_000, (2,), (99_999,))),
        ("edge", {"dram.interleave": 1024, "dram.device": "hbm3"}, (150_000,)),
        ("edge", {"dram.address_map": "device", "dram.device": "gddr6_14000"}, (150_000,)),
    ],
)
def test_cruising_changes_no_cycle(chip, settings, shape, interrupted, monkeypatch):
    def burst_by_burst(*memory):
        rules = rules_of(*memory).copy()
        rules["round_bursts"] = -1
        return rules

    found = _tiles(shape, settings, chip, interrupted)
    monkeypatch.setattr("penhold_sim.card.memories.dram.server.rules_of", burst_by_burst)
    np.testing.assert_equal(found, _tiles(shape, settings, chip, interrupted))


@pytest.mark.parametrize("interrupted", [False, True])
@pytest.mark.parametrize(("chip", "settings", "shape"), READS)
def test_bypassing_the_queues_agrees_with_using_them(
    chip, settings, shape, interrupted, monkeypatch
):
    def never_bypassed(*memory):
        rules = rules_of(*memory).copy()
        rules["may_bypass"] = False
        return rules

    end_ps, activations, accesses = _tiles(shape, settings, chip, interrupted)
    monkeypatch.setattr("penhold_sim.card.memories.dram.server.rules_of", never_bypassed)
    queued_ps, queued_activations, queued_accesses = _tiles(shape, settings, chip, interrupted)
    assert end_ps == pytest.approx(queued_ps, rel=0.015)
    assert activations == pytest.approx(queued_activations, rel=0.1)
    np.testing.assert_array_equal(accesses, queued_accesses)


def test_a_stream_of_edge_takes_the_bypass():
    env, dram = server(Dram)
    dram.transfer(Span(0, 1 << 17), False)
    env.run()
    assert dram._channels["age"].sum() < 2048 / 4  # the bursts that were ever queued


def test_a_tile_takes_its_time_whatever_the_memory_has_served_before():
    tile, period_ps = Span(0, 10240, (12,), (49152,)), 12480 * DDR4_CYCLE_PS

    def after(earlier_tiles):
        env, dram = server(Dram)
        for _ in range(earlier_tiles):
            env.run(dram.transfer(tile, False))
        env.run(1000 * period_ps + period_ps // 8)
        before = dram.counters()["dram_activations"]
        took_ps = duration_ps(env, dram.transfer(tile, False))
        return took_ps, dram.counters()["dram_activations"] - before

    assert after(1000) == after(1)


def test_a_slow_requester_catches_up_whoever_else_arrives():
    """Faster reads hold it up, so it is behind when they end."""

    def end_ps(disturbed):
        env, dram = server(Dram)
        slow = partial(dram.transfer, Span(0, 20_000), False, 0, 5e9)
        rush = partial(dram.transfer, Span(1 << 20, 64, (8,), (1 << 19,)), False, 1, math.inf)
        bulk = partial(dram.transfer, Span(1 << 26, 20_000), False, 2, math.inf)
        return end_times(env, [(0, slow), *[(500_000, rush), (510_000, bulk)] * disturbed])[0]

    assert end_ps(True) == pytest.approx(end_ps(False), abs=4 * DDR4_CYCLE_PS)
