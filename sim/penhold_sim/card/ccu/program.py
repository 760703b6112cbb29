"""A decoded program, with all that can be known of each instruction before it runs."""

from array import array
from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter

from msgspec import Struct

from penhold.errors import Fault, ProgramError
from penhold.spec.chip import Chip
from penhold.spec.chip.ccu import MOST_CCUS
from penhold.spec.encoding import decode, from_numbers, layout
from penhold.spec.footprint import Touch, footprint
from penhold.spec.isa import (
    READ_ONLY,
    Assign,
    Barrier,
    Fence,
    Instruction,
    Lookup,
    Loop,
    Meet,
    Modify,
    Part,
    Route,
    Wait,
    Work,
)
from penhold.support.garbage_collection import collector_paused
from penhold_sim.card.ccu.core.records import FAR, MEETINGS, Op
from penhold_sim.card.ccu.forms import Form, Forms
from penhold_sim.card.ccu.legality import check

_MOST_RESOLVED = 1 << 15
_FOLLOWED = Loop | Assign | Lookup | Route | Barrier  # by Python's part of the sequencer


class Control(Struct, gc=False):
    """A legal instruction for the sequencer, with the record that its kernel takes."""

    instruction: Instruction
    record: "array[int]"
    address: int


class Task(Struct, gc=False):
    """The same for one of the engines."""

    work: Work
    record: "array[int]"
    address: int
    form: Form
    touches: list[Touch]


class Modified(Struct, gc=False):
    """An instruction with its `Modify` prefixes, which waits for the registers' values."""

    kind: type[Instruction]
    numbers: list[int]
    prefixes: list[Modify]
    key: Callable[[list[int]], object]  # the values that it depends on

    def resolve(self, registers: list[int]) -> Instruction:
        numbers = self.numbers.copy()
        for prefix in self.prefixes:
            numbers[prefix.field] += registers[prefix.register] * prefix.factor
            if not abs(numbers[prefix.field]) < 1 << 63:
                raise ProgramError(Fault.ILLEGAL_INSTRUCTION, "a modified field overflows")
        return from_numbers(self.kind, numbers)


class Program:
    """`steps[i]` is instruction i, its record is at `addresses[i]`, and its bytes end at `ends[i]`.
    The kernel needs nothing more, but at the positions in `stops`."""

    def __init__(self, code: bytes, chip: Chip, offset: int = 0) -> None:
        self.offset, self.size_bytes = offset, len(code)  # of a part, in the whole program
        self.forms = Forms(chip)
        self._chip = chip
        self._resolved: dict[tuple[int, object], Task | Control] = {}
        self.steps: list[Task | Control | Modified] = []
        self.addresses, self.ends = array("q"), array("q")
        self.stops: list[int] = []
        prefixes: list[Modify] = []
        prepared: dict[int, Task | Control] = {}  # by the decoder's objects, which it keeps
        for position, (end, instruction) in enumerate(decode(code)):
            self.ends.append(end)
            if type(instruction) is Modify:
                prefixes.append(instruction)
            elif prefixes:
                self.steps.append(_modified(instruction, prefixes))
                self.addresses.append(0)
                self.stops.append(position)
                prefixes = []
                continue
            if (step := prepared.get(id(instruction))) is None:
                step = self._prepare(instruction, position)
                if isinstance(instruction, _FOLLOWED):
                    self.stops.append(position)
                else:
                    prepared[id(instruction)] = step
            self.steps.append(step)
            self.addresses.append(step.address)
        if prefixes:
            raise ProgramError(Fault.ILLEGAL_INSTRUCTION, "the program ends in a prefix")
        self.stops.append(len(self.steps))

    def resolve(self, step: Modified, position: int, registers: list[int]) -> Task | Control:
        """Most come round again with the same registers, in a later pass or job. The caller keeps
        the result for as long as the kernel needs its record."""
        if (known := self._resolved.get(key := (position, step.key(registers)))) is None:
            if len(self._resolved) == _MOST_RESOLVED:
                self._resolved.clear()
            known = self._resolved[key] = self._prepare(step.resolve(registers), position)
        return known

    def _prepare(self, instruction: Instruction, position: int) -> Task | Control:
        try:
            if isinstance(instruction, Work):
                return self._task(instruction)
            check(instruction, self._chip)
        except ProgramError as error:
            where = f"instruction {position} ({type(instruction).__name__})"
            raise ProgramError(error.fault, f"{where}: {error.detail}") from None
        record = array("q", _words(instruction))
        return Control(instruction, record, record.buffer_info()[0])

    def _task(self, work: Work) -> Task:
        form, touches = self.forms.of(work), footprint(work, self._chip.array.cols)
        record = array("q", (Op.WORK, form.address, work.layer))
        for touch, (low, _) in zip(touches, form.bounds, strict=True):
            base, offset = touch.base, touch.offset
            if (below := offset + low < 0) or (touch.write and base in READ_ONLY):
                fault = "reaches below" if below else "writes to read-only"
                raise ProgramError(Fault.BAD_ADDRESS, f"it {fault} {base.name}")
            record.append(offset if offset < FAR else FAR)
        return Task(work, record, record.buffer_info()[0], form, touches)


@lru_cache(maxsize=32)
@collector_paused()
def load_programs(code: bytes, chip: Chip) -> list[Program]:
    """One for each of the CCUs that run it."""
    parts: list[Part] = []
    for _, instruction in decode(code):
        if not isinstance(instruction, Part):
            break
        if instruction.offset + instruction.size_bytes > len(code) or len(parts) == MOST_CCUS:
            raise ProgramError(Fault.ILLEGAL_INSTRUCTION, f"part {len(parts)} is out of range")
        parts.append(instruction)
    programs = [Program(code[p.offset : p.offset + p.size_bytes], chip, p.offset) for p in parts]
    return programs or [Program(code, chip)]


def _modified(instruction: Instruction, prefixes: list[Modify]) -> Modified:
    formats = layout(type(instruction)).formats
    if any(formats[prefix.field : prefix.field + 1] not in ("i", "q") for prefix in prefixes):
        raise ProgramError(Fault.ILLEGAL_INSTRUCTION, "a prefix names no offset, extent or count")
    numbers = layout(type(instruction)).flatten(instruction)
    key = itemgetter(*{prefix.register for prefix in prefixes})
    return Modified(type(instruction), numbers, prefixes, key)


def _words(instruction: Instruction) -> tuple[int, ...]:
    match instruction:
        case Wait(engine, on, lag):
            return Op.WAIT, engine, on, lag
        case Meet(engine, lag):
            return Op.WAIT, engine, MEETINGS, lag
        case Fence():
            return (Op.FENCE,)
        case Route() | Barrier():
            return (Op.FENCE_FOR_WORK,)
    return (Op.PASS,)
