"""Futures for commands and jobs. Device time passes only while somebody waits or polls."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from penhold.driver.lock import DeviceLock
from penhold.driver.registers import Registers
from penhold.errors import PenholdError
from penhold.operators.bounded import with_true_shapes
from penhold.spec.calbin import Tensor
from penhold.spec.casts import unpack
from penhold.spec.formats import Array
from penhold.spec.job import PROFILE
from penhold.spec.rings import Completion, Slot, Topic

T = TypeVar("T")
_POLL_PS = 10**6


class Issuer(Protocol):
    """What a future needs of the `Engine` that issued its command."""

    lock: DeviceLock
    registers: Registers
    timing_only: bool
    out_of_step: bool

    def wait(self, satisfied: Callable[[], bool], timeout_s: float | None = None) -> None: ...
    def pump(self, most_ps: float) -> None: ...
    def reap(self) -> bool: ...


class JobStatus(IntEnum):
    PING = 0
    PONG = 1
    PENDING = 2
    FURTHER = 3  # a slot after pong, on a chip with more CCUs


class OutputStatus(IntEnum):
    DEFAULT = 0  # its result was taken
    PENDING = 1
    RUNNING = 2
    DONE = 3


class Request(Generic[T]):
    """A command in flight. `convert` makes its value from the host buffers that the card filled."""

    def __init__(
        self, engine: Issuer, convert: Callable[[Completion, list[Array]], T] | None = None
    ) -> None:
        self.finished = False
        self.queue = self.tag = self.submit_ps = self.done_ps = 0
        self.engine = engine
        self._convert = convert
        self._completion = Completion()
        self._value: Any = None
        self._error: PenholdError | None = None
        self._callbacks: list[Callable[[Any], object]] = []

    def result(self, timeout_s: float | None = None) -> T:
        """Wait, for at most `timeout_s` of device time. After a time-out the command goes on."""
        if (error := self.exception(timeout_s)) is not None:
            raise error
        return self._value

    def exception(self, timeout_s: float | None = None) -> PenholdError | None:
        self.engine.wait(lambda: self.finished, timeout_s)
        return self._error

    def reap(self) -> bool:
        """Whether it has finished, by what is in host memory now. No device time passes."""
        if not self.finished:
            self.engine.reap()
        return self.finished

    def done(self) -> bool:
        """Whether it has finished. A poll takes up to 1 us of device time, so a loop ends."""
        if not self.finished:
            self.engine.pump(_POLL_PS)
        return self.finished

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Called once, by the thread that sees the end, with no lock held."""
        with self.engine.lock:
            if self.finished:
                self.engine.lock.defer(partial(callback, self))
            else:
                self._callbacks.append(callback)

    def succeed(self, completion: Completion, results: list[Array]) -> None:
        if self._convert is not None:
            self._value = self._convert(completion, results)

    def finish(self, now_ps: int, completion: Completion, error: PenholdError | None) -> None:
        self.done_ps, self._completion, self._error = now_ps, completion, error
        self.finished = True
        for callback in self._callbacks:
            self.engine.lock.defer(partial(callback, self))
        self._callbacks.clear()


class Job(Request[dict[str, Array]]):
    """One run of a model. Reading one of its figures waits for it to end."""

    def __init__(
        self, engine: Issuer, model: int, outputs: Sequence[Tensor], profile: bool, cards: int
    ) -> None:
        super().__init__(engine)
        self.model = model
        self._outputs = () if engine.timing_only else outputs
        self._wants_profile = profile
        self._profile: Array | None = None
        self._taken = False
        self._has_peers = cards > 1

    def succeed(self, completion: Completion, results: list[Array]) -> None:
        outputs = {
            tensor.name: unpack(data, tensor.type, int(np.prod(tensor.shape)))
            .reshape(tensor.shape)
            .copy()
            for tensor, data in zip(self._outputs, results, strict=True)
        }
        self._value = with_true_shapes(outputs)
        if self._wants_profile:
            data = self.engine.registers.topic(Topic.FULL_PROFILE, self.queue, self.tag)
            self._profile = np.frombuffer(data, PROFILE).copy()

    def finish(self, now_ps: int, completion: Completion, error: PenholdError | None) -> None:
        self.engine.out_of_step |= self._has_peers and error is not None
        super().finish(now_ps, completion, error)

    def result(self, timeout_s: float | None = None) -> dict[str, Array]:
        """The outputs by name, or none from a timing-only card."""
        outputs = super().result(timeout_s)
        self._taken = True
        return outputs

    @property
    def status(self) -> JobStatus:
        """The slot that has or had the job. It never waits, and takes no device time."""
        with self.engine.lock:
            if not self.reap():
                running = self.engine.registers.running_jobs()
                slot = running.get((self.queue, self.tag), self._completion.slot)
                self._completion = Completion(slot=slot)
            return JobStatus(min(self._completion.slot, JobStatus.FURTHER))

    @property
    def output_status(self) -> OutputStatus:
        with self.engine.lock:
            pending = self.status is JobStatus.PENDING
            if self.finished:
                return OutputStatus.DEFAULT if self._taken else OutputStatus.DONE
            return OutputStatus.PENDING if pending else OutputStatus.RUNNING

    @property
    def _ended(self) -> Completion:
        if (error := self.exception()) is not None:
            raise error
        return self._completion

    @property
    def cycles(self) -> int:
        """From the CCU's start to its finish."""
        return self._ended.cycles

    @property
    def rtl_cycles(self) -> int:
        return self._ended.rtl_cycles

    @property
    def slot(self) -> Slot:
        return Slot(self._ended.slot)

    @property
    def upload_ps(self) -> int:
        """When it took its slot, and its upload began."""
        return self._ended.upload_ps

    @property
    def start_ps(self) -> int:
        return self._ended.start_ps

    @property
    def finish_ps(self) -> int:
        return self._ended.finish_ps

    @property
    def profile(self) -> Array | None:
        """A `PROFILE` record for each layer, if `submit` asked for them."""
        self.exception()
        return self._profile
