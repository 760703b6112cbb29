"""What the back end saves, seen in the card's own counts."""

import numpy as np
import pytest

from penhold.compiler import layers
from penhold.compiler.backend import BackendOptions, build
from penhold.compiler.builder import Builder
from penhold.compiler.graph import Declared
from penhold.compiler.kernel import Argument, Axis, Buffering, Call, Kernel, Role
from penhold.errors import InputError
from penhold.spec.calbin import LayerInfo
from penhold.spec.chip import load_chip
from penhold.spec.formats import PrimitiveType as P
from penhold.spec.isa import Engine, Vector
from penhold.spec.timing import DmaTime
from penhold.spec.vector import Arithmetic, Combine, VectorOp
from tests.support.bare_ccu import run_image

EDGE = load_chip("edge")


def counts(b, chip=EDGE, trace=None, **options):
    image = build([b.graph], chip, BackendOptions(**options))
    return run_image(image, chip, timing_only=True, trace=trace).counters


def dense(b, x, columns, name="dense", **stage):
    b.layer = LayerInfo(name)
    return layers.matmul(b, x, b.weights(name, (x.shape[-1], columns), P.S8, None), **stage)


def test_relu_and_requantisation_cost_no_vector_work():
    b = Builder()
    y = dense(b, b.input("x", (64, 64), P.S8), 64, type=P.F32)
    y = b.map(VectorOp.MAX, y, 0.0)
    b.output("y", b.map(VectorOp.MOVE, y, type=P.U8, scale=0.1, offset=3.0))
    assert counts(b)["vector_elements"] == 0


def test_a_concatenation_moves_nothing_twice():
    b = Builder()
    x = b.input("x", (100, 64), P.S8)
    joined = b.concat([dense(b, x, 32, type=P.S8), dense(b, x, 96, type=P.S8)][::-1], 1)
    b.output("y", dense(b, joined, 32))
    found = counts(b)
    assert (found["sram_bytes"], found["vector_elements"]) == (2 * joined.size, 0)


def test_softmax_reads_and_writes_memory_once():
    b = Builder()
    x = b.input("x", (300, 500), P.F32)
    b.output("y", layers.softmax(b, x, [1]))
    found = counts(b)
    assert (found["dram_bytes"], found["sram_bytes"]) == (2 * 4 * x.size, 0)


def test_a_result_takes_its_source_s_place_when_sram_is_short():
    b, values = Builder(), np.random.default_rng(0).standard_normal((100, 150), np.float32)
    x = b.map(VectorOp.ABS, b.input("x", values.shape, P.F32))
    x = b.map(VectorOp.SUB, x, b.reduce(Combine.MAX, x, [0, 1]))
    b.output("y", b.reduce(Combine.MIN, x.slice(0, 0, 50), [0]))
    chip = load_chip("tiny", ["sram.size=128KiB"])
    image = build([b.graph], chip)
    outcome = run_image(image, chip, {"x": values})
    assert outcome.counters["dram_bytes"] == values.nbytes + 150 * 4
    expected = (np.abs(values) - np.abs(values).max())[:50].min(0, keepdims=True)
    np.testing.assert_array_equal(outcome.outputs["y"], expected)


@pytest.mark.parametrize(
    ("options", "trips"), [({}, 0), ({"ccus": 2}, 2), ({"place": {"*": "dram"}}, 2)]
)
def test_a_tensor_that_misses_the_sram_stays_in_a_large_l1(options, trips):
    b, values = Builder(), np.random.default_rng(0).standard_normal((100, 150), np.float32)
    x = b.map(VectorOp.ABS, b.input("x", values.shape, P.F32))
    b.output("y", b.map(VectorOp.ADD, x.slice(0, 0, 50), x.slice(0, 50, 50)))
    chip = load_chip("tiny", ["sram.size=16KiB", "l1.size=256KiB"])
    image = build([b.graph], chip, BackendOptions(**options))
    outcome = run_image(image, chip, {"x": values})
    assert outcome.profile["dram_bytes"].sum() == (1.5 + trips) * values.nbytes
    assert outcome.cycles == run_image(image, chip, timing_only=True).cycles
    np.testing.assert_array_equal(outcome.outputs["y"], abs(values[:50]) + abs(values[50:]))


def test_tensors_leave_l1_to_a_kernel_that_needs_it():
    b, values = Builder(), np.random.default_rng(0).standard_normal((2, 20_000), np.float32)
    x = b.map(VectorOp.ABS, b.input("x", values.shape, P.F32))
    b.output("y", b.map(VectorOp.REVERSE, x))  # whose tiles are whole rows
    chip = load_chip("tiny", ["sram.size=32KiB", "l1.size=256KiB"])
    outcome = run_image(build([b.graph], chip), chip, {"x": values})
    np.testing.assert_array_equal(outcome.outputs["y"], abs(values)[:, ::-1])


@pytest.mark.parametrize("count", [0, 1, 2, 39, 40])
def test_rows_of_dram_are_gathered_two_at_a_time(count):
    b, rng = Builder(), np.random.default_rng(0)
    inputs = {
        "table": rng.random((64, 4), np.float32),
        "rows": rng.integers(64, size=40, dtype="i4"),
    }
    table, rows = b.input("table", (64, 4), P.F32), b.input("rows", (40,), P.S32)
    near, taken = b.copy(rows, b.empty((40,), P.S32)), b.copy(0.0, b.empty((40, 4), P.F32))
    b.move_rows(table, taken, near, b.control("count", 40))
    b.output("y", taken)
    chip = load_chip("tiny", {"dram.latency_ns": 2000})
    image = build([b.graph], chip)
    none, outcome = (run_image(image, chip, inputs, [n]) for n in (0, count))
    expected = inputs["table"][inputs["rows"]] * (np.arange(40) < count)[:, None]
    np.testing.assert_array_equal(outcome.outputs["y"], expected)
    assert round((outcome.cycles - none.cycles) / 2060) == (count + 1) // 2


def test_a_run_that_jumps_to_other_banks_may_wait_for_their_refresh():
    """A bank of HBM3 is blocked for 346 of each 6,240 cycles, and a wait takes half of that."""
    dma = DmaTime(load_chip("server", {"dram.device": "hbm3"}))
    apart, together = (dma.dram_cycles(11 << 19, 1 << 19, pitch) for pitch in (7 << 20, None))
    assert apart - together == pytest.approx(10 * 346 / 6240 * 173 * 0.625)


def test_promotion_and_staging_each_cut_dram_traffic():
    b = Builder()
    b.output("y", dense(b, b.input("x", (512, 512), P.S8), 512, type=P.S8))
    chip = load_chip("edge", ["l1.size=24KiB", "array.accumulator_rows=64"])
    off = {"promote": False, "promote_partly": False, "stage": False}
    plain = counts(b, chip, **off)["dram_bytes"]
    assert counts(b, chip, **off | {"stage": True})["dram_bytes"] < plain / 2
    chip = load_chip(chip, ["l1.size=80KiB"])
    plain = counts(b, chip, **off)["dram_bytes"]
    assert counts(b, chip, **off | {"promote_partly": True})["dram_bytes"] <= plain


def test_placement():
    b = Builder()
    b.output("y", dense(b, dense(b, b.input("x", (8, 64), P.S8), 64, "one", type=P.S8), 32, "two"))
    traffic = counts(b)["sram_bytes"]
    assert counts(b, place={"one": "dram"})["sram_bytes"] == traffic - 2 * 8 * 64 == 0
    assert counts(b, place={"tw?": "SRAM"})["sram_bytes"] == traffic + 64 * 32
    with pytest.raises(InputError, match="raise sram"):
        counts(b, load_chip("edge", ["sram.size=1KiB"]), place={"*": "sram"})


def test_the_next_layer_s_weights_load_during_this_one():
    b, trace = Builder(), []
    hidden = dense(b, b.input("x", (200, 256), P.S8), 256, "one", type=P.S8)
    b.output("y", dense(b, hidden, 64, "two"))
    counts(b, trace=trace)
    first_load = min(a.start_ps for a in trace if (a.track, a.name) == ("ping.load", "1"))
    assert first_load < max(a.start_ps for a in trace if (a.track, a.name) == ("ping.matrix", "0"))


def test_a_kernel_that_cannot_fit_says_what_it_needs():
    b = Builder()
    b.output("y", dense(b, b.input("x", (4, 64), P.S8), 64))
    with pytest.raises(InputError, match=r"dense needs 1,184 bytes of L1.*raise l1.size"):
        counts(b, load_chip("edge", ["l1.size=1KiB"]))
    assert counts(b, load_chip("edge", ["l1.size=1184"]))["macs"] == 4 * 64 * 64


def test_sub_models_share_stacked_weights_whatever_their_registers():
    stacked, graphs = Builder().weights("stacked", (3, 64, 64), P.S8, None), []
    for name in ("one", "two"):
        b = Builder(name)
        x = b.input("x", (4, 64), P.S8)
        carried = b.copy(x, b.empty(x.shape, P.S8))
        with b.repeat(3 if name == "one" else b.quotient(6, 2)) as layer:
            b.copy(layers.matmul(b, carried, stacked.select(0, layer)), carried)
        b.output("y", carried)
        graphs.append(b.graph)
    assert [constant.size_bytes for constant in build(graphs, EDGE).constants] == [stacked.size]


def test_a_swish_written_as_two_operators_takes_one_pass():
    b, values = Builder(), np.linspace(-9, 9, 500, dtype=np.float32)
    x = b.input("x", values.shape, P.F32)
    b.output("y", b.map(VectorOp.MUL, x, b.map(VectorOp.SIGMOID, x)))
    outcome = run_image(build([b.graph], EDGE), EDGE, {"x": values})
    assert outcome.counters["vector_elements"] == 500
    np.testing.assert_allclose(outcome.outputs["y"], values / (1 + np.exp(-values)), rtol=1e-6)


@pytest.mark.parametrize("staged_bytes", [30_000, 50_000, 70_000])
def test_staged_inputs_share_the_spare_sram(staged_bytes):
    """Three inputs of 20,000 bytes each ask to be staged; only as many as fit may be."""
    b, values = Builder(), np.random.default_rng(0).integers(-9, 9, (3, 20_000), np.int8)
    inputs = [Argument(b.constant(row), (0,), buffering=Buffering.STAGED) for row in values]
    result = Argument(b.empty((20_000,), P.S8), (0,), Role.OUT)

    def multiply_add(tile):
        operands = map(tile.operand, (result, *inputs))
        yield Vector(tile.layer, Arithmetic(VectorOp.MUL_ADD), tile.sizes, 0, 0, *operands)

    calls = [Call(Engine.VECTOR, multiply_add, lambda sizes: sizes[0] / 8)]
    kernel = Kernel(axes=[Axis(20_000, 1000)], arguments=[*inputs, result], calls=calls)
    b.append(Declared(layer=b.layer, kernel=kernel))
    b.output("y", result.view)
    chip = load_chip("tiny", {"sram.size": 2 * (staged_bytes + 4096)})
    image = build([b.graph], chip, BackendOptions(place={"*": "dram"}))
    outcome = run_image(image, chip, {})
    assert outcome.counters["sram_bytes"] == 2 * 20_000 * (staged_bytes // 20_000)
    np.testing.assert_array_equal(outcome.outputs["y"], values[0] * values[1] + values[2])
