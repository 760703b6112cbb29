"""Jobs on several CCUs, written by hand: meetings, hazards, deadlocks and faults."""

import numpy as np
import pytest

from penhold import InputError, ProgramError
from penhold.compiler import layers
from penhold.compiler.backend import BackendOptions, build
from penhold.compiler.builder import Builder
from penhold.errors import Fault
from penhold.spec.chip import load_chip
from penhold.spec.encoding import encode
from penhold.spec.formats import PrimitiveType as P
from penhold.spec.isa import (
    Barrier,
    Base,
    Copy,
    Engine,
    Fence,
    Lookup,
    Meet,
    Part,
    Region,
    Signal,
    Wait,
)
from penhold.spec.job import CAUSES
from tests.support.bare_ccu import BareCcu, run_image

CHIP = load_chip("tiny", {"ccu.count": 3})
SIZE = 4096


def copy(source, target, engine=Engine.STAGE, size=SIZE, at=0):
    return Copy(0, engine, 1, (size,), Region(source, at, (1,)), Region(target, at, (1,)))


WRITE = copy(Base.INPUT, Base.SRAM_SCRATCH)
READ = copy(Base.SRAM_SCRATCH, Base.OUTPUT)
TELL = [Wait(Engine.STORE, Engine.STAGE), Signal(0)]


def joined(programs):
    parts = [encode(program) for program in programs]
    start = len(parts) * len(encode([Part(0, 0)]))
    starts = start + np.cumsum([0, *map(len, parts)])
    code = encode(Part(int(at), len(part)) for at, part in zip(starts, parts, strict=False))
    return code + b"".join(parts)


def run(*programs, chip=CHIP):
    card = BareCcu(chip, ccus=len(programs))
    card.bind(dict.fromkeys((Base.INPUT, Base.OUTPUT, Base.SRAM_SCRATCH), SIZE))
    card.write(Base.INPUT, 0, np.arange(SIZE // 4, dtype=np.int32))
    return card, card.execute(joined(programs))[0]


@pytest.mark.parametrize(
    "programs",
    [
        ([WRITE, *TELL], [Signal(0), Meet(Engine.STAGE), READ]),
        ([WRITE, Barrier(0)], [Barrier(0), READ]),
        ([WRITE, Fence(), Signal(0)], [Signal(0)], [Barrier(0), READ]),
    ],
)
def test_a_meeting_hands_data_from_one_ccu_to_another(programs):
    card, profile = run(*programs)
    np.testing.assert_array_equal(
        card.read(Base.OUTPUT, 0, np.int32, (SIZE // 4,)), range(SIZE // 4)
    )
    reader = card.ccus[-1].counters()
    assert reader["imbalance_cycles"] > SIZE / CHIP.dma.bytes_per_cycle
    assert reader["meeting_cycles"] == 2 * CHIP.interconnect.latency_cycles
    assert sum(profile[f"{cause}_cycles"] for cause in CAUSES) == reader["cycles"]


LONG = [copy(Base.INPUT, Base.L1, Engine.LOAD)] * 8 + [Fence()]


@pytest.mark.parametrize(
    "programs",
    [
        ([WRITE], [*LONG, READ]),  # it is late enough, but only by luck
        ([WRITE], [*LONG, WRITE]),
        ([WRITE, Signal(0)], [*LONG, Signal(0), Meet(Engine.STAGE), READ]),  # signalled too soon
        ([WRITE, *TELL], [*LONG, Signal(0), Meet(Engine.LOAD), READ]),  # another engine waits
        ([Signal(0), WRITE, *TELL], [*LONG, Signal(0), Signal(0), Meet(Engine.STAGE, 1), READ]),
        ([WRITE], [*LONG, Lookup(0, 9, P.S32, Region(Base.SRAM_SCRATCH, 0), 5)]),
    ],
)
def test_accesses_that_no_meeting_orders_are_a_hazard(programs):
    with pytest.raises(ProgramError, match="of ping") as raised:
        run(*programs)
    assert raised.value.fault is Fault.HAZARD


def test_ccus_may_write_side_by_side():
    halves = [[copy(Base.INPUT, Base.OUTPUT, size=SIZE // 2, at=at)] for at in (0, SIZE // 2)]
    card, _ = run(*halves)
    np.testing.assert_array_equal(
        card.read(Base.OUTPUT, 0, np.int32, (SIZE // 4,)), range(SIZE // 4)
    )


@pytest.mark.parametrize("waiting", [[Barrier(0)], [Signal(0), Meet(Engine.STAGE), READ]])
def test_a_meeting_that_one_ccu_never_comes_to_is_a_deadlock(waiting):
    with pytest.raises(ProgramError, match="waits for meeting 1") as raised:
        run(waiting, [WRITE], waiting)
    assert raised.value.fault is Fault.DEADLOCK


def test_a_fault_in_one_ccu_ends_the_job_and_names_it():
    with pytest.raises(ProgramError, match=r"of ccu2.*reaches byte") as raised:
        run([Barrier(0)], [*LONG, Barrier(0)], [copy(Base.INPUT, Base.OUTPUT, at=8), Barrier(0)])
    assert raised.value.fault is Fault.BAD_ADDRESS


def test_ccus_that_share_a_link_take_turns():
    load = [copy(Base.INPUT, Base.L1, Engine.LOAD)]
    alone, shared = (
        run(
            load,
            load,
            load,
            chip=load_chip(CHIP, {"interconnect.links": links, "dram.channels": 8}),
        )[0]
        for links in (3, 1)
    )
    assert alone.ccu.counters()["cycles"] < 2 * SIZE / CHIP.dma.bytes_per_cycle
    assert shared.ccu.counters()["cycles"] > 3 * SIZE / CHIP.dma.bytes_per_cycle


def network():
    rng, b = np.random.default_rng(0), Builder()
    x = b.cast(b.input("x", (1, 16, 20, 20), P.F32), P.BF16)
    for _ in range(3):
        filters = b.constant(rng.standard_normal((16, 16, 3, 3)).astype(P.BF16.dtype) / 12)
        x = layers.convolve(b, x, filters, [layers.Sliding(3, 1, 1, 1, 1)] * 2, type=P.BF16)
    b.output("y", layers.softmax(b, x, [1]))
    return b.graph, {"x": rng.standard_normal((1, 16, 20, 20), np.float32)}


def test_rounded_sums_keep_their_bits_and_get_faster_on_more_ccus_and_arrays():
    graph, inputs = network()
    outcomes = {}
    for ccus, arrays in ((1, 1), (2, 1), (1, 2), (3, 4)):
        chip = load_chip("tiny", {"ccu.count": 3, "array.count": arrays})
        image = build([graph], chip, BackendOptions(ccus=ccus))
        outcomes[ccus, arrays] = outcome = run_image(image, chip, inputs)
        assert outcome.outputs["y"].tobytes() == outcomes[1, 1].outputs["y"].tobytes()
        assert run_image(image, chip, timing_only=True).cycles == outcome.cycles
        assert outcome.profile["macs"].sum() == 3 * 400 * 144 * 16
    assert 1.6 < outcomes[1, 1].cycles / outcomes[2, 1].cycles <= 2
    assert 1.4 < outcomes[1, 1].cycles / outcomes[1, 2].cycles <= 2


@pytest.mark.parametrize("ccus", [4, 0, "many"])
def test_more_ccus_than_the_chip_has(ccus):
    with pytest.raises(InputError, match="tiny has 3 CCUs; give a number from 1 to 3"):
        build([network()[0]], CHIP, BackendOptions(ccus=ccus))
