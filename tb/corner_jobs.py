"""Jobs whose values chance would seldom draw. Each column or element is a case."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.random import Generator

from penhold.spec.chip.array import MacArray
from penhold.spec.formats import Array, PrimitiveType, Rounding, integer_range
from penhold.spec.matrix import RESULT_TYPES, MatrixJob
from tb.random_jobs import Pair, floats, patterns, pick, plain_job

_P = PrimitiveType
_BF16 = _P.BF16.dtype
_FIELDS = 256  # of an exponent
_FRACTIONS = ("none", "full", "any")
_DISTANCES = (0, 1, 2, 3, 23, 24, 25, 26, 26, 26, 27, 27, 27, 28, 28, 29)  # about F35's last place
_EXTREMES = np.array([0, 0, 0, 1, 0x40, 0x7F, 0x80, 0xFF, 0x3F80, 0x7F00, 0x7F7F], np.uint16)


def exponent_grids(random: Generator, array: MacArray) -> Iterator[MatrixJob]:
    """Every exponent against every other, wherever two floats meet."""
    ones = np.ones(_FIELDS)
    for down, across in product(_FRACTIONS, repeat=2):
        x = _every_exponent(random, _P.BF16, down)
        y, wide = (_every_exponent(random, kind, across) for kind in (_P.BF16, _P.F32))
        for result_type in sorted(RESULT_TYPES):
            job = _sums(random, {0: (x, ones)})
            yield replace(job, scale=wide, result_type=result_type)
        yield replace(_sums(random, {0: (x, ones)}), bias=wide)
        yield _sums(random, {int(random.integers(array.rows)): (x, y)})
        for tiles in 1, 1, 2:
            one, other = random.permutation(max(2, tiles * array.rows))[:2].tolist()
            p, q = (
                ones * 2.0 ** pick(random, 0, int(random.integers(-126, 128))) for _ in range(2)
            )
            yield _sums(random, {one: (x, p), other: (q, y)})
        # A row of the identity shows each scaled weight alone. Any infinity would hide the rest.
        yield _job(
            random,
            np.eye(_FIELDS - 1),
            np.repeat(x[:-1, None], _FIELDS, 1),
            block_scales=np.where(_product_is_finite(x[:-1], wide), wide, np.float32(1)),
            block_size=1,
        )


def hard_sums(random: Generator, array: MacArray, m: int, n: int) -> MatrixJob:
    """A few terms that lie about a last place apart. At the end the greatest is taken away again,
    which leaves every rounding in view."""
    count = int(random.integers(2, 5))
    exponents = [random.choice([0, 0, -70, -100, 127, int(random.integers(-126, 128))], n)]
    for _ in range(count):
        usual, any_other = random.choice(_DISTANCES, n), random.integers(0, 40, n)
        distance = np.where(random.random(n) < 0.7, usual, any_other)
        exponents.append(pick(random, exponents[-1], *exponents) - distance)
    greatest, *others, least = (
        floats(random, each, 0, pick(random, 0, 0, 7)) for each in exponents
    )
    factors = random.choice([1, 1, 1, -1, -1, 2, 0.5, 0], (len(others), m))
    terms = [(np.ones(m), greatest), *zip(factors, others, strict=True)]
    tiles = np.arange(count) // pick(random, 1, 1, 2, count)
    lanes = random.permutation(tiles) * max(array.rows, count) + np.arange(count)
    places = dict(zip(lanes.tolist(), terms, strict=True))
    last = int(lanes.max()) + array.rows
    return pick(
        random,
        _sums(random, places | {last: (np.ones(m), -greatest)}),
        replace(_sums(random, places), bias=-greatest),
        replace(_sums(random, places), bias=least),
    )


def extreme_operands(random: Generator, array: MacArray, m: int, n: int) -> MatrixJob:
    """Zeros of both signs, subnormals and the largest values, in any lane."""

    def operands(*shape: int) -> Array:
        usual = floats(random, random.uniform(-60, 20, shape), 0, 7).astype(_BF16).view(np.uint16)
        codes = np.where(random.random(shape) < 0.6, random.choice(_EXTREMES, shape), usual)
        codes *= random.random(shape) < pick(random, 1, 0.3, 2 / array.rows)
        return (codes ^ random.integers(0, 2, shape, np.uint16) << 15).view(_BF16)

    return _job(random, operands(m, array.rows), operands(array.rows, n))


def hard_totals(random: Generator, m: int, n: int, pair: Pair) -> MatrixJob:
    """Integer results at and beside each power of two, once the zero point is added."""
    sums = patterns(random, (n,), 32).view(np.int32) >> random.choice([0, 0, 8, 16, 24], n)
    sums += sums == 0
    powers = random.choice([7, 8, 31, 32, 47, 48, 48, *random.integers(0, 52, 7)], n)
    totals = random.choice([1, -1], n) * 2.0**powers
    short = random.choice([0, 1], n) * 2.0 ** (np.minimum(powers, 32) - random.integers(1, 12, n))
    scale = ((totals - np.sign(totals) * short) / sums).astype(np.float32)
    rest = np.rint(totals - sums * scale.astype(np.float64)) + random.integers(-2, 3, n)
    job = plain_job(random, (m, 1, n), pair)
    job.activations[:, 0], job.weights[:] = np.arange(m) % 2, random.integers(0, 2, n)
    return replace(
        job,
        bias=sums.astype(np.int32),
        scale=scale,
        zero_point=rest.clip(*integer_range(_P.S32)).astype(np.int32),
        result_type=pick(random, _P.S8, _P.U8, _P.S32, _P.S32),
        rounding=pick(random, *Rounding),
        saturate=bool(random.integers(2)),
    )


def extreme_integers(random: Generator, n: int, pair: Pair) -> MatrixJob:
    """Sums at each power of two, S32's least among them, by scales of any size and pattern."""
    sums = random.choice([1, -1], n) * (1 << random.integers(0, 32, n))
    sums += random.choice([0, 0, 0, 1, -1], n)
    any_size = random.integers(-149, 128, n)
    in_range = random.uniform(-2, 34, n) - np.log2(abs(sums) + 1)
    job = plain_job(random, (1, 1, n), pair)
    job.activations[:] = 0
    return replace(
        job,
        bias=sums.astype(np.int32),
        scale=floats(random, pick(random, any_size, in_range), 0.05),
        result_type=pick(random, _P.F32, _P.S32, *sorted(RESULT_TYPES)),
        rounding=pick(random, *Rounding),
        saturate=bool(random.integers(2)),
    )


def hard_roundings(random: Generator, n: int, pair: Pair = (_P.S8, _P.S8)) -> MatrixJob:
    """Full-length products whose dropped bits are within one bit of nothing, or of a half.

    Each sum is the wanted tail over the scale's significand, modulo the unit of the last place.
    """
    result_type = pick(random, _P.S32, _P.F32)
    biases, scales = [], []
    for _ in range(n):
        dropped = int(random.integers(30, 32) if result_type.is_float else random.integers(1, 32))
        significand, unit = int(random.integers(2**23, 2**24)) | 1, 1 << dropped
        nudge = pick(random, 1, -1) << int(random.integers(dropped))
        tail = pick(random, 0, unit // 2) + pick(random, 0, nudge, nudge, nudge)
        high = int(random.integers(2**30, 2**31)) >> dropped << dropped
        biases.append(pick(random, 1, -1) * (high + tail * pow(significand, -1, unit) % unit))
        scales.append(significand / unit)
    job = plain_job(random, (1, 1, n), pair)
    job.activations[:] = 0
    job.bias, job.scale = np.array(biases, np.int32), np.array(scales, np.float32)
    return replace(job, result_type=result_type, rounding=pick(random, *Rounding))


def _every_exponent(random: Generator, kind: PrimitiveType, fractions: str) -> Array:
    bits = kind.bits - 9
    fraction = {"none": 0, "full": 2**bits - 1, "any": patterns(random, (_FIELDS,), bits)}
    heads = random.integers(0, 2, _FIELDS) << 8 | np.arange(_FIELDS)
    codes: Array = (heads << bits | fraction[fractions]).astype(f"u{kind.bits // 8}")
    return codes.view(kind.dtype)


def _product_is_finite(weights: Array, scales: Array) -> Array:
    with np.errstate(all="ignore"):
        products = np.outer(weights.astype(np.float32), scales).astype(_BF16)
    return np.isfinite(products)


def _sums(random: Generator, terms: dict[int, tuple[Array, Array]]) -> MatrixJob:
    """`terms` has the activations and the weights of the places along K that are not zero."""
    (m, n), k = map(len, next(iter(terms.values()))), max(terms) + 1
    activations, weights = np.zeros((m, k), _BF16), np.zeros((k, n), _BF16)
    for place, term in terms.items():
        activations[:, place], weights[place] = term
    return _job(random, activations, weights)


def _job(random: Generator, activations: Array, weights: Array, **fields: Any) -> MatrixJob:
    return MatrixJob(
        activations=activations.astype(_BF16),
        weights=weights.astype(_BF16),
        activation_type=_P.BF16,
        weight_type=_P.BF16,
        result_type=_P.F32,
        rounding=pick(random, *Rounding),
        saturate=bool(random.integers(2)),
        **fields,
    )
