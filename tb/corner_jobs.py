"""Jobs whose values chance would seldom draw. Each column or element is a case."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.random import Generator

from penhold.spec.casts import widen
from penhold.spec.chip.array import MacArray
from penhold.spec.formats import FLOAT_LAYOUTS, Array, PrimitiveType, Rounding, integer_range
from penhold.spec.matrix import (
    INTEGER_OPERANDS,
    OPERAND_PAIRS,
    RESULT_TYPES,
    SCALE_TYPES,
    MatrixJob,
)
from tb.random_jobs import Pair, floats, patterns, pick, plain_job

_P = PrimitiveType
_BF16 = _P.BF16.dtype
_FIELDS = 256  # of an exponent
_SOME_FIELDS = np.linspace(0, _FIELDS - 1, 16).astype(int)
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
            for rounding, saturate in product(Rounding, (False, True)):
                few = _sums(random, {0: (x[_SOME_FIELDS], ones)})
                modes: dict[str, Any] = {"rounding": rounding, "saturate": saturate}
                yield replace(few, scale=wide, result_type=result_type, **modes)
        for name, factor in ("bias", 1), ("bias", 2.0**-26), ("scale", 2.0**-26):
            channels: dict[str, Any] = {name: wide}
            yield replace(_sums(random, {0: (x, ones * factor)}), **channels)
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


def window_edges(random: Generator, array: MacArray) -> Iterator[MatrixJob]:
    """Each code's exponent shows only in where products are cut. So two of its products cancel,
    and a third lies across the window's edge."""
    gaps = np.arange(-10, 3) + array.alignment_window
    others = np.stack([np.ones(len(gaps)), -np.ones(len(gaps)), 255 / 128 * 2.0**-gaps])
    others *= 2.0**40  # so that a subnormal's products are none
    k = max(array.rows, 3)
    for pair in sorted(pair for pair in OPERAND_PAIRS if _P.BF16 in pair):
        for side, kind in enumerate(pair):
            if pair[1 - side] is not _P.BF16:
                continue
            codes = np.arange(2 ** min(kind.bits, 8), dtype=f"u{kind.dtype.itemsize}")
            places = random.permutation(k)[:3]
            own, other = np.zeros((k, len(codes)), codes.dtype), np.zeros((k, len(gaps)), _BF16)
            own[places], other[places] = codes, others
            operands = (own.view(kind.dtype), other)[:: 1 - 2 * side]
            job = _job(random, other.T, other)
            job.activations, job.weights = operands[0].T, operands[1]
            yield replace(job, activation_type=pair[0], weight_type=pair[1])


def specials_in_every_cell(random: Generator, array: MacArray) -> Iterator[MatrixJob]:
    """Each multiplier meets each pair of zeros, extremes, infinities and NaNs, and each other
    multiplier with the opposite of its own product."""
    magnitudes = np.array([0, 1, 0x80, 0x3F80, 0x7F7F, 0x7F80, 0x7FC0], np.uint16)
    values = np.concatenate([magnitudes, magnitudes | 0x8000]).view(_BF16)
    for lane in range(array.rows):
        yield _sums(random, {lane: (values, values.repeat(array.cols))})
    lanes = np.eye(array.rows)
    one, other = np.nonzero(1 - lanes)
    for first, second in ((np.inf, -np.inf), (2.0**30, -(2.0**30))) if len(one) else ():
        pairs = np.where(lanes[one], first, np.where(lanes[other], second, 2.0**9))
        yield _job(random, pairs, np.ones((array.rows, array.cols)))
    # One bit of a channel's fraction tells a subnormal from zero, or a NaN from infinity.
    heads = np.array([0, 0xFF, 0x100, 0x1FF], np.uint32)[:, None] << 23
    codes = (heads | 1 << np.arange(23, dtype=np.uint32)).ravel().view(np.float32)
    job = _sums(random, {0: (values, np.ones(len(codes)))})
    yield from (replace(job, bias=codes), replace(job, scale=codes))


def hard_sums(random: Generator, array: MacArray, m: int, n: int) -> MatrixJob:
    """A few terms that lie about a last place apart. At the end the greatest is taken away again,
    which leaves every rounding in view. It may come in equal shares, to reach past the window."""
    count, shift = int(random.integers(2, 5)), pick(random, 0, -40, -40, 40)
    edges = np.array([0, -100, -125, -126, -126, -127, 127, 128]) - shift
    exponents = [random.choice([*edges, int(random.integers(-126, 128))], n)]
    for _ in range(count):
        usual, any_other = random.choice(_DISTANCES, n), random.integers(0, 40, n)
        distance = np.where(random.random(n) < 0.7, usual, any_other)
        exponents.append(pick(random, exponents[-1], *exponents) - distance)
    greatest, *others, least = (floats(random, e, 0, pick(random, 0, 0, 7)) for e in exponents)
    unit = np.full(m, 2.0**shift)
    factors = unit * random.choice([1, 1, 1, -1, -1, 2, 0.5, 0], (len(others), m))
    shares = pick(random, 1, 1, 2 ** max(array.rows.bit_length() - 3, 0))
    width = max(array.rows, count + shares)
    first, *starts = random.permutation(np.arange(count) // pick(random, 1, 1, 2, count)) * width
    places = {int(first) + count + lane: (unit / shares, greatest) for lane in range(shares)}
    for lane, (start, term) in enumerate(
        zip(starts, zip(factors, others, strict=True), strict=True)
    ):
        places[int(start) + lane] = term
    with np.errstate(over="ignore"):
        bias = pick(random, None, -greatest, least)
        bias = None if bias is None else bias * np.float32(2.0**shift)
    if bias is None:
        places[max(places) + array.rows] = unit, -greatest
    return replace(_sums(random, places), bias=bias)


def full_trees(random: Generator, array: MacArray, n: int) -> MatrixJob:
    """Great products of one sign fill the adder tree, and a small one ends the sum in a lone bit.
    The bias takes the great ones away again."""
    great = random.choice([1, -1], n) * random.choice([1, 1.5, 1.5, 1.75, 255 / 128], n)
    factor = pick(random, 1, 1.5, 1.5, 255 / 128)
    weights = np.tile(great, (array.rows, 1))
    small = random.choice([1, -1], n) * 2.0 ** -random.integers(array.alignment_window + 2, size=n)
    weights[random.integers(array.rows, size=n), np.arange(n)] = small
    bias = (-factor * great * (array.rows - 1)).astype(np.float32)
    return _job(random, np.full((1, array.rows), factor), weights, bias=bias)


def extreme_operands(random: Generator, array: MacArray, m: int, n: int) -> MatrixJob:
    """Zeros of both signs, subnormals and the largest values, in any lane."""

    def operands(*shape: int) -> Array:
        usual = floats(random, random.uniform(-60, 20, shape), 0, 7).astype(_BF16).view(np.uint16)
        codes = np.where(random.random(shape) < 0.6, random.choice(_EXTREMES, shape), usual)
        codes *= random.random(shape) < pick(random, 1, 0.3, 2 / array.rows)
        return (codes ^ random.integers(0, 2, shape, np.uint16) << 15).view(_BF16)

    return _job(random, operands(m, array.rows), operands(array.rows, n))


def hard_weights(random: Generator, array: MacArray, n: int, special: bool) -> MatrixJob:
    """Each result is one scaled weight: about half way between two BF16s, or else of special codes.

    Those are all in one row of the tile, as no other row could show beside a NaN.
    """
    kind = pick(random, *sorted(w for a, w in OPERAND_PAIRS if a is _P.BF16))
    scale_type = pick(random, _P.F32, _P.F32, *sorted(SCALE_TYPES))
    k = int(random.integers(array.beat_rows)) + 1 if special else array.rows
    weights, zeros = (_any_codes(random, kind, (k, n)) for _ in range(2))
    zero_points = pick(random, zeros, None) if kind in INTEGER_OPERANDS else None
    if special:
        scales = _any_codes(random, scale_type, (k, n))
        weights[:-1], scales[:-1] = 0, 1
    else:
        weights[~np.isfinite(widen(weights))] = 1
        values = widen(weights).astype(float) - (0 if zero_points is None else widen(zeros))
        values[values == 0] = 1
        ties = random.integers(128, 256, (k, n)) + 0.5
        least = random.integers(0, 128, (k, n)) + 0.5
        wanted = pick(random, ties / 128, ties / 128, ties * 2.0**-133, least * 2.0**-133)
        most = 2.0**15 if scale_type is _P.F16 else 2.0**120
        scales = abs(wanted / values).clip(None, most).astype(scale_type.dtype)
        scales[~np.isfinite(widen(scales))] = 1
    job = _job(random, np.eye(k)[-min(k, array.accumulator_rows) :], weights)
    blocks: dict[str, Any] = {"block_scales": scales, "block_zero_points": zero_points}
    return replace(job, weights=weights, weight_type=kind, block_size=1, **blocks)


def hard_clamps(random: Generator, n: int) -> MatrixJob:
    """Bounds that are a bit or a step apart, either way round, and values as near to them."""
    kind = pick(random, *sorted(RESULT_TYPES))
    steps: Array = np.array([0, 1, -1, *(1 << np.arange(kind.bits))])
    base, moves = int(patterns(random, (1,), kind.bits)[0]), random.choice(steps, n + 2)
    moves[:2] = 0, pick(random, 1, -1, moves[1])
    near: Array = np.where(random.random(n + 2) < 0.5, base ^ np.abs(moves), base + moves)
    values = near.astype(f"u{kind.dtype.itemsize}").view(kind.dtype)
    if kind.is_float:
        values = np.nan_to_num(widen(values), posinf=np.inf, neginf=-np.inf)
    low, high = random.permutation(values[:2]).tolist()
    job = plain_job(random, (1, 1, n), (_P.BF16, _P.BF16) if kind.is_float else (_P.S8, _P.S8))
    job.activations[:] = 0
    bias = values[2:].astype(np.float32 if kind.is_float else np.int32)
    return replace(job, bias=bias, scale=None, result_type=kind, low=low, high=high)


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


def integer_grids(random: Generator, pair: Pair) -> Iterator[MatrixJob]:
    """The longest and shortest sums against every exponent of the scale, in every mode."""
    sums = np.array([*integer_range(_P.S32), 1, -1], np.int32).repeat(_FIELDS)
    job = replace(plain_job(random, (1, 1, len(sums)), pair), bias=sums)
    job.activations[:] = 0
    for result_type, rounding in product(sorted(RESULT_TYPES), Rounding):
        for fractions in "none", pick(random, "full", "any"):
            scale = np.resize(_every_exponent(random, _P.F32, fractions), len(sums))
            modes: dict[str, Any] = {"rounding": rounding, "saturate": bool(random.integers(2))}
            yield replace(job, scale=scale, result_type=result_type, **modes)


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


def long_tails(random: Generator, n: int, pair: Pair) -> Iterator[MatrixJob]:
    """The same for the small scales of requantising, which drop more bits than a sum has. Few of
    those sums fit in S32, so many significands are tried."""
    significands = random.integers(2**23, 2**24, 1 << 19, np.uint64) | 1
    inverses = significands.copy()
    for _ in range(5):  # Newton's step doubles the bits that are right, modulo 2^64
        inverses *= 2 - significands * inverses
    job = plain_job(random, (1, 1, n), pair)
    job.activations[:] = 0
    for dropped in range(32, 47):
        tries = min(n << dropped - 30, len(inverses))
        nudges = random.choice([1, -1], tries) << random.integers(dropped, size=tries)
        tails = random.choice([0, 1, 1], tries) * 2 ** (dropped - 1) + nudges
        sums = tails.view(np.uint64) * inverses[:tries] % 2**dropped
        chosen = np.resize(np.flatnonzero(sums < 2**31), n)
        job.bias = (sums[chosen].astype(int) * random.choice([1, -1], n)).astype(np.int32)
        job.scale = (significands[chosen] / 2**dropped).astype(np.float32)
        yield from (replace(job, rounding=rounding) for rounding in Rounding)


def _any_codes(random: Generator, kind: PrimitiveType, shape: tuple[int, int]) -> Array:
    """A float's exponent is often the least or the greatest."""
    codes = patterns(random, shape, kind.bits)
    if layout := FLOAT_LAYOUTS.get(kind):
        field = 2 ** (kind.bits - 1) - 2**layout.fraction_bits
        fractions = patterns(random, shape, layout.fraction_bits)
        exponents = random.choice([0, field], shape) ^ codes & field * random.integers(0, 2, shape)
        codes = random.integers(0, 2, shape) << kind.bits - 1 | exponents | fractions
    return codes.astype(f"u{kind.dtype.itemsize}").view(kind.dtype)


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
