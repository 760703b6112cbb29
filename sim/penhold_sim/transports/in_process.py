"""The EMU transport: a card in this process, and the host's end of its link."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import simpy

from penhold.driver.transport import (
    AddressSpace,
    DeviceType,
    Direction,
    HostMemory,
    TransportLost,
    check_access,
)
from penhold.errors import InputError
from penhold.spec.chip import ChipSource, Settings, load_chip
from penhold.spec.matrix import MatrixUnit
from penhold.spec.registers import config, monitor
from penhold_sim.card.card import Card
from penhold_sim.card.clockwork import Clockwork
from penhold_sim.card.host_interface.host import HostMapping
from penhold_sim.card.matrix.model import ModelMatrixUnit
from penhold_sim.card.monitor import Monitor
from penhold_sim.transports.access_log import open_log

Path = str | os.PathLike[str]
END_OF_TIME_PS = 1 << 63


def open_transport(
    *,
    chip: ChipSource = "edge",
    settings: Settings = (),
    backend: str = "model",
    rtl_dir: Path | None = None,
    rtl_layers: str | None = None,
    replay_path: Path | None = None,
    access_log: Path | None = None,
    env: simpy.Environment | None = None,
    **card_options: Any,
) -> "EmuTransport":
    """A new card. Cards that are given one `env` share their time. See `Card` for the rest."""
    if unknown := sorted(set(card_options) - set(inspect.getfullargspec(Card).kwonlyargs)):
        raise InputError(f"a card has no option '{unknown[0]}'; see help(penhold.open_device)")
    described = load_chip(chip, settings)
    units: Callable[[], MatrixUnit] = partial(ModelMatrixUnit, described.array)
    rtl: dict[str, Any] = {"rtl_dir": rtl_dir, "rtl_layers": rtl_layers, "replay_path": replay_path}
    if backend != "model" or any(rtl.values()):
        from penhold_sim.cosim.backends import matrix_unit_factory

        rtl["timing_only"] = card_options.get("timing_only", False)
        units = matrix_unit_factory(backend, described.array, **rtl)
    with ExitStack() as files:
        if access_log is not None:
            card_options["log"] = open_log(access_log, files)
        transport = EmuTransport(Card(env or simpy.Environment(), described, units, **card_options))
        transport.files = files.pop_all()
    return transport


class EmuTransport:
    """Time moves only inside this object's calls."""

    kind = DeviceType.EMU

    def __init__(self, card: Card) -> None:
        self.card = card
        self.files = ExitStack()
        self._env = card.env
        self._clockwork = Clockwork.of(card.env)
        self._host = card.function.host
        self._monitor = Monitor(card)
        self._addresses = AddressSpace()
        self._cut_short_by: str | None = None

    def read(self, region: int, offset: int, size_bytes: int) -> bytes:
        check_access(region, offset, size_bytes)
        if region == monitor.REGION:
            return self._monitor.read(offset, size_bytes)
        self.card.controller.note_issue(region, offset)
        self._finish(self.card.link.mmio_read(size_bytes))
        return self.card.controller.read(region, offset, size_bytes)

    def write(self, region: int, offset: int, data: bytes) -> None:
        check_access(region, offset, len(data))
        controller, data = self.card.controller, bytes(data)
        if region == monitor.REGION:
            self._monitor.write(offset, data)
        elif region == config.REGION:  # not posted: the host waits for its completion
            self._finish(self.card.link.mmio_read(len(data)))
            controller.write(region, offset, data)
        else:
            controller.note_issue(region, offset, data)
            arrival = self.card.link.mmio_write(len(data))
            arrival.callbacks.append(lambda _: controller.write(region, offset, data))
            self.stall()

    def stall(self) -> None:
        """With jitter, the host may be held up after a posted write."""
        if stall_ps := self.card.function.jitter.delay_ps(20):
            self._finish(self._env.timeout(stall_ps))

    def map(self, size_bytes: int, direction: Direction) -> HostMemory:
        memory = HostMemory(self._addresses.take(size_bytes), np.zeros(size_bytes, np.uint8))
        access = direction.card_reads, direction.card_writes
        self._host.map(HostMapping(memory.address, size_bytes, *access, memory.data))
        return memory

    def unmap(self, memory: HostMemory) -> None:
        self._host.unmap(memory.address)

    def time_ps(self) -> int:
        return int(self._env.now)

    def wait_interrupt(self, timeout_ps: int) -> int:
        if self.time_ps() + timeout_ps > END_OF_TIME_PS:
            raise TransportLost("the card's clock ends after 106 days; open the device again")
        if timeout_ps:
            self.run_until(lambda: bool(self._host.interrupts), self.time_ps() + timeout_ps)
        return self._host.take_interrupts()

    def reset(self) -> None:
        self._finish(self.card.link.mmio_read(4))  # posted writes land first
        self.card.controller.reset(function_level=True)

    def close(self) -> None:
        self.files.close()

    def run_until(self, stop: Callable[[], bool], deadline_ps: int) -> bool:
        """Run the card until `stop()` (True) or the deadline (False), leaving no timer behind."""
        peek, step = self._env.peek, self._env.step
        with self._simulating(), self._clockwork.held_to(deadline_ps):
            while not stop():
                if peek() > deadline_ps:
                    self._finish(self._env.timeout(max(0, deadline_ps - self.time_ps())))
                    return False
                step()
            if lead_ps := self._clockwork.lead_ps:
                self._finish(self._env.timeout(lead_ps))
        return True

    def _finish(self, event: simpy.Event) -> None:
        with self._simulating():
            while not event.processed:
                self._env.step()

    @contextmanager
    def _simulating(self) -> Iterator[None]:
        """An exception, such as Ctrl-C, leaves an event half done, so the card cannot go on."""
        if self._cut_short_by:
            raise TransportLost(
                f"{self._cut_short_by} cut the card's simulation short; open the device again"
            )
        try:
            yield
        except BaseException as error:
            self._cut_short_by = type(error).__name__
            raise
