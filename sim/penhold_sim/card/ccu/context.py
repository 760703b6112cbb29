"""What the parts of a CCU share: the blocks round them, and the job in hand."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import simpy

from penhold.spec.chip import Chip
from penhold.spec.commands import Command
from penhold.spec.formats import PrimitiveType
from penhold.spec.isa import Base, CollectiveKind, Engine, Matrix, Work
from penhold.spec.job import Binding, Launch, ccu_name
from penhold.spec.views import Span
from penhold_sim.card.ccu.datapath import Datapath
from penhold_sim.card.ccu.meetings import Meetings
from penhold_sim.card.memories.address_space import DeviceMemory
from penhold_sim.card.trace import Trace

Guard = Callable[[Callable[[], None]], Callable[[simpy.Event], None]]
"""Makes a SimPy callback of an action, which runs only while the job does and may fail it."""

# At the memories' arbiters. CCUs that share a port take turns, a transfer at a time.
_LINK_PORTS = (*range(8), *range(18, 26))
_STAGE_PORTS = (14, 15, *range(26, 31))
_SEQUENCER_PORTS = (10, 11, 12, 13)


class Cpu(Protocol):
    def call(self, command: Command, bases: Mapping[Base, Binding]) -> simpy.Event: ...


class Network(Protocol):
    def collective(
        self,
        kind: CollectiveKind,
        type: PrimitiveType,
        count: int,
        cards: int,
        source_address: int,
        target_address: int,
        channel: int,
        first: int = 0,
        stride: int = 1,
    ) -> simpy.Event: ...


@dataclass(frozen=True)
class Blocks:
    env: simpy.Environment
    chip: Chip
    index: int
    memory: DeviceMemory
    datapath: Datapath | None  # None in timing-only mode
    cpu: Cpu | None
    network: Network | None
    trace: Trace | None
    seed: int
    time_on_rtl: Callable[[Matrix, str], int] | None = None  # in timing-only mode


class Job:
    """One CCU's run of a program, as `member` of the job's CCUs. Cycles count from the start."""

    def __init__(self, blocks: Blocks, launch: Launch, meetings: Meetings, member: int) -> None:
        self.blocks = blocks
        self.launch = launch
        self.meetings = meetings
        self.member = member
        link = blocks.index % blocks.chip.links
        self.ports = [_LINK_PORTS[link]] * len(Engine)
        self.ports[Engine.STAGE] = _STAGE_PORTS[link % len(_STAGE_PORTS)]
        self.sequencer_port = _SEQUENCER_PORTS[link % len(_SEQUENCER_PORTS)]
        self.env = blocks.env
        self.start_ps = int(blocks.env.now)
        self.cycle_ps = blocks.chip.ccu.cycle_ps
        self.sizes = [launch.bases[base].size_bytes if base in launch.bases else 0 for base in Base]
        self.sizes[Base.L1] = blocks.chip.l1.size
        self.cycle = 0  # the next clock edge, or this one
        self._now_ps = self.start_ps

    def read_clock(self) -> None:
        """Whatever wakes the CCU does this first."""
        self._now_ps = now_ps = int(self.env.now)
        self.cycle = -((self.start_ps - now_ps) // self.cycle_ps)

    def time_ps(self, cycle: int) -> int:
        return self.start_ps + cycle * self.cycle_ps

    def until(self, cycle: int) -> simpy.Event:
        return simpy.Timeout(self.env, self.start_ps + cycle * self.cycle_ps - self._now_ps)

    def fetch(self, span: Span) -> simpy.Event:
        """The time that the sequencer takes to read."""
        return self.blocks.memory.transfer(span, False, self.sequencer_port)

    def transfer(
        self, engine: Engine, span: Span, write: bool, max_bytes_per_s: float
    ) -> simpy.Event:
        port = self.ports[engine]
        return self.blocks.memory.transfer(span, write, port, max_bytes_per_s)

    def layer_label(self, layer: int) -> str:
        names = self.launch.layer_names
        return names[layer] if layer < len(names) else str(layer)

    def layer_name(self, layer: int) -> str:
        label = self.layer_label(layer)
        return f"layer '{label}'" if self.launch.layer_names else f"layer {label}"

    def describe(self, work: Work, position: int, layer: int) -> str:
        what = f"{type(work).__name__} on {work.engine.name}"
        if self.meetings.ccus > 1:
            what += f" of {ccu_name(self.blocks.index)}"
        return f"instruction {position} ({what}, {self.layer_name(layer)})"
