"""Products that cross every feature with any size, and with the commands that come before.

Drawing a large job's values would take longer than running it, so its rows, columns and places
along K are drawn from those of a small one.
"""

from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
from numpy.random import Generator

from penhold.spec.casts import widen
from penhold.spec.chip.array import MacArray
from penhold.spec.formats import FLOAT_LAYOUTS, Array, PrimitiveType, Rounding
from penhold.spec.matrix import INTEGER_OPERANDS, RESULT_TYPES, SCALE_TYPES, MatrixJob
from tb.random_jobs import Pair, Shape, pick, random_product

_SMALL = 23, 41, 37
_LEAST_TILE_WORK = 16  # making a tile's weights costs about as much as so many rows
_CHANNELS = "bias", "scale", "zero_point"
_BLOCKS = "block_scales", "block_zero_points"


def any_shape(random: Generator, array: MacArray, work: float, is_held: bool) -> Shape:
    """About `work` rows pass through the array. One in four fills the accumulators."""
    room = array.accumulator_rows
    shares = random.dirichlet([1, 0.7, 0.7])
    m = int(min(work ** shares[0], random.uniform(0.5, 1) * room + 1, room))
    tiles = max(work / max(m, _LEAST_TILE_WORK), 1)
    n_tiles = round(tiles ** (shares[2] / shares[1:].sum()))
    if is_held:
        n_tiles = min(n_tiles, room // m)
    if random.random() < 0.25 and work >= room:
        m = room // n_tiles if is_held else room
        n_tiles = n_tiles if is_held else min(n_tiles, int(work // m))
    k_tiles = max(round(work / max(m, _LEAST_TILE_WORK) / n_tiles), 1)
    return m, _ragged(random, k_tiles, array.rows), _ragged(random, n_tiles, array.cols)


def crossed_product(
    random: Generator, array: MacArray, pair: Pair, shape: Shape, count: int
) -> list[MatrixJob]:
    """In `count` commands, of which one may have all of `shape`'s K."""
    m, k, n = shape
    if random.random() < 0.2:
        small = extreme_product(random, pair)
    else:
        small = random_product(random, pair, _SMALL, blocks=0.6)
    tiles = -(-k // array.rows)
    lengths = [k, *(_ragged(random, min(tiles, 2), array.rows) for _ in range(count - 1))]
    if small.scale is not None:
        small.scale = np.ldexp(small.scale, -(sum(lengths) // _SMALL[1]).bit_length() // 2)
    return in_parts(random, small, m, random.permutation(lengths).tolist(), n)


def in_parts(
    random: Generator, small: MatrixJob, m: int, lengths: list[int], n: int
) -> list[MatrixJob]:
    """The unfinished parts name any output, as the unit must ignore it."""
    rows, columns = random.integers(small.shape[0], size=m), random.integers(small.shape[2], size=n)
    parts = [_drawn(random, small, rows, k, columns) for k in lengths]
    for part in parts[1:]:
        part.start = False
    for part in parts[:-1]:
        part.finish, part.low, part.high = False, pick(random, -inf, 1), pick(random, inf, 2)
        part.result_type = pick(random, *sorted(RESULT_TYPES))
        part.rounding, part.saturate = pick(random, *Rounding), bool(random.integers(2))
    return parts


def extreme_product(random: Generator, pair: Pair) -> MatrixJob:
    """Each row and each column repeats one extreme value, so no product cancels another."""
    m, k, n = _SMALL
    job = random_product(random, pair, _SMALL, blocks=0.6)
    job.activations = random.choice(_extremes(pair[0]), (m, 1)).repeat(k, 1)
    job.weights = random.choice(_extremes(pair[1]), (1, n)).repeat(k, 0)
    for name, kind in zip(_BLOCKS, (job.scale_type, pair[1]), strict=True):
        if (values := getattr(job, name)) is not None and kind is not None:
            setattr(job, name, random.choice(_extremes(kind), (1, n)).repeat(len(values), 0))
    wide = PrimitiveType.F32 if pair[0].is_float else PrimitiveType.S32
    return replace(job, result_type=wide, bias=None, scale=None, low=-inf, high=inf)


def tied_product(
    random: Generator, pair: Pair, result_type: PrimitiveType, rounding: Rounding
) -> MatrixJob:
    """Small whole numbers, which lose one to three bits as they become results."""
    m, _, n = _SMALL
    layout = FLOAT_LAYOUTS.get(result_type)
    kept = layout.fraction_bits + 1 if layout else min(result_type.bits - 2, 24)
    dropped = random.integers(1, 4, n)
    bias = random.choice([1, -1], n) * random.integers(2 ** (kept - 1), 2**kept, n) << dropped
    bound = 0.875 * 2**kept
    return MatrixJob(
        activations=random.choice([0, 0, 1, 2, 3], (m, 8)).astype(pair[0].dtype),
        weights=random.choice([0, 0, 0, 1], (8, n)).astype(pair[1].dtype),
        activation_type=pair[0],
        weight_type=pair[1],
        result_type=result_type,
        bias=bias.astype(np.float32 if pair[0].is_float else np.int32),
        scale=np.ldexp(np.float32(1), -dropped),
        zero_point=random.integers(-8, 8, n, np.int32),
        low=pick(random, -inf, -bound, -bound),
        high=pick(random, inf, bound),
        rounding=rounding,
        saturate=bool(random.integers(2)),
    )


def soiling_job(random: Generator, array: MacArray, pair: Pair) -> MatrixJob:
    """Leaves NaNs, infinities or all ones in every register that holds an operand."""
    shape = min(4, array.accumulator_rows), 2 * array.rows, array.cols
    job = in_parts(random, extreme_product(random, pair), shape[0], [shape[1]], shape[2])[0]
    for name in ("activations", "weights", *_BLOCKS, *_CHANNELS):
        if (values := getattr(job, name)) is not None and random.random() < 0.7:
            is_integer = values.dtype.kind in "iu" or values.dtype.name.endswith("int4")
            dirt = -1 if is_integer else pick(random, np.nan, inf, -inf)
            values[...] = np.array(dirt).astype(values.dtype)
    return job


def extreme_blocks(random: Generator, array: MacArray) -> list[MatrixJob]:
    """Each cell's extreme codes meet its extreme zero points, with each type of scale."""
    jobs = []
    for kind in sorted(INTEGER_OPERANDS):
        values = _extremes(kind)
        weights, zero_points = (
            np.tile(each.ravel().repeat(array.cols), (array.rows, 1))
            for each in np.meshgrid(values, values)
        )
        for scale_type in sorted(SCALE_TYPES):
            scales = random.uniform(0.5, 4, weights.shape).astype(scale_type.dtype)
            blocks: dict[str, Any] = dict(zip(_BLOCKS, (scales, zero_points), strict=True))
            job = MatrixJob(
                activations=np.eye(array.rows).astype(PrimitiveType.BF16.dtype),
                weights=weights,
                activation_type=PrimitiveType.BF16,
                weight_type=kind,
                result_type=PrimitiveType.F32,
                **blocks,
            )
            jobs.append(job)
    return jobs


def _drawn(random: Generator, small: MatrixJob, rows: Array, k: int, columns: Array) -> MatrixJob:
    places = random.integers(small.shape[1], size=k)
    size = pick(random, 1, 2, 3, 5, 8, 16, 32, 32, 33, 64, 128)
    blocks = places[::size] // small.block_size
    fields: dict[str, Any] = {}
    for name in (*_CHANNELS, *_BLOCKS):
        if (values := getattr(small, name)) is not None:
            values = values.take(columns, -1)
            fields[name] = values[blocks] if name in _BLOCKS else values
    return replace(
        small,
        activations=small.activations.take(places, 1)[rows],
        weights=small.weights.take(columns, 1)[places],
        block_size=size,
        **fields,
    )


def _extremes(kind: PrimitiveType) -> Array:
    """An integer's ends, and a float's longest significands, of both signs."""
    if kind.bits > 8:
        longest = np.nextafter(np.array(2, kind.dtype), np.array(0, kind.dtype))
        return np.array([longest, -longest, 1, -1], kind.dtype)
    values = np.arange(2**kind.bits, dtype=np.uint8).view(kind.dtype)
    values = values[np.isfinite(widen(values))]
    values = values[np.argsort(widen(values))]
    return values[[126, 127, 128] if kind is PrimitiveType.E8M0 else [0, 1, -2, -1]]


def _ragged(random: Generator, tiles: int, size: int) -> int:
    """The last tile often has one live lane, or about half."""
    half = size // 2 + pick(random, 0, 0, 1, -1)
    return (
        tiles * size - pick(random, 0, 0, -1, half, *random.integers(size, size=2).tolist()) % size
    )
