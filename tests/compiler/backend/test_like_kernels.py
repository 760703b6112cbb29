"""Kernels that look alike share their listing, and must keep whatever tells them apart."""

import numpy as np
import pytest

from penhold.compiler.backend import build
from penhold.compiler.builder import Builder
from penhold.compiler.graph import Declared
from penhold.compiler.kernel import Argument, Axis, Call, Kernel, Role
from penhold.errors import InputError
from penhold.spec.chip import load_chip
from penhold.spec.encoding import decode
from penhold.spec.formats import PrimitiveType as P
from penhold.spec.isa import IMMEDIATE, Copy, Engine, Operand, Vector
from penhold.spec.vector import Arithmetic, VectorOp
from tests.support.bare_ccu import run_image

CHIP = load_chip("tiny")
X = np.arange(1, 1 + 40 * 500, dtype=np.float32).reshape(40, 500)
TILE, TILES = 100, 50


def outputs(b, results, **inputs):
    for number, result in enumerate(results):
        b.output(f"y{number}", result)
    found = run_image(build([b.graph], CHIP), CHIP, inputs).outputs
    return [found[f"y{number}"] for number in range(len(results))]


@pytest.mark.parametrize(
    ("describe", "expected"),
    [
        (lambda b, x, n: b.map(VectorOp.MUL, x, n), lambda n: X * np.float32(n)),
        (
            lambda b, x, n: b.dense(x.pad(1, 1, 0, n)),
            lambda n: np.pad(X, [(0, 0), (1, 0)], constant_values=n),
        ),
    ],
    ids=["immediate", "fill"],
)
def test_each_keeps_its_own_numbers(describe, expected):
    b, numbers = Builder(), (0.0, 2.0, 3.0, 2.0)
    x = b.input("x", X.shape, P.F32)
    found = outputs(b, [describe(b, x, number) for number in numbers], x=X)
    for number, result in zip(numbers, found, strict=True):
        np.testing.assert_array_equal(result, expected(number))


def test_zeros_of_each_sign_are_told_apart():
    b = Builder()
    x = b.input("x", X.shape, P.F32)
    for number, zero in enumerate((0.0, -0.0)):
        b.output(f"padded{number}", x.pad(1, 1, 0, zero))
        b.output(f"filled{number}", filled(b, lambda _, zero=zero: zero))
    works = [each for _, each in decode(build([b.graph], CHIP).models[0].program)]
    assert {each.fill for each in works if isinstance(each, Copy)} == {0, -(1 << 31)}
    biases = [each.arithmetic.biases[0] for each in works if isinstance(each, Vector)]
    assert np.signbit(biases).sum() == TILES


def test_each_keeps_its_own_part_of_a_buffer():
    b = Builder()
    x = b.input("x", X.shape, P.F32)
    found = outputs(b, [b.map(VectorOp.ADD, x.slice(0, at, 20), 1.0) for at in (0, 20)], x=X)
    np.testing.assert_array_equal(np.concatenate(found), X + 1)


def filled(b, value_of, place=lambda operand: operand):
    """A kernel that writes one number in each tile."""
    result = Argument(b.empty((TILES * TILE,), P.F32), (0,), Role.OUT)

    def emit(tile):
        stages = Arithmetic(biases=(value_of(tile), 0.0, 0.0))
        yield Vector(tile.layer, stages, tile.sizes, 0, 0, place(tile.operand(result)), IMMEDIATE)

    kernel = Kernel(
        axes=[Axis(TILES * TILE, TILE)],
        arguments=[result],
        calls=[Call(Engine.VECTOR, emit, lambda sizes: sizes[0])],
        allowed=lambda sizes: sizes[0] == TILE,
        signature="filled",
    )
    b.append(Declared(layer=b.layer, kernel=kernel))
    return result.view


def test_calls_that_look_at_where_a_tile_is_run_for_each_tile_and_kernel():
    b = Builder()
    results = [filled(b, lambda tile, k=k: float(k * tile.starts[0])) for k in (1, 2)]
    starts = np.arange(TILES).repeat(TILE) * TILE
    np.testing.assert_array_equal(outputs(b, results), [starts, 2 * starts])


def test_other_calls_run_about_once_for_each_kernel():
    b, calls = Builder(), []
    results = [filled(b, lambda tile: calls.append(tile) or 7.0) for _ in range(10)]
    assert (np.array(outputs(b, results)) == 7).all()
    assert len(calls) <= 11


def test_a_stride_made_of_an_offset_is_refused():
    b = Builder()
    result = filled(b, lambda _: 0.0, lambda x: Operand(x.type, x.offset, (x.offset + 4,)))
    with pytest.raises(InputError, match="may add to an operand's offset"):
        outputs(b, [result])
