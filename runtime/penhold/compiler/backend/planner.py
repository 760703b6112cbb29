"""Gives every buffer its place in SRAM, DRAM or the spare part of a large L1."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from penhold.compiler.backend.options import BackendOptions
from penhold.compiler.constants import is_constant
from penhold.compiler.graph import Declared, MoveRows, Node, ReadIndex, Repeat, walk
from penhold.compiler.view import Buffer, Kind
from penhold.errors import ErrorCode, InputError
from penhold.spec.calbin import Constant
from penhold.spec.casts import pack
from penhold.spec.chip import Chip
from penhold.spec.formats import Array
from penhold.spec.isa import Base
from penhold.spec.job import SRAM_BASES

ALIGNMENT = 256
_COOLING = 3  # nodes for which freed memory is left alone if possible, so that kernels can overlap
_TILES_SHARE = 4  # tiles keep at least this share of L1,
_TILES_SUMS = 4  # and this many times what the accumulators hold
_SUM_BYTES = 4


class Home(NamedTuple):
    base: Base
    offset: int

    @property
    def in_dram(self) -> bool:
        return self.base is not Base.L1 and self.base not in SRAM_BASES


@dataclass
class Life:
    """A scratch buffer's first and last nodes, as positions and as themselves."""

    first: int
    last: int
    born: Node
    dies: Node


class Memory:
    """Homes, and how much of each base register's range they take."""

    def __init__(self) -> None:
        self.homes: dict[Buffer, Home] = {}
        self.sizes: dict[Base, int] = {}

    def append(self, buffer: Buffer, base: Base) -> None:
        self.put(buffer, Home(base, self.sizes.get(base, 0)))

    def put(self, buffer: Buffer, home: Home) -> None:
        self.homes[buffer] = home
        self.sizes[home.base] = max(self.sizes.get(home.base, 0), home.offset + _padded(buffer))


def steering_buffers(nodes: Sequence[Node]) -> set[Buffer]:
    read = {node.source.buffer for node in walk(nodes) if isinstance(node, ReadIndex)}
    return read | {node.indices.buffer for node in walk(nodes) if isinstance(node, MoveRows)}


def plan_shared(
    nodes: Sequence[Node], chip: Chip, options: BackendOptions
) -> tuple[Memory, list[Constant]]:
    """The constants and the state of all sub-models, in the order of their first use."""
    memory = Memory()
    memory.sizes = {Base.CONSTANTS: 0, Base.SRAM_CONSTANTS: 0, Base.STATE: 0}
    constants = []
    steering = steering_buffers(nodes)
    buffers = dict.fromkeys(v.buffer for node in nodes for v in (*node.reads(), *node.writes()))
    in_sram = _sram_constants(buffers, nodes, chip, options)
    for buffer in buffers:
        if buffer.kind is Kind.STATE:
            memory.append(buffer, Base.STATE)
        elif buffer.kind is Kind.CONSTANT and buffer.size:
            memory.append(buffer, Base.SRAM_CONSTANTS if buffer in in_sram else Base.CONSTANTS)
            load = buffer.load and partial(_bytes, buffer)
            steers = buffer in steering and load is not None
            constants.append(Constant(*memory.homes[buffer], buffer.size_bytes, load, steers))
    if memory.sizes[Base.SRAM_CONSTANTS] > chip.sram.size:
        raise _no_room(
            "the constants placed in SRAM", memory.sizes[Base.SRAM_CONSTANTS], chip.sram.size
        )
    return memory, constants


def _sram_constants(
    buffers: Iterable[Buffer], nodes: Sequence[Node], chip: Chip, options: BackendOptions
) -> set[Buffer]:
    """Those placed there. Then, in up to half of SRAM, those that each pass of a loop reads."""
    wishes = {b: options.placement(b.name) for b in buffers if b.kind is Kind.CONSTANT}
    chosen = {buffer for buffer, wish in wishes.items() if wish == "sram"}
    room = chip.sram.size // 2 - sum(map(_padded, chosen))
    loops = (n for n in nodes if isinstance(n, Repeat) and isinstance(n.count, int) and n.count > 1)
    for buffer in dict.fromkeys(v.buffer for loop in loops for v in loop.reads() if is_constant(v)):
        if not wishes[buffer] and _padded(buffer) <= room:
            chosen.add(buffer)
            room -= _padded(buffer)
    return chosen


def slot_sram_bytes(chip: Chip, shared: Memory, ccus: int) -> int:
    """The SRAM that one job has to itself: an equal part for each of its CCUs."""
    left = (chip.sram.size - shared.sizes[Base.SRAM_CONSTANTS]) // chip.ccu.count
    return (left - left % 4096) * ccus


def spare_l1_bytes(chip: Chip, sram_bytes: int, ccus: int) -> int:
    """Of an L1 that is larger than the job's SRAM, what tiles have no use for. CCUs that share a
    job cannot reach each other's."""
    array, size = chip.array, chip.l1.size
    sums_bytes = _SUM_BYTES * array.count * array.accumulator_rows * array.cols
    spare = size - max(size // _TILES_SHARE, _TILES_SUMS * sums_bytes)
    return max(spare, 0) if ccus == 1 and size > sram_bytes else 0


def plan_scratch(
    memory: Memory, nodes: Sequence[Node], sram_bytes: int, l1_bytes: int, options: BackendOptions
) -> dict[Buffer, Life]:
    """Put each scratch buffer in SRAM if there is room, in place of its source if need be, and
    otherwise in the first `l1_bytes` of L1."""
    lives, placed = _lives(nodes), list[Buffer]()
    outside_l1 = _needed_outside_l1(nodes) if l1_bytes else set()
    for buffers in _by_need(nodes, lives):
        live: list[Buffer] = []
        for buffer in buffers:
            life = lives[buffer]
            live = [other for other in live if lives[other].last >= life.first - _COOLING]
            taken = [
                b for b in placed if lives[b].first <= life.last and lives[b].last >= life.first
            ]
            in_use = [other for other in live if lives[other].last >= life.first]
            wish = options.placement(buffer.name)
            home = None
            if wish != "dram":
                home = (
                    _gap(memory, buffer, Base.SRAM_SCRATCH, live + taken, sram_bytes)
                    or _gap(memory, buffer, Base.SRAM_SCRATCH, in_use + taken, sram_bytes)
                    or (None if taken else _in_place(memory, buffer, lives, in_use))
                )
            if home is None and wish == "sram":
                raise _no_room(f"'{buffer.name}'", buffer.size_bytes, sram_bytes)
            if l1_bytes and not (home or wish or buffer in outside_l1):
                home = _gap(memory, buffer, Base.L1, in_use + taken, l1_bytes)
            home = home or _gap(memory, buffer, Base.SCRATCH, live + taken, 1 << 62)
            assert home is not None
            memory.put(buffer, home)
            live.append(buffer)
        placed += buffers
    return lives


def _needed_outside_l1(nodes: Sequence[Node]) -> set[Buffer]:
    """The sequencer, the control CPU and the network port do not reach L1."""
    others = (node for node in walk(nodes) if not isinstance(node, Declared | MoveRows | Repeat))
    views = (view for node in others for view in (*node.reads(), *node.writes()))
    return {view.buffer for view in views} | steering_buffers(nodes)


def _by_need(nodes: Sequence[Node], lives: dict[Buffer, Life]) -> list[list[Buffer]]:
    """The turns in which buffers choose: what an overlapped loop carries from pass to pass, what
    an inner loop reads or scatters rows to, and the rest."""
    turns: dict[Buffer, int] = {}
    for outer in (node for node in nodes if isinstance(node, Repeat)):
        for loop in (node for node in walk(outer.body) if isinstance(node, Repeat)):
            carried = {view.buffer for view in loop.writes() if loop.overlapped}
            scattered = (node.target for node in loop.body if isinstance(node, MoveRows))
            for view in (*loop.reads(), *scattered):
                turns[view.buffer] = min(turns.get(view.buffer, 1), view.buffer not in carried)
    return [[buffer for buffer in lives if turns.get(buffer, 2) == turn] for turn in range(3)]


def _lives(nodes: Sequence[Node]) -> dict[Buffer, Life]:
    """In order of birth. What is used both in and out of a loop lives through all of it."""
    lives: dict[Buffer, Life] = {}
    loops = []
    for position, node in enumerate(walk(nodes)):
        buffers = {
            v.buffer: None for v in (*node.reads(), *node.writes()) if v.buffer.kind is Kind.SCRATCH
        }
        if isinstance(node, Repeat):
            loops.append((position, position + sum(1 for _ in walk(node.body)), buffers))
            continue
        for buffer in buffers:
            life = lives.setdefault(buffer, Life(position, position, node, node))
            life.last, life.dies = position, node
    for start, end, buffers in loops:
        for life in (lives[buffer] for buffer in buffers):
            if life.first <= start or life.last > end:
                life.first, life.last = min(life.first, start), max(life.last, end + 1)
    return dict(sorted(lives.items(), key=lambda item: item[1].first))


def _gap(
    memory: Memory, buffer: Buffer, base: Base, others: Iterable[Buffer], limit: int
) -> Home | None:
    """The lowest place in `base` that none of `others` takes."""
    homes = ((memory.homes[other], other) for other in others)
    offset, size = 0, _padded(buffer)
    for start, taken in sorted((h.offset, _padded(other)) for h, other in homes if h.base is base):
        if start >= offset + size:
            break
        offset = max(offset, start + taken)
    return Home(base, offset) if offset + size <= limit else None


def _in_place(
    memory: Memory, buffer: Buffer, lives: dict[Buffer, Life], in_use: list[Buffer]
) -> Home | None:
    """The SRAM of a tensor whose last use is to be read, tile for tile, as `buffer` is written."""
    life = lives[buffer]
    if not isinstance(life.born, Declared):
        return None
    arguments = life.born.kernel.arguments
    mine = [argument for argument in arguments if argument.view.buffer is buffer]
    for other in in_use:
        theirs = [argument for argument in arguments if argument.view.buffer is other]
        home = memory.homes[other]
        ends_here = lives[other].last == life.first and lives[other].dies is life.born
        if len(mine) != 1 or len(theirs) != 1 or theirs[0].stored or not ends_here:
            continue
        new, old = mine[0].view, theirs[0].view
        alike = (new.strides, new.type.bits, mine[0].axes) == (
            old.strides,
            old.type.bits,
            theirs[0].axes,
        )
        unclaimed = sum(memory.homes[each] == home for each in in_use) == 1
        if (
            home.base is Base.SRAM_SCRATCH
            and alike
            and unclaimed
            and new.shape == old.shape
            and new.covers_buffer
            and old.covers_buffer
        ):
            return home
    return None


def _padded(buffer: Buffer) -> int:
    return buffer.size_bytes + -buffer.size_bytes % ALIGNMENT


def _bytes(buffer: Buffer) -> Array:
    assert buffer.load is not None
    return pack(buffer.load(), buffer.type)


def _no_room(what: str, needed: int, room: int) -> InputError:
    return InputError(
        f"{what} would take {needed:,} bytes of SRAM, where {room:,} are shared by all live "
        "tensors; place less there, or raise sram.size",
        ErrorCode.INVALID_CONFIGURATION,
    )
