"""What the DRAM and the SRAM share: a server of strided transfers, round a compiled kernel.

The kernel, `requests`, is an actor of the clockwork. It advances all active transfers together.
A CCU's kernel calls it directly. The other blocks call `transfer`.
"""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import simpy

from penhold.spec import dram_device
from penhold.spec.chip import Chip
from penhold.spec.formats import Array
from penhold.spec.views import Span
from penhold.support import machine_code
from penhold_sim.card.clockwork import Clockwork, address_of_kernel, load_kernel, structure
from penhold_sim.card.memories.server_tables import MEMORY_OFFSET, SERVER, Schedule
from penhold_sim.card.memories.streams import PORTS, REQUEST
from penhold_sim.card.trace import Activity, Trace


class Figures(NamedTuple):
    """What the server must know of a memory."""

    name: str
    cycle_ps: int
    unit_bytes: int
    peak_bytes_per_cycle: float
    state_bytes: int  # of its own records, which start at `MEMORY_OFFSET`
    banks: int
    schedule: Schedule


class Fields(NamedTuple):
    """The words of a memory's records that a skip must know of."""

    events: Array  # counts of one event
    banks: Array  # each bank's accesses
    refreshes: Array  # the cycles of the next ones


@cache
def _sources() -> list[Path]:
    return [*Path(__file__).parent.rglob("*.py"), Path(dram_device.__file__)]


@cache
def _serve() -> Callable[[int, int, int], int]:
    return load_kernel(f"{__package__}.requests", "serve", 3, _sources())


@cache
def _advance(module: str) -> Callable[..., int]:
    return machine_code.load(f"{__package__}.{module}", "advance", "pppppiiii", _sources())


class BankedMemory(ABC):
    """Times transfers; it holds no data."""

    def __init__(
        self, env: simpy.Environment, chip: Chip, trace: Trace | None, figures: Figures
    ) -> None:
        self._env = env
        self._trace = trace
        self._figures = figures
        self._state = bytearray(MEMORY_OFFSET + figures.state_bytes + 3 * 8 * (1 + figures.banks))
        self._saved_state = bytearray(len(self._state))
        self._awaited: dict[int, tuple[object, simpy.Event]] = {}  # by the request's address
        self._clockwork = Clockwork.of(env)
        self._request = structure(REQUEST)
        self.server = structure(SERVER)(
            cycle_ps=figures.cycle_ps,
            unit_bytes=figures.unit_bytes,
            peak_cycles_per_byte=1 / figures.peak_bytes_per_cycle,
            engine_cycles_per_byte=chip.ccu.cycle_ps / chip.dma.bytes_per_cycle / figures.cycle_ps,
            is_traced=trace is not None,
            state=np.frombuffer(self._state).ctypes.data,
            saved_state=np.frombuffer(self._saved_state).ctypes.data,
            state_words=len(self._state) // 8,
            **figures.schedule._asdict(),
        )
        self._serve = partial(_serve(), ctypes.addressof(self.server))
        self._clockwork.add(self.server, _serve(), self._ended)

    def transfer(
        self, span: Span, write: bool, port: int = 0, max_bytes_per_s: float | None = None
    ) -> simpy.Event:
        """Fires when the last byte has moved.

        Ports take turns, in the order of their numbers. One port's reads run one after another, as
        do its writes. `max_bytes_per_s` is the requester's own rate: by default, a DMA engine's.
        """
        if not 0 <= port < PORTS:
            raise ValueError(f"port {port} is not from 0 to {PORTS - 1}")
        done = simpy.Event(self._env)
        size_bytes = span.size_bytes
        if not size_bytes:
            return done.succeed()
        address, run_bytes, counts, strides = span
        walk = address, size_bytes, run_bytes, counts[::-1], strides[::-1]
        request = self._request(2 * port + write, *walk, max_bytes_per_s or 0)
        self._awaited[at := ctypes.addressof(request)] = request, done
        self._clockwork.follow(self._serve(int(self._env.now), at))
        return done

    def _bind(self, module: str, rules: Array, arbiter: Array, parts: Array) -> None:
        """Take `advance` from a module beside this one. It runs to a cycle or the first finish, on
        these records, of which the last has one for each bank or channel."""
        server = self.server
        fields = self._fields(bytearray(np.arange(server.state_words).data))
        self._places = np.concatenate(fields)
        server.places = self._places.ctypes.data
        server.events, server.banks, server.refreshes = map(len, fields)
        server.advance, server.parts = address_of_kernel(_advance(module)), len(parts)
        server.records = tuple(each.ctypes.data for each in (rules, arbiter, parts))

    @abstractmethod
    def _fields(self, state: bytearray) -> Fields: ...

    def _settled_tallies(self) -> Array:
        """The events, then each bank's accesses, without what was done ahead of the clock."""
        state = self._saved_state if self.server.foreseen else self._state
        events, banks, _ = self._fields(state)
        skipped = np.frombuffer(state)[-1 - len(banks) :]
        return (np.append(events.sum(), banks) + skipped).round().astype(np.int64)

    def _common_counters(self) -> dict[str, int]:
        name, server = self._figures.name, self.server
        open_ps = max(0, int(self._env.now) - server.busy_since_ps) if server.wanted else 0
        return {
            f"{name}_read_bytes": server.moved_bytes[0],
            f"{name}_write_bytes": server.moved_bytes[1],
            f"{name}_busy_ps": server.busy_ps + open_ps,
        }

    def _ended(self, request: int, write: int, size_bytes: int, start_ps: int, end_ps: int) -> None:
        if self._trace is not None:
            kind = "write" if write else "read"
            self._trace.append(Activity(self._figures.name, kind, start_ps, end_ps, size_bytes))
        if request in self._awaited:
            _, done = self._awaited.pop(request)
            if wait_ps := end_ps - int(self._env.now):
                simpy.Timeout(self._env, wait_ps).callbacks.append(done.trigger)
            else:
                done.succeed()
