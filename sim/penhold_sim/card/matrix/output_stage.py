"""The model's output stage: bias, scale, rounding, zero point and clamp."""

from functools import lru_cache
from math import inf
from typing import NamedTuple

import numpy as np

from penhold.spec.casts import ExactSum, cast, round_to_whole, widen
from penhold.spec.formats import Array, PrimitiveType, Rounding
from penhold.spec.matrix import WRAP_BITS, MatrixJob
from penhold_sim.card.matrix.f35 import add_f35

_P = PrimitiveType


class Finish(NamedTuple):
    """How a job's sums become its result."""

    result_type: PrimitiveType
    low: float
    high: float
    rounding: Rounding
    saturate: bool

    @classmethod
    def of(cls, job: MatrixJob) -> "Finish":
        return cls(job.result_type, job.low, job.high, job.rounding, job.saturate)


def output_stage(
    sums: Array,
    job: Finish,
    bias: Array | None = None,
    scale: Array | None = None,
    zero_point: Array | None = None,
) -> tuple[Array, Array | None]:
    """The result, and a mask of the NaNs and infinities that its type lacks, if there are any.

    `sums` is int32, or F35 held in float64, and may be overwritten.
    """
    kind = job.result_type
    with np.errstate(invalid="ignore", over="ignore"):
        values = _scaled(_biased(sums, bias), scale)
        finite = np.isfinite(values)
        special = None if finite.all() else ~finite
        if not kind.is_float:
            return _integer_result(values, job, zero_point), special
        if special is not None:
            values[np.isnan(values)] = np.nan  # the one NaN that the unit gives
        result = _clamp(cast(values, kind, job.rounding, job.saturate), job)
    return result, None if kind in (_P.F32, _P.BF16) else special


@lru_cache(maxsize=256)
def _bounds(
    kind: PrimitiveType, low: float, high: float, rounding: Rounding, saturate: bool
) -> Array:
    if kind.is_float:
        return cast(np.array([low, high], np.float64) + 0.0, kind, rounding, saturate)
    return cast(np.array([np.ceil(low), np.floor(high)], np.float64), kind, saturate=True)


def clamp_bounds(job: MatrixJob) -> Array:
    """`low` and `high` in the result type, as a command carries them. A zero bound is +0."""
    return _bounds(*Finish.of(job))


def _biased(sums: Array, bias: Array | None) -> Array:
    if bias is None:
        return sums
    if sums.dtype == np.int32:
        sums += bias
        return sums
    return add_f35(sums, bias.astype(np.float64))


def _scaled(sums: Array, scale: Array | None) -> Array:
    """The products as float64: exact, or rounded to odd where they need more than 53 bits."""
    values = sums.astype(np.float64, copy=False)
    if scale is None:
        return values
    factor = scale.astype(np.float64)
    if sums.dtype != np.int32 or -(1 << 29) <= sums.min() <= sums.max() <= 1 << 29:
        values *= factor
        return values
    low = (sums & 0xFFFF).astype(np.float64)
    products = values * factor
    exact = ExactSum.of((values - low) * factor, low * factor).to_odd()
    return np.where(np.isfinite(products) & (products != 0), exact, products)


def _integer_result(values: Array, job: Finish, zero_point: Array | None) -> Array:
    kind = job.result_type
    low, high = _bounds(*job).astype(np.float64)
    whole = round_to_whole(values, job.rounding)
    if not job.saturate:
        whole = np.where(np.abs(values) < 2.0**WRAP_BITS, whole, values * inf)
    if zero_point is not None:
        whole += zero_point.astype(np.float64)
    if not job.saturate:
        whole = cast(whole, kind).astype(np.float64)
    whole[np.isnan(whole)] = 0
    return np.minimum(np.maximum(whole, low, out=whole), high, out=whole).astype(kind.dtype)


def _clamp(result: Array, job: Finish) -> Array:
    """Clamp floats, with -0 below +0, and leave NaN alone. `high` wins if the bounds cross."""
    if job.low == -inf and job.high == inf:
        return result
    bounds = _bounds(*job)
    keys, (low, high) = _order(result), _order(bounds)
    number = ~np.isnan(widen(result))
    result[(keys < low) & number] = bounds[int(low > high)]
    result[(keys > high) & number] = bounds[1]
    return result


def _order(values: Array) -> Array:
    """Integers that sort as these floats do."""
    codes = values.view(f"i{values.itemsize}")
    return codes ^ (codes >> (8 * values.itemsize - 1) & np.iinfo(codes.dtype).max)
