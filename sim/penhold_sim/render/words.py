"""What the terminal and the pages both say about a result."""

from collections.abc import Callable
from typing import Any

from penhold.support import units
from penhold_sim.results.bounds import Bound
from penhold_sim.results.comparison import Comparison
from penhold_sim.results.phase import Phase
from penhold_sim.results.report import Report, roughly

RESOURCES = {bound: bound.resource for bound in Bound}
CAUSES = {
    "array": "array",
    "vector": "vector unit",
    "cpu": "control CPU",
    "imbalance": "a slower CCU",
    "meeting": "meetings of CCUs",
    "dram": "DRAM",
    "sram": "copies on the chip",
    "l1": "L1's banks",
    "control": "fetch and issue",
}
_BLOCKS = {
    "matrix": "MAC arrays",
    "vector": "vector units",
    "sequencer": "sequencers",
    "dma": "DMA engines",
    "l1": "L1",
    "sram": "SRAM",
    "dram": "DRAM",
    "cpu": "control CPU",
    "control": "command processor",
    "pcie": "PCIe",
    "static": "leakage and clocks",
    "other": "test, clocking and unused room",
}
_TOTALS: dict[str, tuple[str, Callable[[float], str]]] = {
    "cycles": ("Cycles", "{:,}".format),
    "latency_us": ("Latency", units.duration),
    "decode_us_per_token": ("Decode, a token", units.duration),
    "jobs_per_s": ("Jobs a second", units.digits),
    "energy_j": ("Energy", units.energy),
    "power_w": ("Power", units.power),
    "area_mm2": ("Area", units.area),
    "prefill_experts_busiest": ("Busiest expert's load, in prefill", "{:.2f}x".format),
    "decode_experts_busiest": ("Busiest expert's load, in decode", "{:.2f}x".format),
}


def block(name: str) -> str:
    """A key of the area's or the energy's parts."""
    return _BLOCKS.get(name, name)


def die_block(name: str) -> str:
    """A key of the area's parts. The DRAM itself is not on the die."""
    return block(name) + " interface" * (name == "dram")


def precision(report: Report) -> str:
    return report.precision.upper().replace("WEIGHTS", "weights")


def ccu_rows(phase: Phase) -> list[dict[str, Any]]:
    """With `other_cycles`, so that each CCU's parts add up to its cycles."""
    parts = ("array", "l1", "imbalance", "meeting")
    return [
        row | {"other_cycles": max(row["cycles"] - sum(row[f"{p}_cycles"] for p in parts), 0)}
        for row in phase.ccu_rows()
    ]


def prospects(report: Report) -> dict[str, str]:
    """The advice, with each setting's speed-up. One that what-if did not simulate is rough."""
    tried = {gain.setting for gain in report.gains if gain.speedup}
    return {
        setting: f"{times:.2f}x" if setting in tried else f"about {roughly(times)}x"
        for setting, times in report.prospects.items()
    }


def distance(phase: Phase) -> str:
    """Of all the layers from their rooflines. One that hides behind another offsets no loss."""
    least = sum(min(layer.roofline_cycles, layer.cycles) for layer in phase.layers)
    lost = sum(layer.mapping_cycles for layer in phase.layers) / max(phase.cycles, 1)
    times = f"the layers take {phase.cycles / least:.2f} times their rooflines; " if least else ""
    return f"{times}the mapping loses {lost:.0%} of the cycles"


def work(report: Report, phase: Phase) -> str:
    """The MACs and how well they use the arrays. Padding fills the array, but is no work."""
    if phase.name == "prefill":
        macs = units.count(report.extra["prefill_useful_macs"], "MAC")
        whose = f"all {report.cards} cards'" if report.cards > 1 else "the"
        share = report.extra["prefill_utilisation"]
        return f"{macs} without padding, at {share:.1%} of {whose} peak"
    array = phase.chip.array
    arrays = phase.model.ccus * array.count
    whose = "one array's" if arrays == 1 else f"{arrays} arrays'"
    where = " on the first card" * (report.is_llm and report.cards > 1)
    on_arrays = phase.utilisation * phase.cycles * arrays * array.rows * array.cols
    if on_arrays < 0.99 * phase.macs:  # the lanes or the control CPU do the rest
        where += f", of which {units.count(round(on_arrays), 'MAC')}"
    return f"{units.count(phase.macs, 'MAC')}{where} at {phase.utilisation:.1%} of {whose} peak"


def chip_name(report: Report) -> str:
    return f"{report.cards} x {report.chip.name}" if report.cards > 1 else report.chip.name


def llm_facts(report: Report) -> dict[str, str]:
    """A language model's workload and memory."""
    if not report.is_llm:
        return {}
    extra = report.extra
    memory = {name: units.size(value) for name, value in extra["memory"].items()}
    whose = "the first card's" if report.cards > 1 else "the card's"
    over = f", over all {report.cards} cards" if report.cards > 1 else ""
    facts = {
        "workload": "{prompt_tokens:,} prompt tokens and {new_tokens:,} new ones, "
        "in a batch of {batch:,}".format_map(extra),
        "memory": f"{memory['weight_bytes']} of weights and {memory['kv_cache_bytes']} of KV "
        f"cache, in {whose} {memory['dram_bytes']}",
        "KV cache": f"{memory['kv_bytes_per_token']} a token{over}",
    }
    if share := extra.get("decode_dram_share"):
        facts["DRAM"] = f"decode uses {share:.0%} of the peak bandwidth"
    if busiest := extra.get("experts_busiest"):
        loads = " and ".join(
            f"{times:.2f} times the mean load in {phase}" for phase, times in busiest.items()
        )
        facts["experts"] = f"a layer's busiest has {loads}"
    return facts


def totals(comparison: Comparison) -> dict[str, tuple[str, str, str, str]]:
    """The title of each total, A's, B's and the change. A language model's say what they cover."""
    is_llm = any(layer.name.startswith("prefill: ") for layer in comparison.layers)
    found = {}
    for name, (a, b) in comparison.totals.items():
        title, show = _TOTALS[name]
        if is_llm and name in ("cycles", "latency_us", "jobs_per_s"):
            title += ", in prefill"
        found[name] = title, show(a), show(b), f"{b / a - 1:+.1%}" if a else ""
    return found


def settings(comparison: Comparison) -> list[tuple[str, str, str]]:
    """Each that differs, with A's and B's."""

    def shown(key: str, value: object) -> str:
        if key.endswith(".size") and isinstance(value, int) and value > 0:
            return units.size(value)
        return "not recorded" if value is None else str(value)

    return [(key, shown(key, a), shown(key, b)) for key, (a, b) in comparison.differences.items()]


def comparison_notes(comparison: Comparison) -> list[str]:
    notes = [
        f"{side} is estimated, as it reused timing. --exact simulates everything."
        for side in comparison.estimated_runs
    ]
    if comparison.clock_ratio != 1:
        notes.append("The clocks differ: cycles are each chip's own, and speed-ups are in time.")
    if side := comparison.earlier_run:
        notes.append(
            f"{side} is from an earlier Penhold, with other models of time, energy and area. "
            "To compare the chips alone, give its model instead."
        )
    return notes
