"""Buffers, and the strided views of them that are the graph's tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from math import prod
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from penhold.spec.affine import Index
from penhold.spec.formats import Array, PrimitiveType


class Kind(Enum):
    INPUT = auto()
    OUTPUT = auto()
    CONSTANT = auto()
    SCRATCH = auto()
    STATE = auto()  # outlives a job, and is shared by all sub-models: the KV cache
    LANES = auto()  # no storage: element i has the value i


@dataclass(eq=False, slots=True)
class Buffer:
    """Dense storage. A constant's `load` gives its values, or is None if the weights are absent."""

    name: str
    type: PrimitiveType
    shape: tuple[int, ...]
    kind: Kind = Kind.SCRATCH
    load: Callable[[], Array] | None = None

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.type.size_bytes(self.size)

    def view(self) -> "View":
        return View(self, self.shape, dense_strides(self.shape))


class Window(NamedTuple):
    """One dimension of storage, at position `sum(steps[i] * index[i])` for an index of a view.

    Positions are `stride` elements apart, and exist from `first` up to `last`. Where two axes step
    along the same window, as a filter and its output do, tiles overlap.
    """

    steps: tuple[int, ...]
    stride: int
    first: int
    last: Index


class View(Struct, frozen=True):
    """Element `index` is at `offset + sum(strides[i] * index[i])` of `buffer`.

    Outside any of its `windows`, a view reads as `fill` and ignores writes. No method moves data.
    """

    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: Index = 0
    windows: tuple[Window, ...] = ()
    fill: float = 0.0

    @property
    def type(self) -> PrimitiveType:
        return self.buffer.type

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def arrange(self, axes: Sequence[int | None]) -> "View":
        """Axis i is old axis `axes[i]`, or new with extent 1. Axes left out stay at index 0."""
        windows = self.windows
        if windows:
            windows = tuple([Window(_pick(w.steps, axes, 0), *w[1:]) for w in windows])
        shape, strides = _pick(self.shape, axes, 1), _pick(self.strides, axes, 0)
        return View(self.buffer, shape, strides, self.offset, windows, self.fill)

    def broadcast(self, shape: Sequence[int]) -> "View":
        if self.shape == shape:
            return self
        view = self.arrange([*[None] * (len(shape) - self.rank), *range(self.rank)])
        for axis, (old, new) in enumerate(zip(view.shape, shape, strict=True)):
            if old != new:
                if old != 1:
                    raise ValueError(f"shape {self.shape} does not broadcast to {tuple(shape)}")
                view = view.slice(axis, 0, new, 0)
        return view

    def slice(self, axis: int, start: Index, count: int, step: int = 1) -> "View":
        """`count` indices from `start`. A padded axis takes a fixed start and no reversal."""

        def moved(window: Window) -> Window:
            shift = start * window.steps[axis]
            assert isinstance(shift, int) and step * window.steps[axis] >= 0
            steps = _put(window.steps, axis, window.steps[axis] * step)
            return Window(steps, window.stride, window.first - shift, window.last - shift)

        return View(
            self.buffer,
            _put(self.shape, axis, count),
            _put(self.strides, axis, self.strides[axis] * step),
            self.offset + start * self.strides[axis],
            self.windows and tuple(map(moved, self.windows)),
            self.fill,
        )

    def select(self, axis: int, index: Index) -> "View":
        others = [each for each in range(self.rank) if each != axis % self.rank]
        return self.slice(axis, index, 1).arrange(others)

    def limit(self, axis: int, count: Index, fill: float = 0.0, first: int = 0) -> "View":
        """Let only the indices from `first` up to `count` exist. An axis can be limited once."""
        assert not any(window.steps[axis] for window in self.windows)
        window = Window(_put((0,) * self.rank, axis, 1), self.strides[axis], first, count)
        return replace(self, windows=(*self.windows, window), fill=fill)

    def pad(self, axis: int, before: int, after: int, fill: float = 0.0) -> "View":
        extent = self.shape[axis]
        return self.limit(axis, extent, fill).slice(axis, -before, before + extent + after)

    def slide(self, axis: int, taps: int, step: int = 1, dilation: int = 1) -> "View":
        """Slide a filter along a padded `axis`. Its taps become a new last axis."""
        assert any(window.steps[axis] for window in self.windows)
        count = (self.shape[axis] - (taps - 1) * dilation - 1) // step + 1
        if count < 1:
            raise ValueError(f"a filter of {taps} does not fit an axis of {self.shape[axis]}")
        twice = self.arrange([*range(self.rank), axis])
        return twice.slice(axis, 0, count, step).slice(self.rank, 0, taps, dilation)

    def split(self, axis: int, inner: int) -> "View":
        """Make `axis` two axes, the second of extent `inner`."""
        twice = self.arrange([*range(axis + 1), *range(axis, self.rank)])
        return twice.slice(axis, 0, self.shape[axis] // inner, inner).slice(axis + 1, 0, inner)

    def reshape(self, shape: Sequence[int]) -> "View | None":
        """The same elements in another shape, or None if that would take a copy."""
        shape = tuple(shape)
        if prod(shape) != self.size:
            raise ValueError(f"shape {self.shape} cannot become {shape}")
        if shape == self.shape:
            return self
        if not self.size:
            return View(self.buffer, shape, dense_strides(shape))
        columns = [self.strides, *(window.steps for window in self.windows)]
        strides, *steps = (_restride(self.shape, column, shape) for column in columns)
        windows = [
            w._replace(steps=s) for w, s in zip(self.windows, steps, strict=True) if s is not None
        ]
        if strides is None or None in steps:
            return None
        return View(self.buffer, shape, strides, self.offset, tuple(windows), self.fill)

    def memory_order(self) -> list[int]:
        """The axes from the longest stride to the shortest. Broadcast axes keep their places."""
        return list(_memory_order(self.shape, self.strides))

    def innermost_axis(self) -> int | None:
        moving = (a for a in range(self.rank) if self.strides[a] and self.shape[a] > 1)
        return min(moving, key=lambda axis: abs(self.strides[axis]), default=None)

    @property
    def is_fixed(self) -> bool:
        """Whether no register moves or bounds the view."""
        return all(isinstance(i, int) for i in (self.offset, *(w.last for w in self.windows)))

    @property
    def is_dense(self) -> bool:
        """Whether the elements lie side by side, in the order of the axes."""
        pairs = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return not self.windows and all(n == 1 or stride == dense for n, stride, dense in pairs)

    @property
    def covers_buffer(self) -> bool:
        """Whether the view has each element of its buffer exactly once."""
        whole = self.offset == 0 and self.size == self.buffer.size
        return whole and self.arrange(self.memory_order()).is_dense


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@lru_cache(maxsize=1024)
def _memory_order(shape: tuple[int, ...], strides: tuple[int, ...]) -> list[int]:
    moving = [axis for axis, stride in enumerate(strides) if stride and shape[axis] > 1]
    ranked = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return [next(ranked) if axis in moving else axis for axis in range(len(shape))]


def _pick(values: tuple[int, ...], axes: Sequence[int | None], new: int) -> tuple[int, ...]:
    return tuple([new if axis is None else values[axis] for axis in axes])


def _put(values: tuple[int, ...], axis: int, value: int) -> tuple[int, ...]:
    changed = list(values)
    changed[axis] = value
    return tuple(changed)


def _restride(
    old: tuple[int, ...], strides: tuple[int, ...], new: tuple[int, ...]
) -> tuple[int, ...] | None:
    """Strides that walk `new` as `strides` walk `old`, if there are any."""
    runs: list[list[int]] = []  # [elements, stride] of each evenly spaced run, outermost first
    for extent, stride in zip(old, strides, strict=True):
        if extent > 1 and runs and runs[-1][1] == extent * stride:
            runs[-1] = [runs[-1][0] * extent, stride]
        elif extent > 1:
            runs.append([extent, stride])
    result = []
    for extent in reversed(new):
        if extent == 1:
            result.append(0)
            continue
        left, stride = runs.pop()
        if left % extent:
            return None
        result.append(stride)
        if left > extent:
            runs.append([left // extent, stride * extent])
    return tuple(reversed(result))
