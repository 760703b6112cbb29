"""Turns a planned sub-model's nodes into its program."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

import msgspec
import numpy as np

from penhold.compiler.backend.control_flow import Control, Passes, Piece, Run, assemble
from penhold.compiler.backend.costs import Neighbours, Room
from penhold.compiler.backend.emit import Emitter, Ring
from penhold.compiler.backend.geometry import aligned, tile_alignment
from penhold.compiler.backend.indexed import group_rows, move_rows
from penhold.compiler.backend.listing import Access, Anchor, Placed, alone, form_of
from penhold.compiler.backend.meetings import Step
from penhold.compiler.backend.options import BackendOptions
from penhold.compiler.backend.planner import ALIGNMENT, Home, Memory
from penhold.compiler.backend.sharing import Share, Sharer
from penhold.compiler.backend.tiler import Tiler, Tiling
from penhold.compiler.constants import is_constant
from penhold.compiler.graph import (
    CpuCall,
    Declared,
    Exchange,
    GroupRows,
    MoveRows,
    Node,
    Quotient,
    ReadIndex,
    Repeat,
)
from penhold.compiler.view import View
from penhold.errors import InputError
from penhold.spec.affine import Affine, encodable
from penhold.spec.calbin import LayerInfo
from penhold.spec.chip import Chip
from penhold.spec.commands import Command, CommandTensor
from penhold.spec.encoding import encode, pieces
from penhold.spec.formats import Array
from penhold.spec.isa import (
    READ_ONLY,
    Assign,
    Base,
    Call,
    Collective,
    Fence,
    GroupCollective,
    Lookup,
    Part,
    Region,
)
from penhold.spec.timing import DmaTime

MAX_INSTRUCTIONS = 4_000_000


class Generator:
    """Work gathers until something needs the engines idle: a loop, a register or the CPU. The
    first CCU does what cannot be shared."""

    def __init__(
        self, chip: Chip, options: BackendOptions, memory: Memory, sram_bytes: int
    ) -> None:
        ccus, used = options.ccus_on(chip), memory.sizes.get(Base.SRAM_SCRATCH, 0)
        spare = (sram_bytes - used) // ccus // ALIGNMENT * ALIGNMENT * options.stage
        self.layers: dict[LayerInfo, int] = {}
        self.cut_shares: dict[LayerInfo, float] = {}
        self.margin_macs = Counter[LayerInfo]()
        self.commands = bytearray()
        self._chip = chip
        self._homes = memory.homes
        self._used_sram_bytes = used
        self._sharer = Sharer(chip, ccus)
        alignment = tile_alignment(chip.l1)
        held = aligned(memory.sizes.get(Base.L1, 0), alignment)  # by tensors, below the tiles
        self._room = Room(chip.l1.size - held, spare, alignment, DmaTime(chip), options)
        self._tilers: dict[tuple[int, bool], Tiler] = {}
        rings = (Ring(used + i * spare, spare) for i in range(ccus))
        self._emitters = [Emitter(chip, held, ring, self.layers) for ring in rings]
        self._budget = MAX_INSTRUCTIONS

    @property
    def sram_bytes(self) -> int:
        rings = (emitter.stage for emitter in self._emitters)
        return max([self._used_sram_bytes, *(ring.end for ring in rings)])

    def program(self, nodes: Sequence[Node]) -> bytes:
        block = self._block(nodes, outermost=True)
        parts = [
            b"".join([each.data for each in own]) for own in assemble(block, len(self._emitters))
        ]
        if len(parts) == 1:
            return parts[0]
        offsets = accumulate(map(len, parts), initial=len(parts) * len(encode([Part(0, 0)])))
        return b"".join([encode(map(Part, offsets, map(len, parts))), *parts])

    def demands(self, nodes: Sequence[Node]) -> Array:
        """Of the kernels outside loops, from their tilings alone."""
        found = np.zeros(3)
        for node, beside in zip(nodes, _neighbours(nodes, self._room.dma), strict=True):
            if isinstance(node, Declared):
                tiled, in_dram = self._tiled(node, beside, outermost=True), self._in_dram(node)
                found[:2] += sum(tiling.traffic(share.kernel, in_dram) for share, tiling in tiled)
                found[2] += max(tiling.array_cycles(share.kernel) for share, tiling in tiled)
        return found

    def layer(self, node: Node) -> int:
        return self.layers.setdefault(node.layer, len(self.layers))

    def _block(self, nodes: Sequence[Node], outermost: bool = False) -> list[Piece]:
        block: list[Piece] = []
        for node, beside in zip(nodes, _neighbours(nodes, self._room.dma), strict=True):
            if isinstance(node, Repeat):
                body = self._block(node.body)
                layer = self.layer(node) if len(self._emitters) > 1 else 0
                ways = node.overlapped, _is_in_place(node), node.choice
                block.append(Passes(layer, node.register, node.count, body, *ways))
            elif isinstance(node, Declared | Exchange):
                if not block or not isinstance(run := block[-1], Run):
                    block.append(run := Run([]))
                run.steps.append(
                    self._kernel(node, beside, outermost)
                    if isinstance(node, Declared)
                    else Step(self.layer(node), [self._collective(node)])
                )
            else:
                block.append(self._control(node))
        return block

    def _tiler(self, sharers: int, outermost: bool) -> Tiler:
        """Only work outside loops preloads: there the next kernel's operands can load meanwhile."""
        if (sharers, outermost) not in self._tilers:
            l1, dma = self._chip.l1, DmaTime(self._chip, sharers)
            preload_bytes = min(l1.preload_size, self._room.l1_bytes * 7 // 8) * outermost
            self._tilers[sharers, outermost] = Tiler(
                self._room._replace(dma=dma, preload_bytes=preload_bytes)
            )
        return self._tilers[sharers, outermost]

    def _homes_of(self, node: Declared) -> list[Home | None]:
        return [self._homes[a.view.buffer] if a.role else None for a in node.kernel.arguments]

    def _in_dram(self, node: Declared) -> list[bool]:
        return [bool(home and home.in_dram) for home in self._homes_of(node)]

    def _tiled(
        self, node: Declared, neighbours: Neighbours, outermost: bool
    ) -> list[tuple[Share, Tiling]]:
        in_dram = self._in_dram(node)
        shares = self._sharer.shares(node.kernel, in_dram)
        neighbours = Neighbours(*(cycles // len(shares) for cycles in neighbours))
        tiler, name = self._tiler(len(shares), outermost), node.layer.name
        return [(share, tiler.tile(share.kernel, in_dram, neighbours, name)) for share in shares]

    def _kernel(self, node: Declared, neighbours: Neighbours, outermost: bool) -> Step:
        homes, tiled = self._homes_of(node), self._tiled(node, neighbours, outermost)
        tiler, step = self._tiler(len(tiled), outermost), Step(self.layer(node), [])
        for (share, tiling), emitter in zip(tiled, self._emitters, strict=False):
            kernel = share.kernel
            self._budget -= tiling.steps(kernel) * (len(kernel.calls) + 1)
            if self._budget < 0:
                raise InputError(
                    f"at {node.layer.name} the program passes the limit of {MAX_INSTRUCTIONS:,} "
                    "instructions; use a smaller batch, or raise l1.size or array.accumulator_rows"
                )
            if kernel.cut_share and (cut := kernel.cut_share(tiling.sizes)):
                self.cut_shares[node.layer] = cut
            step.shares.append(emitter.emit(share, tiling, homes, step.layer, tiler.room.dma))
        if node.kernel.useful_macs:
            macs = sum(share.listing.vector_macs() for share in step.shares)
            self.margin_macs[node.layer] += macs - node.kernel.useful_macs
        return step

    def _control(self, node: Node) -> Control:
        if isinstance(node, Quotient):
            value = encodable(node.value)
            return Control(
                None, pieces(Assign(node.register, value, node.divisor, node.low, node.high))
            )
        layer = self.layer(node)
        if isinstance(node, ReadIndex):
            source = self._region(node.source)
            code = pieces(Lookup(layer, node.register, node.source.type, source, node.limit))
            # Where it is writable, none may write there until all have read it.
            return Control(None if source.base in READ_ONLY else layer, code)
        if isinstance(node, MoveRows):
            code = move_rows(node, layer, self._region, self._reaches_dram(node))
        elif isinstance(node, GroupRows):
            code = group_rows(node, layer, self._region)
        else:
            assert isinstance(node, CpuCall)
            code = pieces(self._call(node)) + pieces(Fence())
        return Control(layer, code, on_every_ccu=False)

    def _reaches_dram(self, node: MoveRows) -> bool:
        return any(self._homes[view.buffer].in_dram for view in (node.source, node.target))

    def _call(self, node: CpuCall) -> Call:
        def tensor(view: View) -> CommandTensor:
            region = self._region(view) if view.size else Region(Base.SCRATCH, 0)
            assert isinstance(region.offset, int), "the CPU cannot read the CCU's registers"
            return CommandTensor(region.base, region.offset, view.type, view.shape)

        sources, targets = tuple(map(tensor, node.sources)), tuple(map(tensor, node.targets))
        encoded = msgspec.msgpack.encode(Command(node.payload, sources, targets))
        self.commands += encoded
        return Call(self.layer(node), len(self.commands) - len(encoded), len(encoded))

    def _collective(self, node: Exchange) -> Placed:
        source, target = self._region(node.source), self._region(node.target)
        kind, count = node.source.type, node.source.size
        fields = self.layer(node), node.kind, kind, count, node.cards, source, target
        group = node.first, node.stride
        work = Collective(*fields) if group == (0, 1) else GroupCollective(*fields, *group)
        network = self._chip.network
        wire_ns = 16 * node.target.type.size_bytes(node.target.size) / network.gbit_s
        cycles = (wire_ns + node.cards * network.latency_ns) * 1000 / self._chip.ccu.cycle_ps
        accesses = self._access(node.source, False), self._access(node.target, True)
        return alone(form_of(work, None, cycles, accesses))

    def _region(self, view: View) -> Region:
        assert view.is_dense
        base, offset = self._homes[view.buffer]
        return Region(base, encodable(offset + view.offset * view.type.size_bytes()))

    def _access(self, view: View, write: bool) -> Access:
        (base, start), size = self._homes[view.buffer], view.buffer.size_bytes
        if isinstance(view.offset, int):
            start += view.type.size_bytes(view.offset)
            size = view.type.size_bytes(view.size)
        return Access(write, base, Anchor(), start, start + size)


def _is_in_place(loop: Repeat) -> bool:
    """Whether its work is one kernel, whose results stay where they are from pass to pass."""
    steering = [node for node in loop.body if isinstance(node, Quotient | ReadIndex)]
    if len(loop.body) != len(steering) + 1 or not any(isinstance(n, Declared) for n in loop.body):
        return False
    moving = {node.register for node in (loop, *steering)}
    written = {view.buffer for view in loop.writes()}
    views = (view for view in (*loop.reads(), *loop.writes()) if view.buffer in written)
    offsets = (view.offset for view in views if isinstance(view.offset, Affine))
    return moving.isdisjoint(register for each in offsets for register, _ in each.terms)


def _neighbours(nodes: Sequence[Node], dma: DmaTime) -> list[Neighbours]:
    """Their cycles are rounded down to a power of two, so that like kernels share a search."""
    work: list[tuple[bool, float]] = []
    leads, lead = [], 0.0
    for node in nodes:
        leads.append(lead)
        if isinstance(node, Declared):
            cycles = node.kernel.cycles()
            work.append((node.kernel.uses_array, cycles))
            loading = sum(v.buffer.size_bytes for v in node.reads() if is_constant(v))
            spare = max(cycles - loading / dma.dram_width, cycles / 4)  # or its last tiles
            lead = spare + (0 if node.kernel.uses_array else lead)
        else:
            work.append((False, 0))
            lead = 0
    beside = (
        sum(cycles for other, cycles in work[max(i - 1, 0) : i + 2] if other != on_array)
        for i, (on_array, _) in enumerate(work)
    )
    followed = [*(isinstance(node, Declared) for node in nodes[1:]), False]
    return [
        Neighbours(*(1 << int(each).bit_length() >> 1 for each in (cycles, lead * more)))
        for cycles, lead, more in zip(beside, leads, followed, strict=False)
    ]
