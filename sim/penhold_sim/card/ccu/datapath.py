"""What each instruction does to the bytes. A timing-only run has no datapath.

An instruction's plan joins the card's backlog when it starts. No time depends on a value, so the
job goes on, and a fault in its values stops it only when it next needs them, or at its end.
"""

from collections.abc import Mapping
from functools import lru_cache, partial
from itertools import pairwise
from math import prod
from typing import NamedTuple, Protocol

import msgspec

from penhold.errors import Fault, ProgramError
from penhold.spec.chip import Chip
from penhold.spec.footprint import Touch
from penhold.spec.isa import Base, Copy, Matrix, Origin, Vector, Work
from penhold.spec.job import Binding
from penhold_sim.card.ccu.arrays import Arrays
from penhold_sim.card.ccu.program import Task
from penhold_sim.card.matrix.model import HeldSums
from penhold_sim.card.memories.storage import Storage
from penhold_sim.card.native import layout
from penhold_sim.card.native.backlog import Buffer, Faults, Frame
from penhold_sim.card.native.plan import Finished, Plan

_MOST_PLANS = 1 << 16

Issued = tuple[Task, int]  # with its position in the program


class Names(Protocol):
    def describe(self, work: Work, position: int, layer: int) -> str: ...

    def layer_label(self, layer: int) -> str: ...


class _Pattern(NamedTuple):
    """For all instructions of one `_likeness`."""

    plan: Plan
    touches: list[Touch]  # of the one that it was planned for
    in_numpy: bool = False  # then the plan only checks what it reads
    sums: tuple[int, int, bool] | None = None
    sums_bytes: int = 0


class _Known(msgspec.Struct, gc=False):
    work: Work  # which keeps its identity from passing to another
    pattern: _Pattern
    plan: Finished
    written: tuple[Base, int, int] | None  # the bounds of that, outside L1


@lru_cache(maxsize=4)
def _known(*_circumstances: object) -> tuple[dict[int, _Known], dict[object, _Pattern]]:
    """By an instruction's identity, and by its likeness."""
    return {}, {}


class Datapath:
    def __init__(self, chip: Chip, memory: Storage, arrays: Arrays) -> None:
        self._array = chip.array
        self.arrays = arrays
        self._memory = memory
        self._backlog = memory.backlog
        self._l1_bytes = chip.l1.size
        self._l1 = Storage(chip.l1.size, chip.l1.size, memory.backlog)
        self._sums = Buffer()
        self._held = HeldSums()

    def begin(self, bases: Mapping[Base, Binding], names: Names, faults: Faults) -> None:
        """The CCUs of one job share its `faults`."""
        self._bases, self._names, self._faults = bases, names, faults
        self._l1.page(0)
        self._l1.forget(0, self._l1_bytes)
        spaces = {int(base): self._memory.space(bound.address) for base, bound in bases.items()}
        spaces[Base.L1] = self._l1.space(0)
        spaces[layout.SCRATCH], spaces[layout.SUMS] = self._backlog.scratch.space, self._sums.space
        self._frame = Frame(spaces, faults, partial(_named, names), owner=self)
        ranges = sorted(bound for bound in bases.values() if bound.size_bytes)
        self._aliased = any(sum(one) > other.address for one, other in pairwise(ranges))
        self._known, self._patterns = _known(self._array, self._aliased, self.arrays.are_models)

    def start(self, task: Task, position: int) -> int:
        """Returns the cycles that the work takes by itself."""
        work, issued = task.work, (task, position)
        if (known := self._known.get(id(work))) is None:
            if not isinstance(work, Copy | Vector | Matrix):
                return task.form.cycles
            known = self._learn(task)
        if known.written:
            base, low, high = known.written
            bound = self._bases[base]
            self._memory.expect(bound.address + low, bound.address + high, bound)
        elif known.pattern.sums:
            self._take_sums(issued, known.pattern)
        elif known.pattern.in_numpy:
            return self._in_numpy(issued, known.plan)
        self._backlog.issue(known.plan, self._frame, issued)
        return task.form.cycles

    def settle(self) -> None:
        """Compute all that has started, and raise the job's first fault in doing so. Call before
        its values go to another block of the card."""
        self._backlog.settle(self._faults)

    def _learn(self, task: Task) -> _Known:
        if len(self._known) >= _MOST_PLANS:
            self._known.clear()
            self._patterns.clear()
        if (pattern := self._patterns.get(key := _likeness(task))) is None:
            pattern = self._patterns[key] = self._pattern(task)
        touches, written = task.touches, None
        moves = [
            now.offset - then.offset for now, then in zip(touches, pattern.touches, strict=True)
        ]
        if touches and (target := touches[-1]).base is not Base.L1:
            low, high = task.form.bounds[-1]
            written = target.base, target.offset + low, target.offset + high
        known = _Known(task.work, pattern, pattern.plan.finished(moves), written)
        self._known[id(task.work)] = known
        return known

    def _pattern(self, task: Task) -> _Pattern:
        from penhold_sim.card.ccu import effects, matrix_effects

        work, touches = task.work, task.touches
        if isinstance(work, Copy):
            return _Pattern(effects.plan_copy(work, self._aliased), touches)
        if isinstance(work, Vector) and (plan := effects.plan_vector(work, touches)):
            return _Pattern(plan, touches)
        if isinstance(work, Matrix) and self.arrays.are_models:
            m, kind = prod(work.shape[: len(work.shape) - work.depth]), work.activations.type
            size = m * matrix_effects.sums_view(work.columns, kind).strides[0]
            product = matrix_effects.plan_matrix(work, touches, self._array)
            return _Pattern(product, touches, False, (m, work.columns, kind.is_float), size)
        return _Pattern(effects.checking(touches), touches, in_numpy=True)

    def _take_sums(self, issued: Issued, pattern: _Pattern) -> None:
        work = issued[0].work
        assert isinstance(work, Matrix)
        assert pattern.sums
        if wrong := self._held.take(pattern.sums, work.start, work.finish):
            raise ProgramError(Fault.ILLEGAL_INSTRUCTION, f"{_place(self._names, *issued)} {wrong}")
        if pattern.sums_bytes > len(self._sums.bytes):
            self._backlog.settle()
            self._sums.renew(2 * pattern.sums_bytes)

    def _in_numpy(self, issued: Issued, checks: Finished) -> int:
        """For the RTL's products, and the rare vector work that has no kernel."""
        from penhold_sim.card.ccu import numpy_effects

        task, position = issued
        self._backlog.issue(checks, self._frame, issued)
        self.settle()
        work, cycles, l1 = task.work, task.form.cycles, self._l1.page(0)
        if isinstance(work, Matrix):
            job = numpy_effects.matrix_job(work, task.touches, l1, self._array.cols)
            job.layer, job.instruction = self._names.layer_label(work.layer), position
            result, cycles = self.arrays.run(job)
        else:
            assert isinstance(work, Vector)
            try:
                result = numpy_effects.vector_result(work, task.touches, l1)
            except ProgramError as error:
                raise _named(self._names, error, issued) from None
        if result is not None:
            self._backlog.issue(numpy_effects.plan_write(result, task.touches[-1]), self._frame)
        return cycles


def _likeness(task: Task) -> tuple[object, ...]:
    """It is the same for instructions whose plans differ only in where their operands are."""
    work, traits = task.work, list[object]()
    if isinstance(work, Vector):
        traits.append(msgspec.msgpack.encode(work.arithmetic))  # which tells -0 from 0
        traits += (each.offset for each in (work.a, work.b, work.c) if each.origin is Origin.LANES)
    if task.touches and (target := task.touches[-1]).write:
        first, end = task.form.bounds[-1]
        for touch, (low, high) in zip(task.touches[:-1], task.form.bounds, strict=False):
            apart = touch.offset - target.offset
            meet = touch.base is target.base and apart + low < end and first < apart + high
            traits.append(apart if meet else None)
    return task.form, *traits


def _named(names: Names, error: ProgramError, issued: Issued) -> ProgramError:
    work, position = issued[0].work, issued[1]
    in_unit = isinstance(work, Matrix) and error.fault is not Fault.UNWRITTEN_READ
    place = _place(names, *issued) if in_unit else names.describe(work, position, work.layer)
    return ProgramError(error.fault, f"{place}: {error.detail}")


def _place(names: Names, task: Task, position: int) -> str:
    """As the matrix unit names it."""
    return f"layer '{names.layer_label(task.work.layer)}', instruction {position}"
