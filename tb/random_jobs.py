"""Random matrix jobs, for holding the model to the oracle and to the RTL."""

from dataclasses import replace
from math import inf, lcm
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator

from penhold.spec.blocks import dequantise
from penhold.spec.casts import widen
from penhold.spec.chip.array import MacArray
from penhold.spec.formats import FLOAT_LAYOUTS, Array, PrimitiveType, Rounding
from penhold.spec.matrix import INTEGER_OPERANDS, RESULT_TYPES, SCALE_TYPES, MatrixJob, is_one_fold
from tb.declaration import results_of

Pair = tuple[PrimitiveType, PrimitiveType]
Shape = tuple[int, int, int]  # M, K and N

_P = PrimitiveType
_Choice = TypeVar("_Choice")
_CORNERS = np.array([0.0, -0.0, inf, -inf, np.nan, 1e-40, -1e-45, 3.3e38, 1.0], np.float32)


def random_jobs(
    random: Generator, array: MacArray, pair: Pair, most_rows: int, most_tiles: int
) -> list[MatrixJob]:
    """One product, as one job or as several that carry the sums along K."""
    n = int(random.integers(1, min(3, array.accumulator_rows) * array.cols + 1))
    room = array.accumulator_rows // -(-n // array.cols)
    m = int(random.integers(1, min(most_rows, room) + 1))
    k = int(random.integers(1, most_tiles * array.rows + 1))
    whole = random_product(random, pair, (m, k, n))
    step = array.rows * int(random.integers(1, most_tiles + 1))
    if whole.block_scales is not None:
        step = lcm(step, whole.block_size)
    return cut_along_k(whole, step)


def as_declared(job: MatrixJob, array: MacArray) -> MatrixJob:
    """The nearest job that the array can do."""
    if job.scale_type not in (None, *array.formats("scales")):
        job = replace(job, block_scales=None, block_zero_points=None)
    results = sorted(results_of(array, job.activation_type.is_float))
    if job.result_type.name not in results:
        job = replace(job, result_type=PrimitiveType[results[job.result_type % len(results)]])
    if not array.output_stage:
        plain: dict[str, Any] = {"low": -inf, "high": inf, "saturate": True}
        job = replace(job, bias=None, scale=None, zero_point=None, rounding=Rounding.RTE, **plain)
    if not array.accumulators:
        k = job.shape[1] if is_one_fold(array, job.shape[1]) else array.rows
        job = replace(cut_along_k(job, k)[0], finish=True)
    return job


def cut_along_k(whole: MatrixJob, step: int) -> list[MatrixJob]:
    k, size = whole.shape[1], whole.block_size

    def blocks(values: Array | None, first: int) -> Array | None:
        return None if values is None else values[first // size : -(-(first + step) // size)]

    return [
        replace(
            whole,
            activations=whole.activations[:, first : first + step],
            weights=whole.weights[first : first + step],
            start=first == 0,
            finish=first + step >= k,
            block_scales=blocks(whole.block_scales, first),
            block_zero_points=blocks(whole.block_zero_points, first),
        )
        for first in range(0, k, step)
    ]


def random_product(random: Generator, pair: Pair, shape: Shape, blocks: float = 0.4) -> MatrixJob:
    """Operands of any size and spread, with channel values that mostly bring the sums in range.

    `blocks` is the chance that floats have block scales.
    """
    m, k, n = shape
    centre, spread = pick(random, 0, 0, 0, -66, 61), pick(random, 1, 4, 12, 130)
    corners = pick(random, 0, 0, 0.3 / k)
    activations = _operands(random, pair[0], (m, k), centre, spread, corners)
    weights = _operands(random, pair[1], (k, n), centre, spread, corners)
    block_size = pick(random, 1, 2, 3, 8, 32)
    scales = zero_points = None
    if pair[0].is_float and random.random() < blocks:
        grid = -(-k // block_size), n
        scales = _scales(random, grid, centre, spread, corners)
        if pair[1] in INTEGER_OPERANDS and random.random() < 0.6:
            zero_points = _operands(random, pair[1], grid, 0, 0, 0)

    result_type = pick(random, *sorted(RESULT_TYPES))
    with np.errstate(all="ignore"):
        scaled = weights if scales is None else dequantise(weights, scales, zero_points, block_size)
    typical = _typical_exponents(activations, scaled)
    if result_type.is_float:
        layout = FLOAT_LAYOUTS[result_type]
        target = random.uniform(-layout.bias - layout.fraction_bits, layout.bias + 2, n)
    else:
        target = random.uniform(-1, result_type.bits + pick(random, 0, 0, 20), n)
    if pair[0].is_float:
        bias = floats(random, typical + random.uniform(-30, 2, n), corners * k / 3)
    else:
        bias = patterns(random, (n,), 32).view(np.int32) >> pick(random, 0, 16, 24)
    channels = {
        "bias": bias,
        "scale": floats(random, target - typical, corners * k / 3),
        "zero_point": random.integers(-(2**31), 2**31, n, np.int32) >> 32 - result_type.bits,
    }
    drawn = np.sort(floats(random, random.choice(target, 2), 0)).tolist()
    low, high = pick(random, (-inf, inf), (-inf, inf), (-inf, inf), (0, inf), (0, 6), drawn)
    return MatrixJob(
        activations=activations,
        weights=weights,
        activation_type=pair[0],
        weight_type=pair[1],
        result_type=result_type,
        block_scales=scales,
        block_zero_points=zero_points,
        block_size=block_size,
        low=float(low),
        high=float(high),
        rounding=pick(random, *Rounding),
        saturate=bool(random.integers(2)),
        **{name: each for name, each in channels.items() if random.random() < 0.8},
    )


def plain_job(random: Generator, shape: Shape, pair: Pair = (_P.S8, _P.S8)) -> MatrixJob:
    """No special value, and a wrapping S32 result that keeps the low bits of each sum in view."""
    m, k, n = shape
    centre = pick(random, 0, -40, 40, -9, 9)
    activations = _operands(random, pair[0], (m, k), centre, 3, 0, zeros=0)
    weights = _operands(random, pair[1], (k, n), centre, 3, 0, zeros=0)
    job = MatrixJob(
        activations=activations,
        weights=weights,
        activation_type=pair[0],
        weight_type=pair[1],
        result_type=_P.S32,
        saturate=False,
    )
    if pair[0].is_float:
        exponent = 34 - np.median(_typical_exponents(activations, weights)).round()
        job.scale = np.full(n, 2 ** min(exponent, 127), np.float32)
    else:
        job.bias = random.integers(-(2**31), 2**31, n, np.int32)
    return job


def pick(random: Generator, *choices: _Choice) -> _Choice:
    return choices[random.integers(len(choices))]


def _typical_exponents(activations: Array, weights: Array) -> Array:
    """Of the first row's sums."""
    with np.errstate(all="ignore"):
        sums = widen(activations[0]).astype(np.float64) @ widen(weights).astype(np.float64)
        return np.log2(np.nan_to_num(np.abs(sums), nan=1).clip(2.0**-150, 2.0**128))


def _operands(
    random: Generator,
    kind: PrimitiveType,
    shape: tuple[int, int],
    centre: int,
    spread: int,
    corners: float,
    zeros: float | None = None,
) -> Array:
    if kind is _P.BF16:
        exponents = centre + random.uniform(-spread, spread, shape)
        values = floats(random, exponents, corners, 7).astype(kind.dtype)
    else:
        values = random.integers(0, 1 << kind.bits, shape, np.uint8).view(kind.dtype)
        values[~np.isfinite(widen(values)) & (random.random(shape) >= 30 * corners)] = 0
    if zeros := pick(random, 0, 0.5, 0.9) if zeros is None else zeros:
        chosen = random.random(shape) < zeros
        values[chosen] = random.choice([0.0, -0.0], chosen.sum())
    return values


def _scales(
    random: Generator, shape: tuple[int, int], centre: int, spread: int, corners: float
) -> Array:
    kind = pick(random, *sorted(SCALE_TYPES))
    exponents = centre * (kind is not _P.F16) + random.uniform(-spread, spread, shape)
    if kind is _P.E8M0:
        fields = np.where(random.random(shape) < corners, 255, (exponents + 127).clip(0, 254))
        return fields.astype(np.uint8).view(kind.dtype)
    with np.errstate(over="ignore"):
        within = exponents.clip(-26, 15.9) if kind is _P.F16 else exponents
        bits = {_P.BF16: 7, _P.F16: 10, _P.F32: 23}[kind]
        return floats(random, within, corners, bits).astype(kind.dtype)


def floats(random: Generator, exponents: Array, corners: float, bits: int = 23) -> Array:
    """With this many fraction bits."""
    shape = exponents.shape
    significands = 1 + patterns(random, shape, bits) / 2**bits
    significands *= 1 - 2 * random.integers(0, 2, shape)
    values = np.ldexp(significands, np.floor(exponents).clip(-149, 127).astype(int))
    if corners:
        values = np.where(random.random(shape) < corners, random.choice(_CORNERS, shape), values)
    return values.astype(np.float32)


def patterns(random: Generator, shape: tuple[int, ...], bits: int) -> Array:
    """Noise, nothing, a bit or two, or a run of ones: the last three make ties and long carries."""
    one, other = 1 << random.integers(0, bits + 1, (2, *shape))
    noise = random.integers(0, 1 << bits, shape)
    kinds = random.integers(0, 6, shape)
    patterns = np.where(kinds < 3, noise, (kinds > 3) * (one + np.where(kinds > 4, -other, other)))
    return (patterns % (1 << bits)).astype(np.uint32)
