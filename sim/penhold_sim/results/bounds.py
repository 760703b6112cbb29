"""What limits a layer: the resources, and the rule that picks one from a profile."""

from collections.abc import Mapping
from enum import StrEnum

from penhold.spec.chip import Chip


class Bound(StrEnum):
    COMPUTE = "compute"
    WEIGHT_LOAD = "weight_load"
    VECTOR = "vector"
    DRAM = "dram"
    SRAM = "sram"
    L1 = "l1"
    DMA = "dma"
    LATENCY = "latency"
    MEETINGS = "meetings"
    CPU = "cpu"
    NETWORK = "network"
    CONTROL = "control"
    LINK = "link"
    HOST = "host"

    @property
    def resource(self) -> str:
        return _WORDS[self][0]

    @property
    def remedy(self) -> str:
        return _WORDS[self][1]


_WORDS = {
    Bound.COMPUTE: ("compute in the MAC array", "a larger array or a faster clock"),
    Bound.WEIGHT_LOAD: ("filling the array", "a larger batch or faster weight loading"),
    Bound.VECTOR: ("the vector unit", "more vector lanes"),
    Bound.DRAM: ("DRAM", "more channels, more SRAM or a narrower number format"),
    Bound.SRAM: ("the SRAM banks", "more banks or a larger L1"),
    Bound.L1: ("the banks of L1", "more or wider L1 banks"),
    Bound.MEETINGS: ("CCUs waiting for each other", "fewer CCUs, or a larger batch"),
    Bound.DMA: ("the DMA engines' width", "wider engines or a larger L1"),
    Bound.LATENCY: ("the latency of short or scattered copies", "larger layers or a larger L1"),
    Bound.CPU: ("the control CPU", "operators that the CCU has"),
    Bound.NETWORK: ("the network", "faster links or fewer cards"),
    Bound.CONTROL: ("instruction fetch and issue", "larger layers or a faster clock"),
    Bound.LINK: ("the PCIe link", "more lanes, a later generation or narrower inputs"),
    Bound.HOST: ("doorbells, descriptors and interrupts", "larger jobs, or several queued"),
}

_PORT_SHARE = 0.75
"""A copy that takes this much of its time to pass the DMA engine is limited by that engine."""

_PIN_SHARE = 0.5
"""Copies that keep the DRAM's data pins busy for less of their time are limited by its latency."""

_HIDDEN_SHARE = 0.15
"""Work that holds a layer up for less than this much of its time does not limit it."""


def layer_bound(chip: Chip, profile: Mapping[str, int], cycles: int, ccus: int, jobs: int) -> Bound:
    """The busiest of the resources that the layer waited for. `profile` is a PROFILE record."""
    filling = 2 * profile["weight_load_cycles"] > profile["array_cycles"]
    array = Bound.WEIGHT_LOAD if filling else Bound.COMPUTE
    l1_cycles = profile["l1_bytes"] / (ccus * chip.l1.banks * chip.l1.bank_bytes_per_cycle)
    meeting_cycles = profile["imbalance_cycles"] + profile["meeting_cycles"]
    # Each entry is (cycles at work, cycles that the layer waited for it).
    work: dict[Bound, tuple[float, int]] = {
        array: (profile["array_cycles"], profile["array_cycles"]),
        Bound.VECTOR: (profile["vector_busy_cycles"], profile["vector_cycles"]),
        Bound.L1: (max(l1_cycles, profile["l1_cycles"]), profile["l1_cycles"]),
        Bound.MEETINGS: (meeting_cycles, meeting_cycles),
        _copy_bound(chip, profile, jobs): (
            profile["dram_busy_cycles"] + profile["sram_busy_cycles"],
            profile["dram_cycles"] + profile["sram_cycles"],
        ),
        Bound.NETWORK: (profile["network_busy_cycles"], profile["network_cycles"]),
        Bound.CPU: (profile["cpu_cycles"], profile["cpu_cycles"]),
        Bound.CONTROL: (profile["control_cycles"], profile["control_cycles"]),
    }
    least = min(_HIDDEN_SHARE * cycles, max(waited for _, waited in work.values()))
    felt = [bound for bound, (_, waited) in work.items() if waited >= least]
    return max(felt, key=lambda bound: work[bound][0])


def _copy_bound(chip: Chip, profile: Mapping[str, int], jobs: int) -> Bound:
    busy = profile["dram_busy_cycles"]
    if busy < profile["sram_busy_cycles"]:
        at_the_port = profile["sram_port_cycles"] > _PORT_SHARE * profile["sram_busy_cycles"]
        return Bound.DMA if at_the_port or not profile["sram_bytes"] else Bound.SRAM
    pins = jobs * profile["dram_bytes"] * 1e12 / (chip.dram.peak_bytes_per_s * chip.ccu.cycle_ps)
    if profile["dram_port_cycles"] > max(_PORT_SHARE * busy, pins):
        return Bound.DMA
    waited = profile["dram_cycles"]
    return Bound.DRAM if pins >= _PIN_SHARE * waited else Bound.LATENCY
