"""A report as a page."""

from typing import Any

from penhold.spec.calbin import Place
from penhold.spec.isa import Base
from penhold_sim.render import words
from penhold_sim.render.html import MOST_PAGE_BYTES, carried, render
from penhold_sim.render.timeline import Timeline
from penhold_sim.results.phase import Phase
from penhold_sim.results.report import Report

_MOST_ACTIVITIES = 200_000
_MOST_TENSORS = 3000
_TIMELINES = "<!-- timelines -->"
_SCRATCH = {Base.L1: "L1", Base.SRAM_SCRATCH: "SRAM", Base.SCRATCH: "DRAM"}
_CONTENTS = {
    Base.CONSTANTS: "weights",
    Base.SRAM_CONSTANTS: "weights",
    Base.STATE: "state",
    Base.INPUT: "inputs",
    Base.OUTPUT: "outputs",
    Base.SCRATCH: "activations",
    Base.SRAM_SCRATCH: "activations",
}


def report_page(report: Report, command: str = "") -> str:
    """`command` is shown as the way to reproduce the report."""
    page = render(
        "report.html",
        report=report,
        chip=report.chip,
        command=command,
        llm_facts=words.llm_facts(report),
        words=words,
        occupancy=_occupancy(report),
        details=[_details(report, phase) for phase in report.phases],
    )
    return page.replace(
        _TIMELINES, _timelines(report, MOST_PAGE_BYTES - len(page.encode(errors="replace")))
    )


def _timelines(report: Report, room_bytes: int) -> str:
    """As many activities as there is room for, the earliest of each phase and card."""
    timelines = [[Timeline(p, card) for card in range(report.cards)] for p in report.phases]
    lengths = [len(card.trace) for phase in report.phases for card in phase.cards]
    most = max(lengths)
    while sum(min(length, most) for length in lengths) > _MOST_ACTIVITIES:
        most = most * 9 // 10
    while True:
        element = carried("timelines", [[each.data(most) for each in row] for row in timelines])
        if len(element) <= room_bytes or not most:
            return str(element)
        most = max(int(0.9 * most * room_bytes / len(element)), 0)


def _details(report: Report, phase: Phase) -> dict[str, Any]:
    """What a phase's charts need beside the report's JSON."""
    chip, card = phase.chip, phase.cards[0]
    ccus = phase.model.ccus
    held = sorted(phase.model.allocations, key=lambda each: -each.size_bytes)[:_MOST_TENSORS]
    return {
        "cycle_ps": chip.ccu.cycle_ps,
        "peak_macs_per_cycle": ccus * chip.array.count * chip.array.rows * chip.array.cols,
        "dram_bytes_per_s": chip.dram.peak_bytes_per_s,
        "tensors": {
            memory: [
                (
                    each.name,
                    each.offset,
                    each.size_bytes,
                    *sorted((each.first_layer, each.last_layer)),
                )
                for each in held
                if each.base == base and each.size_bytes
            ]
            for base, memory in _SCRATCH.items()
        },
        "tops": {memory: _top(phase, base) for base, memory in _SCRATCH.items()},
        "experts": report.extra.get("experts", {}).get(phase.name, []),
        "banks": {"DRAM": card.dram_banks.tolist(), "SRAM": [card.sram_banks.tolist()]},
    }


def _occupancy(report: Report) -> dict[str, dict[str, int]]:
    """The bytes of each memory of the first card, by what they hold. Each slot has its own job."""
    sizes = dict(report.shared_sizes)
    for phase in report.phases:
        for base, size_bytes in phase.model.sizes.items():
            sizes[base] = max(sizes.get(base, 0), phase.slots * size_bytes)
    capacities = {Place.SRAM: report.chip.sram.size, Place.DRAM: report.chip.dram.size_bytes}
    memories = {}
    for place, capacity in capacities.items():
        held = {what: sizes.get(b, 0) for b, what in _CONTENTS.items() if Place.of(b) is place}
        if place is Place.SRAM:
            tensors = max(phase.slots * _top(phase, Base.SRAM_SCRATCH) for phase in report.phases)
            held |= {"activations": tensors, "staging": held["activations"] - tensors}
        if capacity:
            memories[place.name] = held | {"free": max(capacity - sum(held.values()), 0)}
    return memories


def _top(phase: Phase, base: Base) -> int:
    """Where one job's tensors end."""
    own = (each for each in phase.model.allocations if each.base == base)
    return max((each.offset + each.size_bytes for each in own), default=0)
