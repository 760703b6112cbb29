"""Predicts the cycles of every candidate tiling of a kernel at once."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from penhold.compiler.backend.candidates import Candidates
from penhold.compiler.backend.geometry import Geometry, aligned, choose, geometry_of
from penhold.compiler.backend.options import BackendOptions
from penhold.compiler.kernel import Argument, Buffering, Kernel, Place
from penhold.compiler.view import Kind
from penhold.spec.isa import MAX_ELEMENTS, Engine
from penhold.spec.timing import DmaTime

_INSTRUCTION_CYCLES = 60  # what one more instruction is worth: its issue, fetch and simulation
_TRAFFIC_WEIGHT = 0.05  # hidden transfers still take energy, and bandwidth from the other CCU
_DRAM_WEIGHT = 0.3  # and those from DRAM take far more of both
_RESIDENT_SHARE = 64  # an input under this share of L1 is loaded in one piece,
_RESIDENT_LATENCIES = 8  # unless that takes longer than this many trips to DRAM


class Neighbours(NamedTuple):
    """What the kernels on each side of one can do while it runs."""

    beside_cycles: int  # of their work on the other compute engine
    lead_cycles: int  # of the work before it, in which its first constants can load


class Room(NamedTuple):
    """What every kernel of a sub-model has to work with."""

    l1_bytes: int
    stage_bytes: int
    alignment: int  # of a tile in L1
    dma: DmaTime
    options: BackendOptions
    preload_bytes: int = 0


class Tensor(NamedTuple):
    """An argument, with its figures for every candidate."""

    argument: Argument
    geometry: Geometry
    resident: bool
    in_dram: bool
    slots: Any  # that keep every engine busy
    slot_bytes: Any
    tiles: Any
    cycles: Any  # of one transfer
    staged_cycles: Any


class Plan(NamedTuple):
    """The candidates in one loop order: their costs, and each argument's slots and transfers."""

    cost: Any
    slots: list[Any]
    staged: list[Any]
    moves: list[Any]


class Forecast:
    """Unless `overlapped`, every argument has one slot, and the engines take turns."""

    def __init__(
        self,
        kernel: Kernel,
        candidates: Candidates,
        room: Room,
        in_dram: Sequence[bool],
        neighbours: Neighbours,
        overlapped: bool,
    ) -> None:
        self._kernel, self._candidates, self._room = kernel, candidates, room
        self._neighbours, self._overlapped = neighbours, overlapped
        self._preloaded = _preloaded(kernel, in_dram, room.preload_bytes * overlapped)
        self.tensors = list(map(self._tensor, kernel.arguments, in_dram))
        self.l1_bytes = sum(t.slot_bytes * t.slots for t in self.tensors)
        self._calls_busy: dict[Engine, Any] = {}
        self._calls_of_a_tile: Any = 0
        self._call_count: Any = 0
        every = range(len(kernel.axes))
        for call in kernel.calls:
            axes = [a for a in every if call.place is Place.BODY or a not in candidates.carried]
            count, cycles = candidates.tiles(axes), call.cycles(candidates.sizes)
            busy = count * cycles * candidates.share(axes)
            self._calls_busy[call.engine] = self._calls_busy.get(call.engine, 0) + busy
            self._calls_of_a_tile = self._calls_of_a_tile + cycles
            self._call_count = self._call_count + count

    def plan(self, order: list[int]) -> Plan:
        candidates = self._candidates
        l1_bytes, stage_bytes = self.l1_bytes, 0
        loading = storing = dram = prefetched = 0
        one_tile, instructions = self._calls_of_a_tile, self._call_count
        plan = Plan(None, [], [], [])
        for tensor in self.tensors:
            argument, axes = tensor.argument, tensor.geometry.axes
            slots, staged, ways = tensor.slots, False, argument.loaded + argument.stored
            moves = candidates.changes(axes, order + candidates.carried) if ways else 0
            if argument.loaded and not argument.stored and self._overlapped and not tensor.resident:
                slots, moves, l1_bytes = self._promote(tensor, order, slots, moves, l1_bytes)
                staged = self._stages(tensor, moves, stage_bytes)
            plan.slots.append(slots)
            plan.staged.append(staged)
            plan.moves.append(moves)
            if not ways:
                continue
            share, instructions = candidates.share(axes), instructions + ways * moves
            if staged is not False:
                stage_bytes = stage_bytes + staged * tensor.tiles * tensor.slot_bytes
                instructions = instructions + staged * tensor.tiles
            cycles = moves * share * choose(staged, tensor.staged_cycles, tensor.cycles)
            loading = loading + cycles if argument.loaded else loading
            storing = storing + cycles if argument.stored else storing
            if tensor.in_dram:
                dram = dram + ways * choose(staged, tensor.tiles, moves) * share * tensor.cycles
            one_tile = one_tile + ways * tensor.cycles
            if argument.view.buffer.kind is Kind.CONSTANT:
                prefetched = prefetched + tensor.cycles
        if self._overlapped:
            steady = reduce(np.maximum, [loading, storing, dram, *self._calls_busy.values()])
            total = self._with_ends(steady, one_tile, prefetched, l1_bytes)
        else:
            total = loading + storing + sum(self._calls_busy.values())
        if self._kernel.neighbours_lose:
            total = total + self._kernel.neighbours_lose(candidates.sizes)
        overheads = (
            _TRAFFIC_WEIGHT * (loading + storing)
            + _DRAM_WEIGHT * dram
            + _INSTRUCTION_CYCLES * instructions
        )
        return plan._replace(cost=total + overheads)

    def _with_ends(self, steady: Any, one_tile: Any, prefetched: Any, l1_bytes: Any) -> Any:
        """Add the filling and draining of the pipeline, and the overlap that neighbours lose."""
        share = l1_bytes / self._room.l1_bytes
        cycles = steady * (1 - 1 / self._candidates.tiles(range(len(self._kernel.axes)))) + one_tile
        # With half of L1 free, a kernel's first constants load during the one before it.
        hidden = np.minimum(prefetched, self._neighbours.lead_cycles) * (share <= 1 / 2)
        cycles = np.maximum(cycles - hidden, steady)
        crowded = share > (1 / 2 if self._kernel.uses_array else 1 / 5)
        return cycles + crowded * np.minimum(self._neighbours.beside_cycles, steady) / 2

    def _tensor(self, argument: Argument, in_dram: bool) -> Tensor:
        room, sizes = self._room, self._candidates.brief
        shared = any(other.alias is argument for other in self._kernel.arguments)
        resident = argument.buffering is Buffering.WHOLE or (
            not shared and self._is_loaded_whole(argument)
        )
        geometry = geometry_of(argument, resident)
        depth = 1 + argument.loaded + (argument.stored or shared)
        if argument.buffering in (Buffering.DOUBLE, Buffering.STAGED):
            depth = max(depth, 2)
        if argument.buffering is Buffering.SINGLE or not self._overlapped:
            depth = 1
        cycles = staged_cycles = 0
        if argument.role:
            size_bytes, run_bytes, pitch_bytes = geometry.runs(sizes, in_dram)
            cycles = room.dma.cycles(size_bytes, run_bytes, in_dram, pitch_bytes)
        else:
            size_bytes = geometry.size_bytes(sizes)
        if in_dram and argument.loaded and not resident:
            staged_cycles = room.dma.cycles(size_bytes, size_bytes, False)
        too_many = size_bytes > MAX_ELEMENTS * geometry.item_bytes  # for one instruction
        if resident and argument.blocks:  # a part of K has gaps between its panels
            carried, pairs = (
                self._candidates.carried,
                zip(argument.axes, argument.blocks, strict=True),
            )
            *_, (column, cols) = ((a, n) for a, n in pairs if a is not None and a not in carried)
            too_many = too_many | (self._candidates.tiles(carried) > 1) & (sizes[column] > cols)
        slot_bytes = (
            0 if argument.alias else aligned(size_bytes, room.alignment) + too_many * room.l1_bytes
        )
        tiles = self._candidates.tiles(geometry.axes)
        slots = choose(tiles < depth, tiles, depth)
        figures = slots, slot_bytes, tiles, cycles, staged_cycles
        return Tensor(argument, geometry, resident, in_dram, *figures)

    def _is_loaded_whole(self, argument: Argument) -> bool:
        """Whether it is a small input, or one to preload."""
        room, only_read = self._room, argument.loaded and not argument.stored
        free = only_read and argument.buffering is Buffering.AUTO and self._overlapped
        if not free or not self._is_ours(argument):
            return False
        if argument in self._preloaded:
            return True
        if self._neighbours.beside_cycles and argument.view.buffer.kind is Kind.SCRATCH:
            return False  # it would wait for all of the kernel that could run beside it
        size = geometry_of(argument, resident=True).size_bytes(())
        small = room.options.promote and size * _RESIDENT_SHARE <= room.l1_bytes
        longest = _RESIDENT_LATENCIES * room.dma.cycles(1, 1, True)
        return bool(small and room.dma.cycles(size, size, True) <= longest)

    def _is_ours(self, argument: Argument) -> bool:
        """Whether no other CCU can be writing any of it."""
        if argument.view.buffer.kind in (Kind.CONSTANT, Kind.INPUT):
            return True
        pairs = zip(argument.axes, argument.view.shape, strict=True)
        return all(a is None or self._kernel.axes[a].extent >= extent for a, extent in pairs)

    def _promote(
        self, tensor: Tensor, order: list[int], slots: Any, moves: Any, l1_bytes: Any
    ) -> tuple[Any, Any, Any]:
        """Keep all of an input's tiles, or else those along the carried axes, where they fit."""
        candidates, options, axes = self._candidates, self._room.options, tensor.geometry.axes
        if tensor.argument.buffering is not Buffering.AUTO:
            return slots, moves, l1_bytes
        inner = candidates.tiles([axis for axis in candidates.carried if axis in axes])
        choices = [
            (options.promote, tensor.tiles, tensor.tiles),
            (options.promote_partly, inner + 1, inner * candidates.changes(axes, order)),
        ]
        for enabled, new_slots, new_moves in choices:
            if enabled and np.count_nonzero(fewer := new_moves < moves):
                grown = l1_bytes + (new_slots - slots) * tensor.slot_bytes
                pays = fewer & (grown <= self._room.l1_bytes)
                slots = choose(pays, new_slots, slots)
                moves, l1_bytes = choose(pays, new_moves, moves), choose(pays, grown, l1_bytes)
        return slots, moves, l1_bytes

    def _stages(self, tensor: Tensor, moves: Any, taken_bytes: Any) -> Any:
        buffering = tensor.argument.buffering
        if not tensor.in_dram or buffering not in (Buffering.AUTO, Buffering.STAGED):
            return False
        wanted = (moves > 2 * tensor.tiles) | (buffering is Buffering.STAGED)
        if not np.count_nonzero(wanted):
            return False
        return wanted & (taken_bytes + tensor.tiles * tensor.slot_bytes <= self._room.stage_bytes)


def _preloaded(kernel: Kernel, in_dram: Sequence[bool], room_bytes: int) -> list[Argument]:
    """The operands that a product reads from DRAM and uses more than once, as far as they fit."""
    chosen = []
    moving = {index for index, axis in enumerate(kernel.axes) if axis.extent > 1}
    for argument, far in zip(kernel.arguments, in_dram, strict=True):
        if room_bytes and kernel.uses_array and far and not argument.stored:
            size_bytes = geometry_of(argument, resident=True).size_bytes(())
            if size_bytes <= room_bytes and not moving <= set(argument.axes):
                chosen.append(argument)
                room_bytes -= size_bytes
    return chosen
