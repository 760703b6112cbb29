"""The vector unit's costs and the instruction buffer, against the manual's own arithmetic."""

import pytest

from penhold.spec.chip import load_chip, with_settings
from penhold.spec.formats import PrimitiveType as P
from penhold.spec.isa import IMMEDIATE, Assign, Base, Copy, Engine, Loop, Operand, Region, Vector
from penhold.spec.vector import Arithmetic, VectorOp
from tests.support.bare_ccu import BareCcu

COSTS = {"function": 3, "divide": 7, "reduce": 5, "rotate": 4, "latency": 10}
CHIP = load_chip("edge", {f"vector.{name}_cycles": cycles for name, cycles in COSTS.items()})
ROWS = Operand(P.S8, 0, (64, 1))


def busy(work):
    return BareCcu(CHIP, timing_only=True).execute([work])[0]["vector_busy_cycles"]


@pytest.mark.parametrize(
    ("op", "each"),
    [("ADD", 1), ("EXP", 3), ("GELU", 4), ("POW", 7), ("DIV", 7), ("SQRT", 7), ("REVERSE", 4)],
)
def test_each_class_of_operation_has_its_cost(op, each):
    target = Operand(P.S8, 1 << 16, (64, 1))
    work = Vector(0, Arithmetic(VectorOp[op]), (50, 64), 0, 1, target, ROWS, IMMEDIATE)
    assert busy(work) == 100 * each + 10


def test_folding_the_lanes_costs_more_than_adding_beats():
    sums = Operand(P.F32, 1 << 16, (4,))
    along = Vector(0, Arithmetic(), (50, 64), 1, 1, sums, ROWS)
    down = Vector(0, Arithmetic(), (64, 50), 1, 0, sums, Operand(P.S8, 0, (1, 64)))
    assert busy(down) == 100 + 10
    assert busy(along) == 100 + 50 * 5 + 10 + 5 * 5  # a tree over 32 lanes has five levels


@pytest.mark.parametrize(
    ("shape", "reduced", "cycles"),
    [
        ((40, 8), 0, 10),  # four rows in each beat
        ((40, 20), 0, 30),  # each group takes three beats for its row
        ((1, 64), 0, 2),  # all the groups share one row
        ((40, 32), 1, 10 * (4 + 5) + 5 * 5),  # four trees at once, and then their depth
    ],
)
def test_groups_of_lanes_take_a_row_each(shape, reduced, cycles):
    chip = with_settings(CHIP, {"vector.groups": 4})
    target = Operand(P.S8, 1 << 16, (64, 1)[reduced:])
    work = Vector(0, Arithmetic(), shape, reduced, 1, target, ROWS)
    profile = BareCcu(chip, timing_only=True).execute([work])[0]
    assert profile["vector_busy_cycles"] == cycles + 10


@pytest.mark.parametrize(("buffer", "fetches"), [(8192, 1), (1024, 10)])
def test_a_loop_that_outgrows_the_instruction_buffer_is_fetched_again(buffer, fetches):
    chip = load_chip("tiny", {"ccu.fetch_size": 512, "ccu.instruction_buffer": buffer})
    card, body = BareCcu(chip, timing_only=True), [Assign(9, 0)] * 200
    card.execute([Loop(8, 10, len(body)), *body])
    assert card.memory.dram.counters()["dram_read_bytes"] == 14 + fetches * 200 * 30


def test_the_launch_counts_in_a_jobs_cycles():
    cards = [BareCcu(load_chip("tiny", {"ccu.launch_cycles": n}), True) for n in (0, 500)]
    quick, slow = (card.execute([Assign(9, 0)])[0]["control_cycles"] for card in cards)
    assert slow - quick == pytest.approx(500, abs=1)


def test_the_largest_copy_counts_all_its_bytes():
    card, size = BareCcu(load_chip("server"), timing_only=True), 8 << 27
    card.bind({Base.INPUT: size, Base.OUTPUT: size})
    sides = (Region(base, 0, (8,)) for base in (Base.INPUT, Base.OUTPUT))
    profile = card.execute([Copy(0, Engine.STAGE, 8, (size // 8,), *sides)])
    assert profile["dram_bytes"].tolist() == [2 * size]


def test_a_copy_within_l1_passes_one_port_twice():
    card, size = BareCcu(CHIP, timing_only=True), 100 * CHIP.dma.bytes_per_cycle
    sides = (Region(Base.L1, offset, (1,)) for offset in (0, size))
    assert card.execute([Copy(0, Engine.LOAD, 1, (size,), *sides)])["sram_port_cycles"] == [200]
