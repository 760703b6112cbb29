"""A card, as a program uses it."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self, TypeVar

from penhold.driver.arguments import member, whole
from penhold.driver.engine import Engine
from penhold.driver.futures import Job, Request
from penhold.driver.memory import DeviceBuffer, Memory
from penhold.driver.residency import Residency
from penhold.driver.resident import Model, Resident
from penhold.driver.staging import Piece
from penhold.driver.transport import Direction, Transport
from penhold.errors import ErrorCode, InputError
from penhold.spec.calbin import Calbin, Place
from penhold.spec.formats import Array
from penhold.spec.rings import Command, Opcode, Slot, Topic

R = TypeVar("R", bound=Request)
_MOST_WATCHDOG_CYCLES = 1 << 46


class Device:
    """Safe to call from threads. Closing it closes its transport."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        try:
            self._engine = Engine(transport)
        except BaseException:
            transport.close()
            raise
        self.chip = self._engine.chip
        self.timing_only = self._engine.timing_only
        self.registers = self._engine.registers
        self.lock = self._engine.lock  # hold it to use `registers` or `transport` among threads
        self._memory = Memory(self._engine)
        self._residency = Residency(self._engine, self._memory)

    def configure(
        self, calbin: Calbin | str | os.PathLike[str], card: int = 0, *, trusted: bool = False
    ) -> Resident:
        """Put one card's share of a calbin on this card. Its libraries load only if `trusted`."""
        opened = calbin if isinstance(calbin, Calbin) else Calbin.open(calbin)
        with self.lock:
            return self._residency.add(opened, card, trusted)

    def unconfigure(self, resident: Resident) -> None:
        if not isinstance(resident, Resident):
            raise InputError("give unconfigure the handle that configure returned")
        with self.lock:
            self._residency.remove(resident)

    def run(
        self,
        inputs: Mapping[str, Array] | None = None,
        *,
        timeout_s: float | None = None,
        **options: Any,
    ) -> dict[str, Array]:
        """`submit`, and wait for the outputs."""
        return self.submit(inputs, **options).result(timeout_s)

    def submit(
        self,
        inputs: Mapping[str, Array] | None = None,
        *,
        model: Model | Resident | str | None = None,
        controls: Mapping[str, int] | None = None,
        outputs: Iterable[str] | None = None,
        slot: Slot | None = None,
        ordered: bool = False,
        profile: bool = False,
        watchdog_cycles: int = 0,
        callback: Callable[[Job], object] | None = None,
        block: bool = True,
    ) -> Job:
        """Queue a job; its inputs are copied before this returns.

        Jobs start in order, each in the slot that has been free longest, or in `slot`. An `ordered`
        job starts after every earlier one has ended. With 63 jobs in flight this waits for one,
        or, unless `block`, raises `DEVICE_BUSY`. `outputs` names those to fetch.
        """
        watchdog_cycles = whole("watchdog_cycles", watchdog_cycles)
        if not 0 <= watchdog_cycles <= _MOST_WATCHDOG_CYCLES:
            message = f"watchdog_cycles cannot be {watchdog_cycles}; give 0 (the chip's) to 2**46"
            raise InputError(message, ErrorCode.OUT_OF_RANGE)
        with self.lock:
            self._engine.check_usable()
            chosen = self._choose(model)
            fetched = chosen.outputs(outputs)
            pieces = chosen.input_pieces(inputs, self.timing_only)
            pieces += (Piece(each.offset, each.size_bytes, tensor=True) for each in fetched)
            command = Command(
                Opcode.RUN,
                Slot.ANY if slot is None else self._slot(slot),
                model=chosen.number,
                ordered=bool(ordered),
                argument=watchdog_cycles,
                controls=chosen.control_registers(controls),
            )
            job = Job(
                self._engine, chosen.number, fetched, profile, len(chosen.resident.calbin.cards)
            )
            if callback is not None:
                job.add_done_callback(callback)
            return self._engine.issue(job, command, pieces, block)

    def wait_any(self, requests: Iterable[R], timeout_s: float | None = None) -> R:
        """The first of this device's `requests` that has finished, waiting for one."""
        waited = list(requests)
        if not waited or any(request.engine is not self._engine for request in waited):
            raise InputError("give one or more jobs of this device to wait for")
        self._engine.wait(lambda: any(request.finished for request in waited), timeout_s)
        return next(request for request in waited if request.finished)

    def synchronize(self, timeout_s: float | None = None) -> None:
        """Wait until nothing is in flight."""
        self._engine.wait(lambda: not any(ring.flights for ring in self._engine.rings), timeout_s)

    def sleep(self, duration_ps: int) -> None:
        """Let device time pass, taking completions as they come."""
        end_ps = self.time_ps + duration_ps
        while (left_ps := end_ps - self.time_ps) > 0:
            self._engine.check_usable()
            self._engine.pump(left_ps)

    def allocate(
        self, size_bytes: int, place: Place = Place.DRAM, direction: Direction = Direction.BOTH
    ) -> DeviceBuffer:
        return self._memory.allocate(size_bytes, place, direction, from_top=place == Place.SRAM)

    def reserve(self, offset: int, size_bytes: int, place: Place = Place.DRAM) -> DeviceBuffer:
        """Allocate exactly this range of a memory."""
        return self._memory.allocate(size_bytes, place, offset=offset)

    def used_bytes(self, place: Place = Place.DRAM) -> int:
        return self._memory.allocators[place].used_bytes

    def network_command(self, body: bytes) -> Request[bytes]:
        """Start a command of the network engine. Its result is the engine's reply."""
        request = Request(self._engine, lambda done, reply: reply[0][: done.reply_bytes].tobytes())
        return self._engine.issue(request, Command(Opcode.NETWORK), bytes(body))

    @property
    def time_ps(self) -> int:
        with self.lock:
            return self.transport.time_ps()

    def counters(self) -> dict[str, int]:
        """Totals since the card was made. Reading them takes no device time."""
        with self.lock:
            return self.registers.counters()

    def diagnostics(self) -> list[str]:
        """The rules of the manual that the host has lately broken."""
        with self.lock:
            return self.registers.text(Topic.DIAGNOSTICS).splitlines()

    @property
    def reset_needed(self) -> Literal["soft", "full"] | None:
        """What `reset` must do before jobs run again. None also if the device is gone for good."""
        with self.lock:
            if self._engine.gone:
                return None
            if self._engine.memory_lost:
                return "full"
            return "soft" if self._engine.failure or self._engine.out_of_step else None

    def reset(self, full: bool = False) -> None:
        """Fail whatever is in flight, and make every resident model ready again.

        A soft reset keeps device memory. If `full`, or after a link or ECC error, the function is
        reset: constants are uploaded again, and buffers and state are left unwritten.
        """
        with self.lock:
            self._residency.restore(self._engine.reset(full))

    def close(self) -> None:
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _slot(self, wanted: Slot) -> Slot:
        """Those after pong are not among the enum's members."""
        further = range(Slot.ANY + 1, self.chip.ccu.count + 1)
        return Slot(int(wanted)) if wanted in further else member(Slot, wanted)

    def _choose(self, wanted: Model | Resident | str | None) -> Model:
        residency = self._residency
        if isinstance(wanted, Model):
            residency.check_resident(wanted.resident)
            return wanted
        if isinstance(wanted, Resident):
            residency.check_resident(wanted)
            found = wanted.models
        else:
            found = [model for model in residency.models if wanted in (None, model.name)]
            found = found or [m for m in residency.models if m.resident.calbin.name == wanted]
        if len(found) == 1:
            return found[0]
        if found:
            names = ", ".join(model.name for model in found)
            raise InputError(f"several models match ({names}); choose one with model=handle[name]")
        raise InputError(
            f"{'no model' if wanted is None else f'no model called {wanted!r}'} is on the card; "
            "configure a calbin first",
            ErrorCode.MISSING_CONFIGURATION,
        )
