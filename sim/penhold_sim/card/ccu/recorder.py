"""Keeps what a CCU did in a job, for its profile and for the trace."""

from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from penhold.spec.isa import Base, Copy, Engine, Matrix, Vector, Work
from penhold.spec.job import SRAM_BASES, ccu_name
from penhold_sim.card.ccu.core.records import MEETINGS
from penhold_sim.card.ccu.profile import IMBALANCE, MEETING, Log
from penhold_sim.card.ccu.state import State
from penhold_sim.card.trace import Activity, Executed

_OF_AN_ENTRY = Log._fields[1 : Log._fields.index("wide_cycles")]
_of_a_form = attrgetter("engine", *Log._fields[1 + len(_OF_AN_ENTRY) :])


class Recorder:
    def __init__(self, state: State) -> None:
        self.latest = -1  # the place in the trace of this CCU's last record
        self._state, self._job = state, state.job
        self._waits: list[tuple[int, ...]] = []  # as rows of the log
        self._places: list[list[int]] = [[] for _ in Engine]
        self._awaited: dict[int, int] = {}  # by meeting, the cycle from which it held work up
        self._heard = 0

    def log(self) -> Log:
        """In the order in which the instructions and the waits for other CCUs ended."""
        state = self._state
        entries = state.entries[: state.ccu.entry_count]
        addresses, forms = np.unique(entries["form"], return_inverse=True)
        facts = [_of_a_form(state.program.forms.by_address[at]) for at in addresses.tolist()]
        width = len(Log._fields) - len(_OF_AN_ENTRY)
        engines, *others = np.array(facts, np.int64).reshape(-1, width).T[:, forms]
        waits = np.array(self._waits, np.int64).reshape(-1, len(Log._fields)).T
        own = [engines, *(entries[name] for name in _OF_AN_ENTRY), *others]
        log = Log(*map(np.concatenate, zip(own, waits, strict=True)))
        order = np.argsort(log.end, kind="stable")
        return Log(*(column[order] for column in log))

    def await_meeting(self, number: int, cycle: int) -> None:
        self._awaited.setdefault(number, cycle)

    def hear(self) -> None:
        job, meetings = self._job, self._job.meetings.met
        if self._awaited:
            since, met = max(min(self._awaited.values()), self._heard), meetings[-1]
            last = max(-((job.start_ps - met.last_ps) // job.cycle_ps), since)
            self.wait(IMBALANCE, met.layer, since, last)
            self.wait(MEETING, met.layer, last, job.cycle)
            self._awaited.pop(len(meetings), None)
        self._heard = job.cycle

    def wait(self, kind: int, layer: int, start: int, end: int) -> None:
        if start < end:
            self._state.ccu.last_layer = layer
            row = kind, layer, start, start, start, end
            self._waits.append(row + (0,) * (len(Log._fields) - len(row)))

    def trace(self, entry: Any) -> None:
        job, form, trace = self._job, self._state.form(entry), self._job.blocks.trace
        assert trace is not None
        places = [
            job.meetings.met[count - 1].record if on == MEETINGS else self._places[on][count - 1]
            for on, count in enumerate(entry.waits[:])
            if count
        ]
        after = tuple(len(trace) - place for place in places if place >= 0)
        facts = entry.layer, entry.position, _text(form.work), job.time_ps(entry.issued)
        self.latest = len(trace)
        self._places[form.engine].append(self.latest)
        trace.append(
            Activity(
                f"{ccu_name(job.blocks.index)}.{form.engine.name.lower()}",
                job.layer_label(entry.layer),
                job.time_ps(entry.start),
                job.time_ps(entry.end),
                max(entry.dram_bytes, entry.sram_bytes),
                Executed(*facts, after, entry.l1_wait * job.cycle_ps),
            )
        )


def _text(work: Work) -> str:
    match work:
        case Copy():
            return f"Copy {_memory(work.source.base)} to {_memory(work.target.base)}"
        case Matrix():
            m = prod(work.shape[: len(work.shape) - work.depth])
            return f"Matrix {m}x{prod(work.shape) // m}x{work.columns}"
        case Vector():
            return f"Vector {work.arithmetic.op.name} {'x'.join(map(str, work.shape))}"
    return type(work).__name__


def _memory(base: Base) -> str:
    return "L1" if base is Base.L1 else "SRAM" if base in SRAM_BASES else "DRAM"
