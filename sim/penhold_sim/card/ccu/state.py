"""The records that one CCU's kernel works on in a job, as Python holds them."""

import ctypes
from array import array
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from penhold.spec import isa, job, views
from penhold.spec.formats import Array
from penhold.spec.isa import Base, Engine
from penhold_sim.card.ccu.context import Job
from penhold_sim.card.ccu.core import records
from penhold_sim.card.ccu.core.records import CCU, CLOCK, ENTRY, FAR, MARK, ORDER, TEAM
from penhold_sim.card.ccu.forms import Form
from penhold_sim.card.ccu.program import Program
from penhold_sim.card.clockwork import load_kernel, structure
from penhold_sim.card.clockwork.records import NEVER_PS
from penhold_sim.card.memories import streams


@cache
def kernel(name: str, arguments: int) -> Any:
    others = [Path(str(module.__file__)) for module in (isa, job, views, streams)]
    sources = [*Path(records.__file__).parent.glob("*.py"), *others]
    return load_kernel(f"{records.__package__}.entries", name, arguments, sources)


def _grown(table: Array, used: int, wanted: int) -> Array:
    if wanted <= len(table):
        return table
    larger = np.empty(max(wanted, 2 * len(table)), table.dtype)
    larger.view(np.uint8)[: used * table.itemsize] = table[:used].view(np.uint8)
    return larger


class Team:
    """The CCUs of one job."""

    def __init__(self, count: int) -> None:
        self.members: list[State] = []
        self._settled = np.zeros(count, CLOCK)
        self.record = structure(TEAM)(count, self._settled.ctypes.data)

    def settle(self, member: int, meeting: int, clock: Any) -> None:
        """The member comes to a meeting, knowing that what `clock` counts is over."""
        count = self.record.count
        self._settled = _grown(self._settled, len(self._settled), (meeting + 1) * count)
        self._settled["counts"][meeting * count + member] = clock[:]
        self.record.settled = self._settled.ctypes.data


class State:
    def __init__(self, job: Job, team: Team) -> None:
        chip, launch, memory = job.blocks.chip, job.launch, job.blocks.memory
        self.job, self.team = job, team
        self.entries, self._order = np.empty(0, ENTRY), np.empty(0, ORDER)
        self.marks = np.zeros(1, MARK)
        self._entry = structure(ENTRY)
        last_cycle = min(NEVER_PS - job.start_ps, FAR) // job.cycle_ps
        self.ccu = ccu = structure(CCU)(
            team=ctypes.addressof(team.record),
            member=job.member,
            dram=ctypes.addressof(memory.dram.server),
            sram=ctypes.addressof(memory.sram.server),
            cycle_ps=job.cycle_ps,
            issue_cycles=chip.ccu.issue_cycles,
            link_cycles=chip.interconnect.latency_cycles,
            array_latency=chip.array.latency_cycles * (chip.array.dataflow != "penhold"),
            queue_depth=chip.ccu.queue_depth,
            fetch_size=chip.ccu.fetch_size,
            buffer_size=chip.ccu.instruction_buffer,
            start_ps=job.start_ps,
            layers=launch.layers,
            watchdog_cycles=min(launch.watchdog_cycles, last_cycle),
            sizes=tuple(job.sizes),
            addresses=tuple(launch.bases.get(base, (0,))[0] for base in Base),
            mark_count=1,
        )
        ports = *job.ports, job.sequencer_port
        for engine, port in zip((*ccu.engines, ccu.sequencer), ports, strict=True):
            engine.due_ps, engine.port = NEVER_PS, port
        team.members.append(self)
        team.record.members[job.member] = ctypes.addressof(ccu)

    def load(self, program: Program) -> None:
        self.program, ccu = program, self.ccu
        ccu.program = self.job.launch.program.address + program.offset
        ccu.program_bytes, ccu.ends = program.size_bytes, program.ends.buffer_info()[0]

    def take(self, stream: "array[int]") -> None:
        """Give the sequencer a stream, with room for all that it may add to the tables."""
        ccu, self._stream = self.ccu, stream
        ccu.stream, ccu.length = stream.buffer_info()
        ccu.taken = ccu.sequencer.due_ps = 0
        used = ccu.entry_count
        marks = records.MOST_TOUCHES * (len(stream) + used - sum(ccu.finished[: len(Engine)]))
        if used + len(stream) > len(self.entries):
            self.entries = _grown(self.entries, used, used + len(stream))
            self._order = _grown(self._order, max(ccu.issued[: len(Engine)]), len(self.entries))
            ccu.entries, ccu.order = self.entries.ctypes.data, self._order.ctypes.data
        if ccu.mark_count + marks > len(self.marks):
            self.marks = _grown(self.marks, ccu.mark_count, ccu.mark_count + marks)
            ccu.marks = self.marks.ctypes.data

    def entry(self, number: int) -> Any:
        """It is good until the next stream."""
        return self._entry.from_address(self.ccu.entries + number * ENTRY.itemsize)

    def form(self, entry: Any) -> Form:
        return self.program.forms.by_address[entry.form]

    def queue(self, engine: Engine) -> Iterator[Any]:
        """The entries that the engine has not finished."""
        rows = self._order["entries"][self.ccu.finished[engine] : self.ccu.issued[engine]]
        return map(self.entry, rows[:, engine].tolist())

    def describe(self, entry: Any) -> str:
        return self.job.describe(self.form(entry).work, entry.position, entry.layer)

    def is_awaited(self) -> bool:
        """Whether a memory still has one of its requests."""
        engines = *self.ccu.engines, self.ccu.sequencer
        return any(each.end_ps == NEVER_PS for engine in engines for each in engine.requests)
