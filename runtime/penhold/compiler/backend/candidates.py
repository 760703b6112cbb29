"""The tile sizes that the tiler weighs, as arrays with an element for each candidate."""

from collections.abc import Hashable, Sequence
from functools import lru_cache, reduce
from itertools import chain, islice, permutations
from math import prod
from operator import mul
from typing import Any

import numpy as np

from penhold.compiler.backend.geometry import choose, geometry_of
from penhold.compiler.kernel import Axis, Kernel
from penhold.errors import InputError
from penhold.spec.formats import Array

_MOST_ORDERS = 6
_MOST_CANDIDATES = 20_000


class Candidates:
    """`sizes[axis]` of every allowed way to cut a kernel, and its loop orders. `brief` is the same,
    but has one integer for an axis that is never cut, as do the figures that follow from it."""

    def __init__(self, kernel: Kernel) -> None:
        nests = cuttable_nests(kernel)
        self.sizes = _sizes(kernel, nests)
        self.brief: list[Any] = [axis.extent for axis in kernel.axes]
        self._trips: dict[int, Array] = {}
        self._filled: dict[int, Array] = {}
        for number in chain.from_iterable(nests):
            (extent, multiple, *_), size = kernel.axes[number], self.sizes[number]
            self.brief[number] = size
            trips = self._trips[number] = -(-extent // size)
            units = size if multiple == 1 else -(-size // multiple)
            self._filled[number] = -(-extent // multiple) / (trips * units)
        self._are_cut = {axis: trips > 1 for axis, trips in self._trips.items()}
        self._known: dict[Hashable, Any] = {}
        self.carried = [i for i, axis in enumerate(kernel.axes) if axis.carried]
        free = [nest for nest in nests if not set(nest) & set(self.carried)]
        self.orders = [
            [axis for nest in order for axis in nest]
            for order in islice(permutations(free), _MOST_ORDERS)
        ]

    def tiles(self, axes: Sequence[int]) -> Any:
        return self._product(self._trips, axes)

    def share(self, axes: Sequence[int]) -> Any:
        """The mean size of a tile over `axes`, as a share of a full one."""
        return self._product(self._filled, axes)

    def changes(self, axes: Sequence[int], order: Sequence[int]) -> Any:
        """How often the loops of `order` move to another tile of something that follows `axes`."""
        if (key := (tuple(axes), *order)) not in self._known:
            count: Any = 1
            moving: Any = False
            for axis in filter(self._trips.__contains__, reversed(order)):
                if axis in axes:
                    moving, count = moving | self._are_cut[axis], count * self._trips[axis]
                else:
                    count = choose(moving, count * self._trips[axis], count)
            self._known[key] = count
        return self._known[key]

    def _product(self, factors: dict[int, Array], axes: Sequence[int]) -> Any:
        if (key := (id(factors), *axes)) not in self._known:
            found = [factors[axis] for axis in axes if axis in factors]
            self._known[key] = reduce(mul, found) if found else 1
        return self._known[key]


def cuttable_nests(kernel: Kernel) -> list[list[int]]:
    """The axes that can be cut, in their nests."""
    whole: set[int | None] = {
        i for i, a in enumerate(kernel.axes) if a.whole or a.extent <= a.multiple
    }
    stored = (geometry_of(argument) for argument in kernel.arguments if argument.stored)
    for geometry in stored:  # tiles that are written must not overlap
        for dimension in geometry.dimensions:
            inner = sorted(dimension.steps, key=lambda step: step[1])[:-1]
            whole.update(geometry.follows[axis] for axis, _ in inner)
    grouped = {axis for nest in kernel.nests for axis in nest}
    every = [*kernel.nests, *([i] for i in range(len(kernel.axes)) if i not in grouped)]
    return [cut for nest in every if (cut := [axis for axis in nest if axis not in whole])]


def _sizes(kernel: Kernel, nests: list[list[int]]) -> list[Array]:
    growth = 1.2
    while True:
        tables = [_nest_sizes(tuple(kernel.axes[axis] for axis in nest), growth) for nest in nests]
        if prod(map(len, tables)) <= _MOST_CANDIDATES or growth > 1e9:
            break
        growth *= growth
    count = inner = prod(map(len, tables))
    cut: dict[int, Array] = {}
    for nest, table in zip(nests, tables, strict=True):
        inner //= len(table)
        cut.update(zip(nest, table.T.take(np.arange(count) // inner % len(table), 1), strict=True))
    sizes = [cut[i] if i in cut else np.full(count, a.extent) for i, a in enumerate(kernel.axes)]
    if kernel.allowed is not None:
        allowed = np.full(count, kernel.allowed(sizes), bool)
        if not allowed.any():
            raise InputError("no tile size meets a kernel's constraints; loosen them")
        if not allowed.all():
            sizes = [size[allowed] for size in sizes]
    return sizes


@lru_cache(maxsize=256)
def _nest_sizes(axes: tuple[Axis, ...], growth: float) -> Array:
    """Even cuts of each axis in turn, with those outside it at their least and the rest whole."""
    rows = []
    for position, axis in enumerate(axes):
        outer = [each.multiple for each in axes[:position]]
        inner = [each.extent for each in axes[position + 1 :]]
        units, pieces = -(-axis.extent // axis.multiple), 1 + bool(position)
        while True:
            size = -(-units // pieces)
            rows.append([*outer, min(size * axis.multiple, axis.extent), *inner])
            if size == 1:
                break
            pieces = max(-(-units // (size - 1)), int(pieces * growth))
    return np.array(rows, np.int64)
