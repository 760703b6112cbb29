from dataclasses import replace

import numpy as np
import pytest

from penhold.errors import Fault, ProgramError
from penhold.spec.casts import cast
from penhold.spec.chip import load_chip
from penhold.spec.chip.array import MacArray
from penhold.spec.formats import PrimitiveType as P
from penhold.spec.matrix import OPERAND_PAIRS, matrix_cycles
from penhold_sim.card.matrix.model import ModelMatrixUnit
from penhold_sim.cosim.beats import codes, job_result
from tb import corner_jobs
from tb.env.items import split
from tb.env.job_sequences import job_operation
from tb.env.predictor import Reference
from tb.random_jobs import random_jobs
from tests.support.rtl import int8_job

EDGE = load_chip("edge").array
ARRAYS = [
    MacArray(rows=8, cols=8, weight_rows_per_cycle=2, accumulator_rows=16),
    MacArray(rows=1, cols=1, weight_rows_per_cycle=2, accumulator_rows=4),
    MacArray(rows=5, cols=13, weight_rows_per_cycle=3, accumulator_rows=9, alignment_window=16),
    MacArray(rows=70, cols=2, weight_rows_per_cycle=2, accumulator_rows=8),
]


def assert_agree(model, reference, job):
    array = model.array
    result, invalid, _ = model.compute(job)
    due = reference.predict(job_operation(array, job)).results
    if job.finish:
        lanes = np.array([split(beat.data, 32, array.cols) for beat in due])
        flags = job_result(job, np.array([split(beat.invalid, 1, array.cols) for beat in due]))
        np.testing.assert_array_equal(codes(result), job_result(job, lanes), str(job))
        np.testing.assert_array_equal(0 if invalid is None else invalid, flags)


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: f"{array.rows}x{array.cols}")
def test_the_model_equals_the_oracle(array):
    random = np.random.default_rng(array.rows)
    model, reference = ModelMatrixUnit(array), Reference(array)
    for pair in [*sorted(OPERAND_PAIRS)] * 3 + [(P.BF16, P.BF16)] * 120:
        for job in random_jobs(random, array, pair, most_rows=3, most_tiles=4):
            assert_agree(model, reference, job)


def test_the_model_equals_the_oracle_in_the_corners():
    array, random = ARRAYS[0], np.random.default_rng(0)
    model, reference = ModelMatrixUnit(array), Reference(array)
    for job in *corner_jobs.exponent_grids(random, array), *corner_jobs.window_edges(random, array):
        if job.block_scales is None and random.random() < 0.2:
            rows = [0, -1, random.integers(len(job.activations))]
            assert_agree(model, reference, replace(job, activations=job.activations[rows]))
    for number in range(30):
        assert_agree(model, reference, corner_jobs.hard_clamps(random, 32))
        assert_agree(model, reference, corner_jobs.hard_weights(random, array, 32, number % 2))
        assert_agree(model, reference, corner_jobs.hard_sums(random, array, 2, 64))
        assert_agree(model, reference, corner_jobs.extreme_operands(random, array, 4, 32))
        assert_agree(model, reference, corner_jobs.hard_totals(random, 2, 64, (P.S8, P.S8)))
        assert_agree(model, reference, corner_jobs.extreme_integers(random, 64, (P.S8, P.S8)))
        assert_agree(model, reference, corner_jobs.hard_roundings(random, 64))


def test_the_upper_bound_wins_where_float_bounds_cross():
    zeros = np.zeros((1, 3), P.BF16.dtype)
    types = {"activation_type": P.BF16, "weight_type": P.BF16, "result_type": P.F32}
    job = int8_job(activations=zeros[:, :1], weights=zeros, low=4, high=2, **types)
    job.bias = np.array([1, 3, 5], np.float32)
    assert ModelMatrixUnit(EDGE).compute(job).result.tolist() == [[2, 2, 2]]


def test_long_integer_sums_are_exact_and_wrap():
    k = 40_000
    ones = {
        "activations": np.full((1, k), 255, np.uint8),
        "weights": np.full((k, 1), 255, np.uint8),
    }
    job = int8_job(activation_type=P.U8, weight_type=P.U8, **ones)
    assert ModelMatrixUnit(EDGE).run(job)[0].item() == k * 255 * 255 - 2**32


def test_a_wide_sum_is_scaled_with_one_rounding():
    """The product is 2**-24 over a tie, which float64 alone would lose."""
    scale = 1 - 2.0**-24
    bias = 2**30 + 2**23 - 1
    job = int8_job(1, 1, 1, weights=np.zeros((1, 1), np.int8))
    job = replace(job, bias=np.array([bias], np.int32), scale=np.array([scale], np.float32))
    assert ModelMatrixUnit(EDGE).run(job)[0].item() == (bias * (2**24 - 1) + 2**23) >> 24


def test_float_values_do_not_depend_on_how_the_work_is_cut():
    random = np.random.default_rng(0)
    a, w = (cast(random.normal(size=shape), P.BF16) for shape in [(5, 100), (100, 70)])
    types = {"activation_type": P.BF16, "weight_type": P.BF16, "result_type": P.F32}
    unit = ModelMatrixUnit(EDGE)
    whole, _ = unit.run(int8_job(activations=a, weights=w, **types))
    unit.run(int8_job(activations=a[2:, :64], weights=w[:64, 9:], finish=False, **types))
    part, _ = unit.run(int8_job(activations=a[2:, 64:], weights=w[64:, 9:], start=False, **types))
    assert part.tobytes() == whole[2:, 9:].tobytes()
    np.testing.assert_allclose(whole, a.astype(float) @ w.astype(float), atol=1e-5)


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (int8_job(weight_type=P.BF16), "S8 activations by BF16"),
        (int8_job(result_type=P.F16), "F16 results"),
        (int8_job(k=0), "empty"),
        (int8_job(m=1025), "1,025 rows"),
        (int8_job(m=513, n=33, finish=False), "1,026 rows"),
        (int8_job(start=False), "does not hold"),
        (int8_job(low=2, high=1), "empty range"),
    ],
)
def test_illegal_jobs_are_refused(job, cause):
    with pytest.raises(ProgramError, match=cause) as caught:
        ModelMatrixUnit(EDGE).run(job)
    assert caught.value.fault is Fault.ILLEGAL_INSTRUCTION


@pytest.mark.parametrize("kind", [P.S8, P.FP8_143])
def test_a_nan_never_becomes_an_ordinary_number(kind):
    scale = np.ones(11, np.float32)
    scale[4] = np.nan
    with pytest.raises(ProgramError, match=r"'head'.*\(0, 4\)") as caught:
        ModelMatrixUnit(EDGE).run(int8_job(result_type=kind, scale=scale, layer="head"))
    assert caught.value.fault is Fault.NOT_FINITE


def test_cycles_take_integers_and_arrays():
    assert matrix_cycles(EDGE, 100, 64, 33) == 16 + 4 * 100 + 40
    assert matrix_cycles(EDGE, np.array([1, 16]), 64, 32).tolist() == [73, 88]
    quick_load = load_chip("edge", ["array.weight_rows_per_cycle=32"]).array
    assert matrix_cycles(quick_load, np.array([1, 5]), 96, 32).tolist() == [50, 56]


def test_a_pipeline_is_never_shorter_than_the_datapath():
    chips = (load_chip("edge", {"array.pipeline_depth": depth}) for depth in (12, 40, 43))
    assert [chip.array.pipeline_depth for chip in chips] == [40, 40, 43]


@pytest.mark.parametrize(
    ("dataflow", "folds", "each"), [("ws", 3 * 2, 130), ("os", 7 * 2, 66), ("is", 3 * 4, 99)]
)
def test_classic_dataflows_count_folds(dataflow, folds, each):
    settings = {"array.dataflow": dataflow, "array.rows": 12, "array.cols": 26}
    assert matrix_cycles(load_chip("edge", settings).array, 82, 30, 51) == folds * each
