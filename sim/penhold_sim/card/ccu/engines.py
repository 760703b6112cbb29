"""Python's side of a CCU's engines: it feeds the kernel, and does what the kernel's notes ask."""

from array import array
from collections.abc import Callable
from functools import partial
from typing import Any

from penhold.errors import Fault, ProgramError
from penhold.spec.footprint import Touch
from penhold.spec.isa import Call, Collective, Copy, Engine, Matrix
from penhold_sim.card.ccu.context import Guard, Job
from penhold_sim.card.ccu.core.records import IDLE_STEPS, MEETINGS, Note
from penhold_sim.card.ccu.hazards import racing
from penhold_sim.card.ccu.outside import hand_over
from penhold_sim.card.ccu.program import Control, Program, Task
from penhold_sim.card.ccu.recorder import Recorder
from penhold_sim.card.ccu.state import State, Team, kernel
from penhold_sim.card.clockwork import Clockwork

_OUTSIDE = {Call: "the control CPU", Collective: "the other cards", Copy: "memory"}
_MOST_HELD = 1 << 15


class Engines:
    def __init__(self, job: Job, team: Team, guard: Guard) -> None:
        self.job = job
        self.state = State(job, team)
        self.recorder = Recorder(self.state)
        self.held: dict[int, Task | Control] = {}  # the resolved instructions, by their addresses
        self._ccu = self.state.ccu
        self._guard = guard
        self._clockwork = Clockwork.of(job.env)
        self._is_fed = True

    def begin(self, program: Program, reader: Callable[..., None]) -> None:
        """`reader` is to pass each note to `read`."""
        blocks, ccu = self.job.blocks, self._ccu
        self.state.load(program)
        ccu.notes_starts, ccu.notes_ends = blocks.datapath is not None, blocks.trace is not None
        on_rtl = blocks.datapath is not None and not blocks.datapath.arrays.are_models
        ccu.asks_cycles = on_rtl or blocks.time_on_rtl is not None
        self._clockwork.add(ccu, kernel("step", 3), reader)

    def stop(self) -> None:
        self._clockwork.remove(self._ccu, self.state.is_awaited)

    @property
    def issue_cycle(self) -> int:
        return int(self._ccu.issue_cycle)

    def feed(self, stream: "array[int]") -> Callable[[], bool]:
        """Returns the condition that all of it has been issued."""
        self.state.take(stream)
        self._is_fed = False
        self._clockwork.wake(self._ccu)
        return lambda: self._is_fed

    def come(self, layer: int) -> int:
        """Come to the next meeting after a fence. Returns its number."""
        self._ccu.issued[MEETINGS] += 1
        self.recorder.await_meeting(self._ccu.issued[MEETINGS], self.job.cycle)
        return self._signal(layer, self._ccu.fenced)

    def learn_of(self, meeting: int) -> None:
        self._ccu.fenced_met = meeting = max(meeting, self._ccu.fenced_met)
        for engine in self._ccu.engines:
            engine.clock[MEETINGS] = meeting

    def hear(self) -> None:
        """Every CCU has come to another meeting."""
        self._ccu.finished[MEETINGS] = len(self.job.meetings.met)
        self.recorder.hear()
        self._clockwork.wake(self._ccu)

    def unfenced_writer(self, read: Touch) -> str | None:
        """Describes an instruction that may still write what the sequencer is about to read."""
        for entry in self._queued():
            for touch in self._task(entry.position, entry.op).touches:
                if touch.write and touch.base is read.base and touch.span().overlaps(read.span()):
                    return self.state.describe(entry)
        clock = type(self._ccu.fenced)(*self._ccu.fenced[:MEETINGS], self._ccu.fenced_met)
        return racing(self.state, [read], clock)

    def check_progress(self) -> None:
        """Call when the sequencer waits. With nothing left to issue, that is for a meeting."""
        if self._is_fed:
            self.job.meetings.halt(self.job.member, self.activity)

    def activity(self) -> dict[str, str]:
        """What each engine that has work is doing. It changes nothing."""
        queues = {engine: list(self.state.queue(engine)) for engine in Engine}
        doing = {
            engine.name.lower(): f"{self.state.describe(queue[0])} {self._doing(queue[0])}"
            + (f", with {len(queue) - 1} more queued" if len(queue) > 1 else "")
            for engine, queue in queues.items()
            if queue
        }
        if not doing and (signals := self._ccu.issued[MEETINGS]) > len(self.job.meetings.met):
            return {"sequencer": f"a barrier waits for meeting {signals}"}
        return doing

    def start(self, position: int, op: int) -> int:
        """Returns the cycles that the work takes by itself."""
        task, datapath = self._task(position, op), self.job.blocks.datapath
        return task.form.cycles if datapath is None else datapath.start(task, position)

    def read(self, note: int, number: int, position: int, op: int, cycle: int) -> None:
        job, state = self.job, self.state
        match note:
            case Note.ENDED:
                self.recorder.trace(state.entry(number))
            case Note.AWAITS_MEETING:
                self.recorder.await_meeting(state.entry(number).waits[MEETINGS], cycle)
            case Note.NEEDS_CYCLES:
                self._time_product(state.entry(number))
            case Note.NEEDS_OUTSIDE:
                work = self._task(position, op).work
                assert isinstance(work, Call | Collective)
                hand_over(job, work).callbacks.append(self._guard(partial(self._end, work.engine)))
            case Note.SIGNALLED:
                self._signal(state.entry(number).layer, state.entry(number).clock)
            case Note.MAY_RACE:
                entry = state.entry(number)
                if other := racing(state, self._task(position, op).touches, entry.clock):
                    race = f"{state.describe(entry)} and {other} share memory"
                    raise ProgramError(Fault.HAZARD, f"{race}, and no wait orders them")
            case Note.FED:
                self._is_fed = True
                self._let_go()
            case Note.STUCK:
                job.meetings.halt(job.member, self.activity)
            case Note.NO_WORK:
                raise ProgramError(Fault.WATCHDOG, f"{IDLE_STEPS:,} instructions did no work")
            case _:
                raise self._fault(note, self._task(position, op), position)

    def _fault(self, note: int, task: Task, position: int) -> ProgramError:
        job = self.job
        what = job.describe(task.work, position, task.work.layer)
        if note == Note.NO_SUCH_LAYER:
            return ProgramError(Fault.ILLEGAL_INSTRUCTION, f"{what} has no such layer")
        if note == Note.TOO_LONG:
            limit = f"{self._ccu.watchdog_cycles:,} cycles"
            return ProgramError(Fault.WATCHDOG, f"{what} runs past {limit}")
        ends = ((touch.base, touch.bounds()[1]) for touch in task.touches)
        base, end = next((base, end) for base, end in ends if end > job.sizes[base])
        where = f"byte {end:,} of {base.name}, which has {job.sizes[base]:,}"
        return ProgramError(Fault.BAD_ADDRESS, f"{what} reaches {where}")

    def _task(self, position: int, op: int) -> Task:
        task = self.held.get(op) or self.state.program.steps[position]
        assert isinstance(task, Task)
        return task

    def _queued(self) -> list[Any]:
        ccu = self._ccu
        busy = (engine for engine in Engine if ccu.issued[engine] > ccu.finished[engine])
        return [entry for engine in busy for entry in self.state.queue(engine)]

    def _let_go(self) -> None:
        if len(self.held) > _MOST_HELD:
            kept = {each.op: self.held[each.op] for each in self._queued() if each.op in self.held}
            self.held.clear()
            self.held |= kept

    def _signal(self, layer: int, clock: Any) -> int:
        meeting = self.job.meetings.come(self.job.member, layer, self.recorder.latest)
        self.state.team.settle(self.job.member, meeting, clock)
        return meeting

    def _time_product(self, entry: Any) -> None:
        cycles, work = (
            self.start(entry.position, entry.op),
            self._task(entry.position, entry.op).work,
        )
        if time_on_rtl := self.job.blocks.time_on_rtl:
            assert isinstance(work, Matrix)
            cycles = time_on_rtl(work, self.state.describe(entry))
        self._ccu.engines[Engine.MATRIX].due_ps += (cycles - entry.own_cycles) * self.job.cycle_ps
        if cycles != entry.own_cycles:
            entry.own_cycles = cycles
            self._clockwork.wake(self._ccu)

    def _end(self, engine: Engine) -> None:
        self._ccu.engines[engine].due_ps = 0
        self._clockwork.wake(self._ccu)

    def _doing(self, entry: Any) -> str:
        if awaited := [
            f"meeting {count}" if on == MEETINGS else Engine(on).name
            for on, count in enumerate(entry.waits)
            if self._ccu.finished[on] < count
        ]:
            return f"waits for {' and '.join(awaited)}"
        block = None if self._ccu.hangs else _OUTSIDE.get(type(self.state.form(entry).work))
        return f"has {f'waited for {block}' if block else 'run'} since cycle {entry.start:,}"
