"""A CCU runs one job at a time, alone or with others, from its launch to its profile or fault."""

from collections import Counter
from collections.abc import Callable, Sequence

import simpy

from penhold.errors import Fault, PenholdError, ProgramError
from penhold.spec.chip import Chip
from penhold.spec.formats import Array
from penhold.spec.isa import MAX_LAYERS, Base
from penhold.spec.job import CCU_COUNTERS, Launch
from penhold.spec.matrix import MatrixUnit
from penhold_sim.card.ccu.arrays import Arrays, Stopwatch
from penhold_sim.card.ccu.context import Blocks, Cpu, Job, Network
from penhold_sim.card.ccu.core.records import Note
from penhold_sim.card.ccu.datapath import Datapath
from penhold_sim.card.ccu.engines import Engines
from penhold_sim.card.ccu.meetings import Meetings
from penhold_sim.card.ccu.profile import IMBALANCE, combine, summarise
from penhold_sim.card.ccu.program import Program, load_programs
from penhold_sim.card.ccu.sequencer import Pause, Sequencer
from penhold_sim.card.ccu.state import Team
from penhold_sim.card.memories.address_space import DeviceMemory
from penhold_sim.card.native.backlog import Faults
from penhold_sim.card.trace import Trace

_FRESH_EACH_JOB = (Base.SCRATCH, Base.SRAM_SCRATCH, Base.OUTPUT)
_STARTED, _FED = int(Note.STARTED), int(Note.FED)


class Ccu:
    def __init__(
        self,
        env: simpy.Environment,
        chip: Chip,
        index: int,
        memory: DeviceMemory,
        matrix_units: Callable[[], MatrixUnit],
        *,
        cpu: Cpu | None = None,
        network: Network | None = None,
        timing_only: bool = False,
        trace: Trace | None = None,
        seed: int = 0,
    ) -> None:
        self.arrays = Arrays(chip.array, matrix_units)
        datapath = None if timing_only else Datapath(chip, memory.storage, self.arrays)
        timer = self.arrays.time if isinstance(matrix_units, Stopwatch) else None
        self.blocks = Blocks(env, chip, index, memory, datapath, cpu, network, trace, seed, timer)
        self.totals: Counter[str] = Counter()
        self.member: Member | None = None
        # If set, it gets this CCU's own profile of each shared job, by the time that it ended.
        self.shares: dict[int, Array] | None = None

    def abort(self) -> None:
        """Drop the job in hand, on all its CCUs. Its `done` never happens."""
        if self.member:
            self.member.run.stop()

    def activity(self) -> dict[str, str]:
        """What each busy engine is doing, by its name."""
        return self.member.engines.activity() if self.member and self.member.run.live else {}

    def counters(self) -> dict[str, int]:
        """Totals over the jobs that have finished."""
        return {name: self.totals[name] for name in CCU_COUNTERS}


class Run:
    """A job on its CCUs. `done` succeeds with its `PROFILE`, or fails with the first CCU's
    `ProgramError`, which stops them all."""

    def __init__(self, ccus: Sequence[Ccu], launch: Launch, hangs: bool = False) -> None:
        blocks = ccus[0].blocks
        self.live = True
        self.done = blocks.env.event()
        self.faults: Faults = []
        self._ccus, self._launch = ccus, launch
        meetings = Meetings(blocks.env, blocks.chip, len(ccus), blocks.seed)
        jobs = (Job(ccu.blocks, launch, meetings, index) for index, ccu in enumerate(ccus))
        team = Team(len(ccus))
        self.members = [Member(job, team, self) for job in jobs]
        self._left = len(ccus)
        for ccu, member in zip(ccus, self.members, strict=True):
            ccu.member = member
        self.members[-1].engines.state.ccu.hangs = hangs
        first = self.members[0]
        launched = first.job.until(blocks.chip.ccu.launch_cycles)
        launched.callbacks.append(first.guard(self._begin))

    def stop(self) -> None:
        self.live = False
        for member in self.members:
            member.engines.stop()

    def fail(self, error: PenholdError) -> None:
        """A fault in the values of earlier instructions comes before `error`."""
        if self.live:
            self.stop()
            try:
                self._settle()
            except ProgramError as earlier:
                error = earlier
            self.done.fail(error)

    def _settle(self) -> None:
        self._ccus[0].blocks.memory.storage.backlog.settle(self.faults)

    def _begin(self) -> None:
        blocks, launch = self._ccus[0].blocks, self._launch
        for base, binding in launch.bases.items():
            if not blocks.memory.holds(*binding):
                raise ProgramError(Fault.BAD_ADDRESS, f"{base.name} is bound outside the memory")
            if base in _FRESH_EACH_JOB:
                blocks.memory.storage.forget(*binding)
        if not 0 < launch.layers <= MAX_LAYERS:
            raise ProgramError(Fault.ILLEGAL_INSTRUCTION, f"a job has 1 to {MAX_LAYERS:,} layers")
        programs = load_programs(blocks.memory.read(*launch.program).tobytes(), blocks.chip)
        if len(programs) != len(self.members):
            counts = f"{len(programs)} CCUs, and was bound for {len(self.members)}"
            raise ProgramError(Fault.ILLEGAL_INSTRUCTION, f"the program is for {counts}")
        for member, program in zip(self.members, programs, strict=True):
            member.begin(program)

    def end(self, member: "Member") -> None:
        self._left -= 1
        job = member.job
        if self._left:
            job.meetings.halt(job.member, None)
            return
        self._settle()
        profiles: list[Array] = []
        layer = member.engines.state.ccu.last_layer
        for ccu, each in zip(self._ccus, self.members, strict=True):
            recorder = each.engines.recorder
            recorder.wait(IMBALANCE, layer, each.ended, job.cycle)
            profile, counters = summarise(
                recorder.log(), job.launch.layers, job.cycle, *profiles[:1]
            )
            ccu.totals.update(counters)
            profiles.append(profile)
            if ccu.shares is not None and len(self._ccus) > 1:
                ccu.shares[int(job.env.now)] = profile
        self.stop()
        self.done.succeed(combine(profiles))


class Member:
    """Drives one CCU's sequencer and engines from SimPy's callbacks and the kernel's notes."""

    def __init__(self, job: Job, team: Team, run: Run) -> None:
        self.job = job
        self.engines = Engines(job, team, self.guard)
        self.ended = 0
        self.run = run
        self._pause: Pause | None = None
        job.meetings.listeners.append(self.guard(self.engines.hear))

    def guard(self, action: Callable[[], None]) -> Callable[[simpy.Event], None]:
        def callback(event: simpy.Event) -> None:
            try:
                if not event.ok:
                    event.defused = True
                    assert isinstance(event.value, BaseException)
                    raise event.value
                if self.run.live:
                    self.job.read_clock()
                    action()
                    self._advance()
            except PenholdError as error:
                self.run.fail(error)

        return callback

    def begin(self, program: Program) -> None:
        self.job.read_clock()
        if self.job.blocks.datapath is not None:
            self.job.blocks.datapath.begin(self.job.launch.bases, self.job, self.run.faults)
        self.engines.begin(program, self._read)
        self._steps = Sequencer(self.engines, program).run()
        self._resume()
        self._advance()

    def _read(self, note: int, number: int, position: int, op: int, cycle: int) -> None:
        try:
            if note == _STARTED:  # by far the most common
                self.engines.start(position, op)
            else:
                self.job.read_clock()
                self.engines.read(note, number, position, op, cycle)
                if note == _FED:
                    self._advance()
        except PenholdError as error:
            self.run.fail(error)

    def _resume(self) -> None:
        self._pause = next(self._steps, None)
        if isinstance(self._pause, simpy.Event):
            self._pause.callbacks.append(self.guard(self._resume))
        elif self._pause is None:
            self.ended = self.job.cycle
            self.run.end(self)

    def _advance(self) -> None:
        while callable(self._pause):
            if not self._pause():
                self.engines.check_progress()
                return
            self._resume()
