"""What an instruction's shape decides, wherever its operands lie: its legality and its time.

A program has many instructions and few shapes, so each is checked and timed only once.
"""

import struct
from array import array
from math import ceil, gcd, lcm, prod

from msgspec import Struct
from msgspec.structs import replace

from penhold.spec.chip import Chip
from penhold.spec.footprint import Touch, footprint
from penhold.spec.isa import (
    READ_ONLY,
    Call,
    Channels,
    Collective,
    Copy,
    Engine,
    Matrix,
    Operand,
    Region,
    ScaledMatrix,
    Signal,
    Vector,
    Work,
)
from penhold.spec.job import SRAM_BASES
from penhold.spec.l1 import stream
from penhold.spec.timing import Cost, DmaTime, array_share, matrix_cost, vector_cost
from penhold_sim.card.ccu.core.records import FAR, Timing
from penhold_sim.card.ccu.legality import check
from penhold_sim.card.memories.streams import DIMENSIONS

_FORM_HEAD = struct.Struct("=4qd2q")
_NO_WALK = (0,) * (1 + 2 * DIMENSIONS)


class Form(Struct, eq=False, gc=False):
    work: Work  # of its instructions, as `Forms` moves them
    engine: Engine
    touches: list[Touch]  # of that
    bounds: list[tuple[int, int]]  # of each touch, from its offset
    address: int = 0  # of its `FORM` record
    cycles: int = 0  # with no memory in the way
    stall_cycles: int = 0  # more, in which it waits for L1's banks with no other engine at work
    wide_cycles: int = 0  # of a vector unit with twice the lanes
    need: float = 0  # the part of its time that its busiest bank works
    macs: int = 0
    is_float: bool = False  # of a matrix instruction
    scaled_weights: int = 0
    elements: int = 0  # rows that enter the array, or elements that enter the vector unit
    l1_bytes: int = 0  # of the words that it streams


class Forms:
    def __init__(self, chip: Chip) -> None:
        self._chip = chip
        self._dma = DmaTime(chip)
        self._grain = lcm(8, chip.l1.bank_bytes_per_cycle)
        self._known: dict[tuple[Work, int], Form] = {}
        self._records: list[array[int]] = []
        self.by_address: dict[int, Form] = {}

    def of(self, work: Work) -> Form:
        """Raises `ProgramError` if the instruction is illegal."""
        key = self._moved(work), work.macs if isinstance(work, Vector) else 0
        if (form := self._known.get(key)) is None:
            form = self._known[key] = self._form(*key)
        return form

    def _moved(self, work: Work) -> Work:
        """The instruction in layer 0, with each operand at the same place in the first word."""
        near = self._operand
        if isinstance(work, Copy):
            source, target = self._region(work.source), self._region(work.target)
            return replace(work, layer=0, source=source, target=target)
        if isinstance(work, Vector):
            a, b, c, result = near(work.a), near(work.b), near(work.c), near(work.target)
            return replace(work, layer=0, a=a, b=b, c=c, target=result)
        if isinstance(work, ScaledMatrix):
            scales, zero_points = self._offset(work.scales), self._offset(work.zero_points)
            work = replace(work, scales=scales, zero_points=zero_points)
        if isinstance(work, Matrix):
            return replace(
                work,
                layer=0,
                activations=near(work.activations),
                weights=near(work.weights),
                result=near(work.result),
                bias=self._channels(work.bias),
                scale=self._channels(work.scale),
                zero_point=self._channels(work.zero_point),
            )
        return work

    def _region(self, region: Region) -> Region:
        offset = 0 if region.base else region.offset % self._grain
        return Region(region.base, offset, region.strides)

    def _operand(self, operand: Operand) -> Operand:
        return Operand(operand.type, operand.offset % self._grain, operand.strides, operand.origin)

    def _channels(self, channels: Channels) -> Channels:
        return Channels(self._offset(channels.offset), channels.stride)

    def _offset(self, offset: int) -> int:
        """Of an operand that may be absent."""
        return offset if offset == -1 else offset % self._grain

    def _form(self, work: Work, vector_macs: int) -> Form:
        check(work, self._chip)
        touches = footprint(work, self._chip.array.cols)
        form = Form(work, work.engine, touches, [replace(t, offset=0).bounds() for t in touches])
        if isinstance(work, Copy):
            self._time_copy(form, touches)
        elif isinstance(work, Matrix):
            self._time_product(form, work)
        elif isinstance(work, Vector):
            self._take_cost(form, vector_cost(self._chip, work))
            form.elements, form.macs = prod(work.shape), vector_macs
        self._records.append(record := _record(form))
        form.address = record.buffer_info()[0]
        self.by_address[form.address] = form
        return form

    def _time_product(self, form: Form, work: Matrix) -> None:
        array = self._chip.array
        self._take_cost(form, matrix_cost(self._chip, work))
        m = prod(work.shape[: len(work.shape) - work.depth])
        k = prod(work.shape) // m
        rows, columns = array_share(array, m, work.columns)
        form.macs, form.is_float = m * k * work.columns, work.activations.type.is_float
        form.elements = rows * -(-k // array.rows) * -(-columns // array.cols)
        if isinstance(work, ScaledMatrix):  # arrays that share the rows each load all weights
            form.scaled_weights = k * work.columns * -(-m // rows)

    def _take_cost(self, form: Form, cost: Cost) -> None:
        form.cycles, form.stall_cycles = cost.cycles, cost.stall_cycles
        form.wide_cycles = cost.wide_cycles
        cycles = self._chip.ccu.issue_cycles + cost.cycles + cost.stall_cycles
        self._use_l1(form, cost.words, cost.bank_cycles, cycles)

    def _time_copy(self, form: Form, touches: list[Touch]) -> None:
        dma, l1 = self._dma, self._chip.l1
        words = predicted = 0.0
        port_cycles = 0  # a copy within L1 reads and writes through its engine's one port
        for touch in touches:
            if touch.base:
                span = touch.span()
                cycles = dma.engine_cycles(prod(span.counts), span.run_bytes)
                in_dram = touch.base not in SRAM_BASES
                predicted = max(predicted, dma.cycles(span.size_bytes, span.run_bytes, in_dram))
            else:
                walk = zip(touch.shape, touch.strides, strict=True)
                words += stream(l1, touch.offset, touch.item_bytes, walk).words
                port_cycles += dma.engine_cycles(1, touch.item_bytes * prod(touch.shape))
                cycles = port_cycles
            form.cycles = max(form.cycles, cycles)
        if words:
            form.stall_cycles = max(ceil(words / l1.banks) - form.cycles, 0)
            cycles = max(predicted, form.cycles + form.stall_cycles)
            self._use_l1(form, words, words / l1.banks, cycles)

    def _use_l1(self, form: Form, words: float, bank_cycles: float, cycles: float) -> None:
        form.l1_bytes = round(words) * self._chip.l1.bank_bytes_per_cycle
        form.need = min(bank_cycles / cycles, 1)


def _record(form: Form) -> "array[int]":
    is_copy = isinstance(form.work, Copy)
    transfers = is_copy * sum(touch.base != 0 for touch in form.touches)
    cycles = min(form.cycles, FAR), min(form.stall_cycles, FAR)
    head = form.engine, _timing(form.work), *cycles, form.need, transfers, len(form.touches)
    record = array("q", _FORM_HEAD.pack(*head))
    for touch, bounds in zip(form.touches, form.bounds, strict=True):
        record.extend(touch_words(touch, bounds, is_copy and touch.base != 0))
    return record


def touch_words(touch: Touch, bounds: tuple[int, int], is_moved: bool) -> tuple[int, ...]:
    """Its `TOUCH` record."""
    span, walk = touch.span(), _NO_WALK
    if is_moved:
        rest = (0,) * (DIMENSIONS - len(span.counts))
        walk = span.size_bytes, *span.counts[::-1], *rest, *span.strides[::-1], *rest
    reach = max(bounds[0], -FAR), min(bounds[1], FAR), gcd(*span.strides), min(span.run_bytes, FAR)
    return touch.base, touch.write, touch.base not in READ_ONLY, *reach, *walk


def _timing(work: Work) -> Timing:
    match work:
        case Copy():
            return Timing.MEMORY
        case Matrix():
            return Timing.ARRAY
        case Signal():
            return Timing.SIGNAL
        case Call() | Collective():
            return Timing.OUTSIDE
    return Timing.FORM
