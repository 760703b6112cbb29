"""Matrix products."""

from collections.abc import Callable
from functools import partial
from math import prod
from string import ascii_letters

import numpy as np

from penhold.compiler import layers
from penhold.compiler.builder import Builder
from penhold.compiler.constants import is_constant
from penhold.compiler.frontends.onnx.blocks import multiply_blocks
from penhold.compiler.frontends.onnx.integers import Contraction, fits, integer_sums, real_sums
from penhold.compiler.frontends.onnx.operator import NotOnCcu, Op, lowers
from penhold.compiler.frontends.onnx.quantised import quantise, stored
from penhold.compiler.frontends.onnx.tensors import BYTES, FLOATS, Blocked, Quantised
from penhold.compiler.view import View
from penhold.spec.formats import PrimitiveType
from penhold.spec.vector import Combine, VectorOp

_V = VectorOp


@lowers("MatMul", types=FLOATS)
def matmul(op: Op) -> View:
    x, y = op.view(0), op.view(1)
    xq, yq = op.tensor(0).quantised, op.tensor(1).quantised
    if xq and yq and fits(xq, yq, [max(y.rank - 2, 0)]):
        return quantised_sums(op.b, xq, yq)
    result = _multiply(op.b, _as_rows(x), _as_columns(y), op.tensor(1).blocked)
    return _without_added_axes(result, x, y)


@lowers("Gemm", types=FLOATS)
def gemm(op: Op) -> View:
    b, alpha, beta = op.b, op.attribute("alpha", 1.0), op.attribute("beta", 1.0)
    (x, xq), (y, yq) = _transposed(op, 0, "transA"), _transposed(op, 1, "transB")
    addend = op.optional(2) if beta else None
    if xq and yq and fits(xq, yq, [0]):
        plain = (alpha, beta) == (1, 1) and addend and addend.rank == 1
        bias, addend = (addend, None) if plain else (None, addend)
        result = _quantised(b, xq, yq, partial(real_sums, bias=bias))
    else:
        blocked = op.tensor(1).blocked
        blocked = blocked.arrange([1, 0]) if blocked and op.attribute("transB") else blocked
        result = _without_added_axes(_multiply(b, _as_rows(x), y, blocked), x, y)
    if addend:
        return b.map(_V.ADD, result, addend.broadcast(result.shape), scales=(alpha, beta, 1))
    return result if alpha == 1 else b.map(_V.MOVE, result, scale=alpha)


@lowers("MatMulInteger", types=BYTES)
def integer_matmul(op: Op) -> View:
    x, y = stored(op, 0, None, 2, -2), stored(op, 1, None, 3, -1)
    return _quantised(op.b, x, y, integer_sums)


@lowers("QLinearMatMul", types=BYTES)
def quantised_matmul(op: Op) -> View:
    x, y = stored(op, 0, 1, 2, -2), stored(op, 3, 4, 5, -1)
    return quantise(op, quantised_sums(op.b, x, y), 6, 7, -2)


@lowers("Einsum", types=FLOATS)
def einsum(op: Op) -> View:
    """Operands are joined from the left, each pair in one batched product."""
    b, views = op.b, [op.view(index) for index in range(len(op.inputs))]
    terms, wanted = _letters(op.attribute("equation"), views)
    x, has = _diagonal(views[0], terms[0])
    for index in range(1, len(views)):
        y, also = _diagonal(views[index], terms[index])
        later = wanted + "".join(terms[index + 1 :])
        x, has = _summed(b, x, has, later + also)
        y, also = _summed(b, y, also, later + has)
        x, has = _pair(b, x, has, y, also, later)
    x, has = _summed(b, x, has, wanted)
    return _lettered(x, has, wanted)


def quantised_sums(b: Builder, x: Quantised, y: Quantised) -> View:
    return _quantised(b, x, y, real_sums)


def _transposed(op: Op, index: int, flag: str) -> tuple[View, Quantised | None]:
    x, parts = op.view(index), op.tensor(index).quantised
    if x.rank < 2 or not op.attribute(flag):
        return x, parts
    order = [*range(x.rank - 2), -1, -2]
    return x.arrange(order), parts and parts.arrange(order)


def _multiply(b: Builder, x: View, y: View, blocked: Blocked | None) -> View:
    if not x.shape[-1]:
        outer = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        return b.copy(0.0, b.empty((*outer, x.shape[-2], y.shape[-1]), PrimitiveType.F32))
    if blocked and blocked.codes.rank == 2 and (along_sum := blocked.along(0)):
        return multiply_blocks(b, x, along_sum)
    if is_constant(x) and x.rank == y.rank == 2:  # weights on the left get a scale a row
        return layers.matmul(b, y.arrange([1, 0]), x.arrange([1, 0])).arrange([1, 0])
    return layers.matmul(b, x, y)


def _quantised(b: Builder, x: Quantised, y: Quantised, sums: Callable[..., View]) -> View:
    rows, columns = _as_rows(x.codes), Quantised(*map(_as_columns, y))
    depth = [columns.codes.rank - 2]
    if not fits(x, columns, depth):
        raise NotOnCcu("it takes one scale and zero point for the left operand")
    kind = Contraction(
        lambda weights, **stage: layers.matmul(b, rows, weights, **stage),
        depth,
        lambda parameter: parameter,
        (rows.shape[-1], 1),
    )
    return _without_added_axes(sums(b, x, columns, kind), x.codes, y.codes)


def _as_rows(x: View) -> View:
    return x.arrange([None, 0]) if x.rank == 1 else x


def _as_columns(y: View) -> View:
    return y.arrange([0, None]) if y.rank == 1 else y


def _without_added_axes(result: View, x: View, y: View) -> View:
    return result.arrange([*range(result.rank - 2), *[-2] * (x.rank > 1), *[-1] * (y.rank > 1)])


def _letters(equation: str, views: list[View]) -> tuple[list[str], str]:
    """Each operand's letters and the result's, with unused letters for an ellipsis."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    pairs = list(zip(terms, views, strict=True))
    hidden = [view.rank - len(term) + 3 if "..." in term else 0 for term, view in pairs]
    spare = "".join(letter for letter in ascii_letters if letter not in equation)[: max(hidden)]
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, hidden, strict=True)]
    return terms, wanted.replace("...", spare)


def _diagonal(x: View, letters: str) -> tuple[View, str]:
    once = "".join(dict.fromkeys(letters))
    axes = [[axis for axis, each in enumerate(letters) if each == letter] for letter in once]
    if len(letters) != x.rank or any(len({x.shape[a] for a in same}) > 1 for same in axes):
        raise ValueError(f"'{letters}' does not fit shape {x.shape}")
    if not x.size:
        raise NotOnCcu("it does not sum an empty axis")
    shape = tuple(x.shape[same[0]] for same in axes)
    strides = tuple(sum(x.strides[axis] for axis in same) for same in axes)
    return View(x.buffer, shape, strides, x.offset), once


def _summed(b: Builder, x: View, letters: str, kept: str) -> tuple[View, str]:
    left = "".join(letter for letter in letters if letter in kept)
    if left != letters:
        x = b.reduce(Combine.ADD, x, [i for i, letter in enumerate(letters) if letter not in kept])
    return _lettered(x, letters, left), left


def _pair(b: Builder, x: View, has: str, y: View, also: str, later: str) -> tuple[View, str]:
    shared = [letter for letter in has if letter in also]
    batch = "".join(letter for letter in shared if letter in later)
    depth = "".join(letter for letter in shared if letter not in later)
    rows, columns = ("".join(c for c in term if c not in shared) for term in (has, also))
    result = batch + rows + columns
    if not depth:
        return b.map(_V.MUL, _lettered(x, has, result), _lettered(y, also, result)), result
    extents = dict(zip(has, x.shape, strict=True))
    for letter, extent in zip(also, y.shape, strict=True):
        extents[letter] = max(extent, extents.get(letter, 1))

    def matrices(view: View, letters: str, first: str, second: str) -> View:
        order = batch + first + second
        spread = _lettered(view, letters, order).broadcast([extents[letter] for letter in order])
        sizes = [prod(extents[letter] for letter in part) for part in (*batch, first, second)]
        return b.reshape(spread, sizes)

    sums = layers.matmul(b, matrices(x, has, rows, depth), matrices(y, also, depth, columns))
    return b.reshape(sums, [extents[letter] for letter in result]), result


def _lettered(x: View, letters: str, wanted: str) -> View:
    return x.arrange([letters.index(letter) if letter in letters else None for letter in wanted])
