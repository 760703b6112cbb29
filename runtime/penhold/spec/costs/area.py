"""The area of the die, block by block."""

from functools import cache
from math import ceil, log2, sqrt
from typing import NamedTuple

import msgspec

from penhold.spec.chip import Chip
from penhold.spec.chip.keys import Section
from penhold.spec.costs.table import AreaCosts, Costs, load_costs
from penhold.spec.encoding import layout
from penhold.spec.isa import MAX_RANK, Copy, Engine, Matrix, Vector

_ACCUMULATOR_BITS = 35
_OPERAND_BYTES = 2  # the array's widest
_RESULT_BYTES = 4  # and a vector lane's
_VECTOR_PORTS = 4
_WALK_BYTES = 3 * 4 * MAX_RANK  # an extent, a stride and an index for each dimension
_DMA_ENGINES = 3  # load, store and stage
_PORT_BEATS = 16  # in the FIFO of each port of a crossbar
_STACK_PINS = 1024
_PIN_GBIT_S = 4.8  # of the pin that is priced; a faster one is larger in proportion
_DESCRIPTOR_BYTES = 32  # what is kept of a request in flight
_REPLAY_PACKETS = 16  # that PCIe keeps until they are acknowledged


class Area(NamedTuple):
    parts_mm2: dict[str, float]

    @property
    def total_mm2(self) -> float:
        return sum(self.parts_mm2.values())


def estimate_area(chip: Chip, costs: Costs | None = None) -> Area:
    """One card's whole die. A block of the CCUs is the sum over all of them."""
    cost = (costs or load_costs()).area
    cells = _Cells(cost)
    ccu = {
        "matrix": _matrix(chip, cells),
        "accumulators": _accumulators(chip, cells),
        "vector": _vector(chip, cells),
        "sequencer": _sequencer(chip, cells),
        "dma": _DMA_ENGINES * cells.port(chip.dma.bytes_per_cycle),
    }
    ccu["l1"] = _l1(chip, cells, sum(ccu.values()))
    parts = {name: chip.ccu.count * mm2 for name, mm2 in ccu.items()} | {
        "sram": _sram(chip, cells),
        "cpu": _cpu(chip, cells),
        "control": cost.core_mm2 * cells.haste(chip.control, "command_ns", "reset_ns"),
        "dram": _dram(chip, cells),
        "pcie": _pcie(chip, cells),
        "network": _network(chip, cells),
    }
    parts["interconnect"] = _interconnect(chip, cells, sum(parts.values()))
    parts["other"] = cost.other_mm2_per_mm2 * sum(parts.values())
    return Area(parts)


class _Cells(NamedTuple):
    """What blocks are made of, in mm2."""

    cost: AreaCosts

    def memory(self, size_bytes: float, banks: int = 1) -> float:
        return size_bytes / 2**20 * self.cost.sram_mm2_per_mib + banks * self.cost.bank_mm2

    def registers(self, size_bytes: float) -> float:
        return 8 * size_bytes * self.cost.register_um2_per_bit / 1e6

    def lanes(self, count: float) -> float:
        return count * self.cost.vector_lane_um2 / 1e6

    def port(self, width_bytes: float) -> float:
        return self.registers(_PORT_BEATS * width_bytes)

    def shifter(self, width_bytes: float) -> float:
        return 2 * log2(max(2, width_bytes)) * self.crosspoints(width_bytes)

    def crosspoints(self, size_bytes: float) -> float:
        return 8 * size_bytes * self.cost.crosspoint_um2_per_bit / 1e6

    def crossbar(self, banks: int, banks_bytes: float, ports_bytes: float, mm2: float) -> float:
        """From every bank to every port. Each side's wires reach halfway across `mm2`."""
        wires = (banks_bytes + ports_bytes) / 2 * sqrt(mm2) * self.cost.wire_um2_per_byte_mm / 1e6
        return wires + self.crosspoints(banks * ports_bytes) + self.port(ports_bytes)

    def haste(self, section: Section, *delays: str) -> float:
        """What a block's area is multiplied by, as shorter delays need larger gates.

        It is 1 at each key's default. Slower gates are hardly smaller.
        """
        share, ratio = self.cost.haste_share, 1.0
        for name in delays:
            speed = (_defaults(type(section))[name] + 1) / (getattr(section, name) + 1)
            ratio *= (1 + share * log2(1 + speed)) / (1 + share)
        return ratio


@cache
def _defaults(section: type[Section]) -> dict[str, int]:
    return {field.name: field.default for field in msgspec.structs.fields(section)}


def _matrix(chip: Chip, cells: _Cells) -> float:
    array = chip.array
    macs = array.rows * array.cols
    transposer = cells.registers(_OPERAND_BYTES * macs)
    weight_lanes = min(array.weight_rows_per_cycle, array.rows) * array.cols
    um2 = macs * cells.cost.mac_um2 + weight_lanes * cells.cost.weight_lane_um2
    datapath = um2 / 1e6 * cells.haste(array, "pipeline_depth")
    return array.count * (datapath + transposer)


def _accumulators(chip: Chip, cells: _Cells) -> float:
    array = chip.array
    return array.count * cells.memory(array.accumulator_rows * array.cols * _ACCUMULATOR_BITS / 8)


def _vector(chip: Chip, cells: _Cells) -> float:
    """A unit that takes n cycles a beat is 1/n as wide. An arithmetic one has lanes' areas."""
    unit = chip.vector
    arithmetic = 1 + 1 / unit.function_cycles + 1 / unit.divide_cycles + 1 / unit.reduce_cycles
    shuffles = 1 / unit.rotate_cycles + (_VECTOR_PORTS - 1) / unit.strided_cycles
    mm2 = cells.lanes(arithmetic * unit.lanes)
    mm2 += shuffles * cells.shifter(_RESULT_BYTES * unit.lanes)
    mm2 += (unit.groups - 1) * _VECTOR_PORTS * cells.registers(_WALK_BYTES)
    return mm2 * cells.haste(unit, "latency_cycles")


def _sequencer(chip: Chip, cells: _Cells) -> float:
    ccu = chip.ccu
    entry_bytes = max(layout(kind).packer.size for kind in (Copy, Matrix, Vector))
    queues = cells.memory(ccu.queue_depth * entry_bytes * len(Engine), len(Engine))
    core = cells.cost.core_mm2 * cells.haste(ccu, "issue_cycles", "launch_cycles")
    return core + queues + cells.memory(ccu.instruction_buffer + ccu.fetch_size)


def _l1(chip: Chip, cells: _Cells, engines_mm2: float) -> float:
    array, l1 = chip.array, chip.l1
    operands = array.rows + array.cols * array.weight_rows_per_cycle
    ports_bytes = (
        array.count * (_OPERAND_BYTES * operands + _RESULT_BYTES * array.cols)
        + _VECTOR_PORTS * _RESULT_BYTES * chip.vector.lanes
        + _DMA_ENGINES * chip.dma.bytes_per_cycle
    )
    banks = cells.memory(l1.size, l1.banks)
    banks_bytes = l1.banks * l1.bank_bytes_per_cycle
    return banks + cells.crossbar(l1.banks, banks_bytes, ports_bytes, banks + engines_mm2)


def _sram(chip: Chip, cells: _Cells) -> float:
    sram = chip.sram
    return cells.memory(sram.size, sram.banks) * cells.haste(sram, "latency_cycles")


def _cpu(chip: Chip, cells: _Cells) -> float:
    core = cells.cost.core_mm2 * cells.haste(chip.cpu, "call_cycles", "element_cycles")
    return core + cells.lanes(chip.cpu.macs_per_cycle)


def _dram(chip: Chip, cells: _Cells) -> float:
    """The PHYs and the controllers. HBM's PHY comes only in whole stacks."""
    cost, dram, device = cells.cost, chip.dram, chip.dram.part
    pins, gb_s = dram.channels * device.geometry.pins, dram.peak_bytes_per_s / 1e9
    if device.is_stacked:
        phy = ceil(pins / _STACK_PINS) * cost.hbm_phy_mm2_per_stack
        controllers = gb_s * cost.hbm_controller_mm2_per_gb_s
    else:
        phy = max(pins, 8 * gb_s / _PIN_GBIT_S) * cost.dram_phy_mm2_per_pin
        controllers = gb_s * cost.dram_controller_mm2_per_gb_s
    queues = device.controller
    entries = queues.read_queue_entries + queues.write_buffer_entries
    entries += device.geometry.banks * queues.command_queue_entries_per_bank
    buffers = cells.memory(dram.channels * entries * device.geometry.burst_bytes, 0)
    return (phy + controllers + buffers) * cells.haste(dram, "latency_ns")


def _pcie(chip: Chip, cells: _Cells) -> float:
    """The PHY and controller, room for every completion and for replays, and the DMA engines."""
    cost, pcie = cells.cost, chip.pcie
    lane = cost.pcie_gen4_lane_mm2 * (cost.pcie_generation_ratio or 1) ** (pcie.gen - 4)
    link = pcie.lanes * lane * cells.haste(pcie, "link_latency_ns")
    buffers = cells.memory(pcie.tags * (pcie.mrrs + _DESCRIPTOR_BYTES) + _REPLAY_PACKETS * pcie.mps)
    delays = "engine_latency_ns", "engine_interval_ns", "engine_copy_ps_per_byte"
    return link + buffers + cost.core_mm2 * cells.haste(pcie, *delays)


def _network(chip: Chip, cells: _Cells) -> float:
    """The links, the collective engine with an adder for each result, and the port's buffers."""
    network = chip.network
    links = 2 if network.topology == "ring" else 1
    phy = links * network.gbit_s * cells.cost.network_mm2_per_gbit_s
    engine = cells.cost.core_mm2 + cells.lanes(network.bytes_per_cycle / _RESULT_BYTES)
    segments = (network.pool_segments + links) * network.segment_size
    buffers = cells.memory(segments + 2 * links * network.mtu)
    window = cells.registers(network.window_segments * _DESCRIPTOR_BYTES)
    return phy + engine * cells.haste(network, "call_cycles", "segment_cycles") + buffers + window


def _interconnect(chip: Chip, cells: _Cells, blocks_mm2: float) -> float:
    """A crossbar over the die, from the SRAM's banks and DRAM's channels to their users.

    The ports of the DRAM and the host have clocks of their own, taken to be 1 GHz.
    """
    pcie = chip.pcie
    host_gbit_s = 2 * pcie.lanes * 2**pcie.gen
    host_gbit_s = min(host_gbit_s, pcie.engine_gbit_s or host_gbit_s)
    ports_bytes = (
        2 * chip.links * chip.dma.bytes_per_cycle
        + chip.cpu.bytes_per_cycle
        + chip.network.bytes_per_cycle
        + host_gbit_s / 8
    )
    banks_bytes = chip.sram.banks * chip.sram.bank_bytes_per_cycle
    banks_bytes += ceil(chip.dram.peak_bytes_per_s / 1e9)
    banks = chip.sram.banks + chip.dram.channels
    crossbar = cells.crossbar(banks, banks_bytes, ports_bytes, blocks_mm2)
    return crossbar * cells.haste(chip.interconnect, "latency_cycles")
