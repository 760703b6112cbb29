"""Follows a program's loops and registers, and feeds the instructions that result to the kernel."""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Generator
from typing import Any

import simpy

from penhold.errors import Fault, ProgramError
from penhold.spec.footprint import Touch
from penhold.spec.isa import READ_ONLY, REGISTERS, Assign, Barrier, Lookup, Loop, Route
from penhold.spec.views import Span
from penhold_sim.card.ccu.engines import Engines
from penhold_sim.card.ccu.program import Control, Modified, Program
from penhold_sim.card.ccu.routing import route

Pause = simpy.Event | Callable[[], bool]
"""The sequencer goes on when the event has happened, or the condition holds."""

Steps = Generator[Pause, Any, None]

_STREAM_STEPS = 2048  # that are fed at once
_AWAIT_ENGINES = 0


class Sequencer:
    """The path through a program depends on no time, so it is followed ahead of the kernel as far
    as the next instruction that reads memory or meets other CCUs."""

    def __init__(self, engines: Engines, program: Program) -> None:
        self._engines = engines
        self._job = engines.job
        self._program = program
        controls = self._job.launch.controls[:REGISTERS]
        self._registers = [*controls, *[0] * (REGISTERS - len(controls))]
        self._place = 0, 0  # the last barrier's meeting, and the lookups since
        self._stream = array("q")

    def run(self) -> Steps:
        job = self._job
        if self._program.offset:  # it reads where its part is
            yield job.fetch(Span(job.launch.program.address, 1))
        try:
            yield from self._follow()
        except ProgramError:
            yield from self._feed()  # in which an earlier instruction may fault
            raise
        self._stream.append(_AWAIT_ENGINES)
        yield from self._catch_up()

    def _follow(self) -> Steps:
        program, registers, stream = self._program, self._registers, self._stream
        steps, addresses, stops = program.steps, program.addresses, program.stops
        held = self._engines.held
        loops: list[tuple[int, int, int, int]] = []  # register, passes left, start, outer end
        position, end, next_stop = 0, len(steps), 0
        while position < end or loops:
            if len(stream) >= _STREAM_STEPS:
                yield from self._feed()
            if position == end:
                register, left, start, outer_end = loops.pop()
                if not left:
                    end = outer_end
                    continue
                registers[register] += 1
                loops.append((register, left - 1, start, outer_end))
                position, next_stop = start, self._jump(start)
            stop = min(stops[next_stop], end, position + _STREAM_STEPS)
            stream += addresses[position:stop]
            position = stop
            if stop == end or stop != stops[next_stop]:
                continue
            step = steps[position]
            if isinstance(step, Modified):
                step = program.resolve(step, position, registers)
                held[step.address] = step
            stream.append(step.address)
            position, next_stop = position + 1, next_stop + 1
            if not isinstance(step, Control):
                continue
            match step.instruction:
                case Assign(register, value, divisor, low, high):
                    registers[register] = min(max(value // divisor, low), high)
                case Loop(register, count, length) as loop:
                    self._check_loop(loop, position - 1, end - position)
                    if count > 0 and length:
                        registers[register] = 0
                        loops.append((register, count - 1, position, end))
                        end = position + length
                    else:
                        position += length
                        next_stop = self._jump(position)
                case Lookup() as lookup:
                    yield from self._lookup(lookup)
                case Route() as routing:
                    yield from self._catch_up()
                    yield from route(self._job, routing)
                case Barrier() as barrier:
                    yield from self._barrier(barrier)

    def _jump(self, position: int) -> int:
        """Returns the number of the first stop from there."""
        self._stream.append(~position)
        return bisect_left(self._program.stops, position)

    def _feed(self) -> Steps:
        if self._stream:
            yield self._engines.feed(self._stream[:])
            del self._stream[:]

    def _catch_up(self) -> Steps:
        """Until the present is the cycle in which the kernel issued the last instruction."""
        yield from self._feed()
        yield self._job.until(max(self._engines.issue_cycle, self._job.cycle))

    def _check_loop(self, loop: Loop, position: int, room: int) -> None:
        where, limit = f"the loop at instruction {position}", self._job.launch.watchdog_cycles
        if loop.length > room:
            raise ProgramError(Fault.ILLEGAL_INSTRUCTION, f"{where} overruns its block")
        if loop.length and loop.count > limit:  # each pass takes a cycle or more
            raise ProgramError(Fault.WATCHDOG, f"{where} would run past {limit:,} cycles")

    def _barrier(self, step: Barrier) -> Steps:
        job, launch = self._job, self._job.launch
        if step.layer >= launch.layers:
            raise ProgramError(Fault.ILLEGAL_INSTRUCTION, "a barrier has no such layer")
        yield from self._catch_up()
        if job.cycle > launch.watchdog_cycles:
            raise ProgramError(
                Fault.WATCHDOG, f"a barrier comes after {launch.watchdog_cycles:,} cycles"
            )
        meeting = self._engines.come(step.layer)
        yield lambda: len(job.meetings.met) >= meeting
        self._engines.learn_of(meeting)
        self._place = meeting, 0

    def _lookup(self, step: Lookup) -> Steps:
        job, base, offset = self._job, step.source.base, step.source.offset
        size = step.type.size_bytes()
        where = f"the lookup in {job.layer_name(step.layer)}"
        if offset < 0 or offset + size > job.sizes[base]:
            raise ProgramError(Fault.BAD_ADDRESS, f"{where} reaches outside {base.name}")
        yield from self._feed()
        read = Touch(base, offset, size, (), ())
        if base not in READ_ONLY and (writer := self._engines.unfenced_writer(read)):
            what = f"the result of {writer}"
            raise ProgramError(Fault.HAZARD, f"{where} reads {what}; put a fence between them")
        yield from self._catch_up()
        address = job.launch.bases[base].address + offset
        yield job.fetch(Span(address, size))
        stored = job.blocks.memory.storage.read(address, size)
        if stored is not None:
            index = int(stored.view(step.type.dtype)[0])
        elif job.blocks.datapath is None:
            self._place = self._place[0], self._place[1] + 1
            index = job.meetings.draw(self._place, step.limit)
        else:
            raise ProgramError(Fault.UNWRITTEN_READ, f"{where} reads an index that nothing wrote")
        if not -step.limit <= index < step.limit:
            raise ProgramError(Fault.BAD_INDEX, f"{where} found {index}, past {step.limit} entries")
        self._registers[step.register] = index % step.limit
