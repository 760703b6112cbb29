"""Commands in flight: issues them, takes their completions, and notices a card that is lost."""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import TypeVar

from msgspec.structs import replace

from penhold.driver.bringup import NO_ANSWER, bring_up
from penhold.driver.futures import Request
from penhold.driver.lock import DeviceLock
from penhold.driver.registers import Registers
from penhold.driver.ring import Flight, Ring
from penhold.driver.staging import Piece, Staged, Staging
from penhold.driver.transport import Transport, TransportLost
from penhold.errors import (
    DeviceError,
    ErrorCode,
    Fault,
    InputError,
    PenholdError,
    ProgramError,
)
from penhold.spec.registers import control
from penhold.spec.rings import REPLY_BYTES, Command, Completion, Opcode, Status, Topic

R = TypeVar("R", bound=Request)

_FIRST_PATIENCE_PS = 10**10  # without an interrupt for this long, look at the rings anyway
_SLACK_PS = 10**12
_SLOWEST_PS_PER_BYTE = 10**5
_NETWORK_LIMIT_PS = 10**17  # the network engine has time-outs of its own
_RESET = "reset the card (in Python, device.reset()) and try again"
_FAILURES = {
    Status.BAD_DESCRIPTOR: ("the card refused a command: {}", ErrorCode.INVALID_VALUE),
    Status.UNBOUND_MODEL: ("{}; configure it again", ErrorCode.MISSING_CONFIGURATION),
    Status.DMA_ERROR: ("DMA error: {}; try again", ErrorCode.NOT_EXPECTED),
    Status.ECC_ERROR: (f"{{}}; {_RESET}", ErrorCode.NOT_EXPECTED),
    Status.BACKEND_ERROR: ("{}", ErrorCode.UNKNOWN),
}
_FAULTS = frozenset(Fault)


class Queue(IntEnum):
    MEMORY = 0
    JOBS = 1
    NETWORK = 2


_ENTRIES = {Queue.MEMORY: 64, Queue.JOBS: 64, Queue.NETWORK: 256}
_QUEUES = {Opcode.RUN.value: Queue.JOBS, Opcode.NETWORK.value: Queue.NETWORK}


class Engine:
    def __init__(self, transport: Transport) -> None:
        self.lock = DeviceLock()
        self.transport = transport
        self.registers = Registers(transport)
        self.failure: DeviceError | None = None  # why nothing can be issued
        self.memory_lost = False
        self.out_of_step = False  # with the other cards of a model, as one of its jobs failed
        self.gone = False  # closed, or cut off from its server: no reset helps
        bring_up(self.registers, function_level=False)
        self.timing_only = bool(self.registers[control.FEATURES] & control.FEATURES_TIMING_ONLY)
        self.chip = self.registers.chip
        self.rings = [Ring(self.registers, queue, _ENTRIES[queue]) for queue in Queue]
        self._staging = Staging(transport, self.timing_only)
        self._abandoned: list[Staged] = []
        self._patience_ps = _FIRST_PATIENCE_PS
        self._enable()

    def issue(
        self, request: R, command: Command, body: bytes | Sequence[Piece], block: bool = True
    ) -> R:
        """Queue a command. If its ring is full, wait for room or, unless `block`, refuse it."""
        ring = self.rings[_QUEUES.get(command.opcode, Queue.MEMORY)]
        with self.lock:
            self.check_usable()
            if ring.full:
                self.reap()
            if ring.full and not block:
                raise DeviceError(
                    f"{len(ring.flights)} commands are already queued; wait for one of them",
                    ErrorCode.DEVICE_BUSY,
                )
            self.wait(lambda: not ring.full)
            self.check_usable()
            network = command.opcode == Opcode.NETWORK
            if isinstance(body, bytes):
                staged, moved = self._staging.stage_bytes(body, network * REPLY_BYTES), 0
            else:
                staged, moved = self._staging.stage_pieces(body), sum(p.size_bytes for p in body)
            limit_ps = _SLACK_PS + (moved + staged.body_bytes) * _SLOWEST_PS_PER_BYTE
            if command.opcode == Opcode.RUN:
                watchdog_cycles = command.argument or self.chip.control.watchdog_cycles
                limit_ps += watchdog_cycles * self.chip.ccu.cycle_ps
            request.queue, request.tag = ring.index, ring.free_tag()
            request.submit_ps = self.transport.time_ps()
            command = replace(
                command,
                tag=request.tag,
                body_address=staged.body_address,
                body_bytes=staged.body_bytes,
                argument=staged.reply_address or command.argument,
            )
            ring.push(command, Flight(request, staged, limit_ps + network * _NETWORK_LIMIT_PS))
            self._patience_ps = _FIRST_PATIENCE_PS
        return request

    def call(self, command: Command, body: bytes | Sequence[Piece]) -> None:
        self.issue(Request[None](self), command, body).result()

    def check_usable(self) -> None:
        if self.failure is not None:
            raise DeviceError(str(self.failure), ErrorCode.DEVICE_UNAVAILABLE)

    def wait(self, satisfied: Callable[[], bool], timeout_s: float | None = None) -> None:
        """`satisfied` must hold once nothing is in flight."""
        if timeout_s is not None and not timeout_s >= 0:
            raise InputError(f"a time-out cannot be {timeout_s}; give seconds from 0, or None")
        span_ps = math.inf if timeout_s is None else timeout_s * 1e12
        start_ps = None
        while not satisfied():
            with self.lock:
                if self.reap() or satisfied():
                    continue
                left_ps = span_ps
                if timeout_s is not None:
                    now_ps = self.transport.time_ps()
                    start_ps = now_ps if start_ps is None else start_ps
                    left_ps -= now_ps - start_ps
                if left_ps <= 0:
                    raise DeviceError(
                        f"no answer in {timeout_s:g} s of device time; wait again, or call reset()",
                        ErrorCode.TIMEOUT,
                    )
                self.pump(left_ps)

    def pump(self, most_ps: float) -> None:
        """Wait for one interrupt, and act on it or on its absence."""
        with self.lock:
            if self.failure is not None:
                return
            try:
                waited_ps = math.ceil(min(most_ps, self._patience_ps))
                interrupts = self.transport.wait_interrupt(waited_ps)
                if not self.reap() and (not interrupts or interrupts >> len(self.rings)):
                    self._check_health()
                    if not interrupts and waited_ps == self._patience_ps:
                        self._patience_ps *= 2
                self._check_overdue()
            except DeviceError as error:
                self._abandon(error)

    def reap(self) -> bool:
        """Take the completions that are in host memory. True if there were any."""
        with self.lock:
            found = False
            try:
                for ring in self.rings:
                    for completion in ring.completions() if ring.flights else ():
                        self._complete(ring, completion)
                        found = True
            except DeviceError as error:
                self._abandon(error)
            return found

    def reset(self, full: bool) -> bool:
        """Fail what is in flight, and start again. True if device memory was lost."""
        with self.lock:
            if self.gone:
                self.check_usable()
            self._abandon(DeviceError("the card was reset; submit again", ErrorCode.NOT_EXPECTED))
            lost = full or self.memory_lost or self.registers[control.STATUS] == NO_ANSWER
            self.memory_lost = lost
            bring_up(self.registers, function_level=lost)
            while self._abandoned:
                self._staging.release(self._abandoned.pop())
            self._enable()
            self.failure, self.memory_lost, self.out_of_step = None, False, False
            return lost

    def close(self) -> None:
        with self.lock:
            self._abandon(TransportLost("the device is closed; open it again"))
            self.transport.close()

    def _enable(self) -> None:
        for ring in self.rings:
            ring.attach()
        self.registers[control.CONTROL] = control.CONTROL_ENABLE
        if not self.registers[control.STATUS] & control.STATUS_RUNNING:
            raise DeviceError(f"the card did not start: {self.registers.text(Topic.DIAGNOSTICS)}")

    def _complete(self, ring: Ring, completion: Completion) -> None:
        if (flight := ring.flights.get(completion.tag)) is None:
            raise DeviceError(f"the card completed tag {completion.tag}, which is free; {_RESET}")
        error = None
        if completion.status == Status.OK:
            flight.request.succeed(completion, flight.staged.results)
        else:
            error = self._error(ring, completion)
        now_ps = self.transport.time_ps()
        if completion.tag == next(iter(ring.flights)):
            ring.oldest_since_ps = now_ps
        del ring.flights[completion.tag]
        flight.request.finish(now_ps, completion, error)
        self._staging.release(flight.staged)
        self._patience_ps = _FIRST_PATIENCE_PS

    def _error(self, ring: Ring, completion: Completion) -> PenholdError:
        status = completion.status
        detail = self.registers.text(Topic.DETAIL, ring.index, completion.tag)
        self.memory_lost |= status == Status.ECC_ERROR
        if status == Status.PROGRAM_FAULT and completion.fault in _FAULTS:
            return ProgramError(Fault(completion.fault), detail)
        if status not in _FAILURES:
            message = f"the card gave the unknown status {status} ({detail}); upgrade Penhold"
            return DeviceError(message, ErrorCode.UNKNOWN)
        template, code = _FAILURES[Status(status)]
        return DeviceError(template.format(detail), code)

    def _check_health(self) -> None:
        status = self.registers[control.STATUS]
        if status == NO_ANSWER:
            self.memory_lost = True
            raise DeviceError(f"the PCIe link is down; {_RESET}", ErrorCode.DEVICE_UNAVAILABLE)
        if not status & control.STATUS_RUNNING:
            why = self.registers.text(Topic.DIAGNOSTICS).rpartition("\n")[2] or "a reset"
            raise DeviceError(f"the card stopped ({why}); {_RESET}", ErrorCode.DEVICE_UNAVAILABLE)

    def _check_overdue(self) -> None:
        """Commands start in order, so the oldest is under way, and has a limit."""
        if not (busy := [ring for ring in self.rings if ring.flights]):
            return
        now_ps = self.transport.time_ps()
        for ring in busy:
            tag, flight = next(iter(ring.flights.items()))
            if now_ps - ring.oldest_since_ps > flight.limit_ps and not self.reap():
                raise DeviceError(
                    f"the card is hung: a command has had no answer for "
                    f"{flight.limit_ps / 1e12:,.4g} s of device time"
                    f"{self._where_stuck(ring.index, tag)}; {_RESET}",
                    ErrorCode.TIMEOUT,
                )

    def _where_stuck(self, queue: int, tag: int) -> str:
        """The first instruction that has started: the job's other engines only wait for it."""
        stuck = (
            f" (on CCU {ccu.ccu}, {doing})"
            for ccu in self.registers.activity().ccus
            if (ccu.queue, ccu.tag) == (queue, tag)
            for doing in ccu.engines.values()
            if " since cycle " in doing
        )
        return next(stuck, "")

    def _abandon(self, error: DeviceError) -> None:
        """Their host memory is kept until a reset, as the card may still write to it."""
        self.failure = error
        self.gone |= isinstance(error, TransportLost)
        for ring in self.rings:
            flights, ring.flights = ring.flights, {}
            for flight in flights.values():
                self._abandoned.append(flight.staged)
                own = DeviceError(str(error), error.code)
                flight.request.finish(flight.request.submit_ps, Completion(), own)
