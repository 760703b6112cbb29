"""Whatever makes some work faster raises area or power, for every chip key there is."""

from functools import cache
from itertools import combinations, pairwise, permutations

import numpy as np
import pytest
from msgspec import inspect

import penhold
from penhold.errors import InputError
from penhold.spec.chip import load_chip, with_settings
from penhold.spec.chip.array import FORMATS
from penhold.spec.chip.description import chip_keys
from penhold.spec.chip.loading import chip_values
from penhold.spec.costs import estimate_area, estimate_energy
from penhold.spec.dram_device import built_in_dram_devices
from penhold_sim.probes.collectives import Probe
from tests.support.networks import Net

HOST = "it describes the host, which is not on the card"
FABRIC = "it describes the cables and switches between cards"
POLICY = "it is a choice that the same hardware can make either way"
LIMIT = "it decides only when to give up, or what to report"
ABILITIES = (*FORMATS, "mixed_operands", "accumulators", "output_stage")
DECLARED = "it takes an ability away, and every array is priced as one that has them all"
MEASURED = "it is measured on a user's RTL, whose area synthesis gives"
FREE = {
    **{f"array.{name}": DECLARED for name in ABILITIES},
    **{
        f"array.{name}_cycles": MEASURED for name in ("latency", "extra_fold", "least_fold", "step")
    },
    "array.least_steps": MEASURED,
    "array.measured_size": MEASURED,
    "array.alignment_window": "it changes values, and no time",
    "array.dataflow": "it compares schedules on the same MACs",
    "control.power_limit_w": LIMIT,
    "control.watchdog_cycles": LIMIT,
    "dram.address_map": POLICY,
    "dram.interleave": POLICY,
    "dram.turn": POLICY,
    "l1.preload_size": POLICY,
    "network.latency_ns": FABRIC,
    "network.loss": FABRIC,
    "network.protocol": POLICY,
    "network.retransmit_us": POLICY,
    "network.retries": LIMIT,
    "network.small_message_size": POLICY,
    "network.timeout_us": LIMIT,
    "pcie.completion": HOST,
    "pcie.control_packets": "it leaves a cost out, to compare with models that do",
    "pcie.data_credits": HOST,
    "pcie.header_credits": HOST,
    "pcie.host_latency_ns": HOST,
    "pcie.interrupt_latency_ns": HOST,
    "pcie.mmio_latency_ns": HOST,
}
PRICED = sorted(chip_keys().keys() - FREE.keys())
VALUES = {  # where the range does not show what a user would try
    "dram.device": built_in_dram_devices(),
    "dram.size": ["32GiB", "256GiB"],
    "interconnect.links": [1, 2],
    "vector.groups": [1, 2, 4, 8],
    "network.receive_buffers": [1, 4, 64],
    "network.window": [2, 8, 64],
    "pcie.engine_gbit_s": [1, 8, 64],
}
GRAINS = {"ccu.fetch_size", "network.segment_size"}  # a smaller first piece arrives sooner
DELAYS = ("_cycles", "_ns", "_ps_per_byte", "pipeline_depth")
NOISE = 1.05  # what another phase of refresh, or another choice of tiles, can give or take
BASE = load_chip("tiny", {"array.count": 2, "array.rows": 16, "array.cols": 16})


def values_of(key, chip, factor):
    """The chip's own value, and those a factor away on each side."""
    kind, own = chip_keys()[key].type, chip_values(chip)[key]
    if key in VALUES:
        return VALUES[key]
    if isinstance(kind, inspect.LiteralType):
        return kind.values
    if isinstance(kind, inspect.BoolType):
        return False, True
    return sorted({max(kind.ge, own // factor), own, min(kind.le, own * factor or 1000)})


def chips_along(key, chip, factor=4):
    for value in values_of(key, chip, factor):
        try:
            yield value, with_settings(chip, {key: value})
        except InputError:
            continue


def price(chip):
    """Area, and power when idle: merely to spend the same energy sooner is not to pay."""
    return np.array([estimate_area(chip).total_mm2, estimate_energy({}, 10**9, chip).power_w])


@cache
def network():
    """Convolutions, products with many weights, functions, reductions and the control CPU."""
    net = Net()
    x = net.op("Tanh", net.conv(net.input("x", (1, 16, 8, 8)), 16, 64))
    x = net.op("Softmax", net.op("Transpose", net.conv(x, 64, 64, 1), perm=[0, 3, 2, 1]))
    x = net.op("Reshape", net.op("Div", x, net.op("Exp", x)), [8, 512])
    x = net.op("MatMul", x, net.random(512, 128))
    return net.model(net.op("CumSum", x, 1))


@cache
def times(chip):
    """Of one job, of a stream of jobs, and of a sum over three cards."""
    calbin = penhold.compile(network(), chip=chip, timing_only=True)
    with penhold.open_device(chip=chip, timing_only=True) as device:
        device.configure(calbin)
        moments = [device.time_ps]
        for jobs in 1, 3:
            for _ in range(jobs):
                device.submit(None)
            device.synchronize()
            moments.append(device.time_ps)
    return np.array([*np.diff(moments), Probe(chip=chip, cards=3).measure(1 << 19).time_us])


def unpaid_gains(key, price=price):
    """A kind of DRAM may also pay for its speed by holding less."""
    pairs = combinations if key in GRAINS else permutations
    return [
        f"{key}={fast} is {gain:.3f} times as fast as {slow}"
        for (slow, other), (fast, one) in pairs(chips_along(key, BASE), 2)
        if (gain := max(times(other) / times(one))) > NOISE
        and all(price(one) <= price(other))
        and not (key == "dram.device" and one.dram.size_bytes < other.dram.size_bytes)
    ]


@pytest.mark.parametrize("key", PRICED)
def test_whatever_makes_some_work_faster_raises_area_or_power(key):
    assert unpaid_gains(key) == []


@pytest.mark.parametrize("key", ["array.cols", "ccu.clock_mhz", "pcie.lanes", "network.gbit_s"])
def test_a_gain_that_cost_nothing_would_be_found(key):
    assert unpaid_gains(key, lambda chip: np.ones(2))


@pytest.mark.parametrize("name", ["tiny", "edge", "server"])
@pytest.mark.parametrize("key", PRICED)
def test_every_key_has_its_price_even_where_this_work_gains_nothing(key, name):
    """A new key fails here until it has a price, or a reason to be free."""
    for factor in 2, 64:
        chips = dict.fromkeys(chip for _, chip in chips_along(key, load_chip(name), factor))
        prices = list(map(price, chips))  # a depth below the least is raised to it
        steps = np.array([after - before for before, after in pairwise(prices)])
        assert steps.any()
        if not isinstance(chip_values(BASE)[key], str):
            assert all(steps[:, 1] < 0 if key.endswith(DELAYS) else steps[:, 1] > 0)


def test_every_free_key_exists():
    assert FREE.keys() | VALUES.keys() <= chip_keys().keys()
