"""From what a sample counted to what the work that it stands for would have."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from penhold.spec.chip import Chip
from penhold.spec.formats import Array
from penhold.spec.job import CAUSES, CCU_COUNTERS, PROFILE, ccu_name
from penhold_sim.results.phase import CardUse

COLUMNS = PROFILE.names or ()
_CYCLES = [COLUMNS.index(f"{cause}_cycles") for cause in CAUSES]
_GROWS_WITH = {
    "dram": "dram_bytes",
    "sram": "sram_bytes",
    "l1": "l1_bytes",
    "matrix": "array_cycles",
    "scaled": "float_macs",
    "vector": "vector_busy_cycles",
    "cpu": "cpu_cycles",
    "network": "traffic",
    "load": "dram_bytes",
}
"""The PROFILE column that a counter grows with, by the first word of the counter's name."""
_OF_JOBS = ("pcie", "commands", "jobs", "interrupts")


def as_rows(profile: Array) -> Array:
    """PROFILE records as rows of floats, which weights can multiply."""
    return np.stack([profile[name] for name in PROFILE.names or ()], -1).astype(np.float64)


def as_profile(rows: Array) -> Array:
    return np.rint(rows).astype("<i8", order="C").view(PROFILE)[..., 0]


def cycles_of(rows: Array) -> float:
    return float(rows[..., _CYCLES].sum())


def added_ps(chip: Chip, cycles: float, jobs: int, slots: int) -> float:
    """The time that a card takes longer if each of its jobs, `slots` at once, gains `cycles`."""
    return cycles * ceil(jobs / slots) * chip.ccu.cycle_ps


class Growth:
    """How many times larger the whole is than a sample, for each of a card's counters.

    `simulated` and `whole` are the first card's PROFILE columns, summed over layers and jobs.
    `jobs` and `time` are factors, and so is `outputs` if not every job has some.
    `network_cycles` are the whole's, if some of that column is spent waiting.
    `shares` has a `simulated` and a `whole` for each CCU that shared jobs, by its number, as
    its part differs from layer to layer.
    """

    def __init__(
        self,
        simulated: Array,
        whole: Array,
        jobs: float,
        time: float,
        outputs: float | None = None,
        network_cycles: float | None = None,
        shares: Mapping[int, Array] | None = None,
    ) -> None:
        self._columns = {
            name: (before, after)
            for name, before, after in zip(COLUMNS, simulated.tolist(), whole.tolist(), strict=True)
        }
        self._columns["cycles"] = cycles_of(simulated), cycles_of(whole)
        before, after = self._columns["network_busy_cycles"]
        self._columns["traffic"] = before, after if network_cycles is None else network_cycles
        self._jobs, self._time, self._outputs = jobs, time, outputs or jobs
        self._of_ccus = {
            ccu_name(ccu): Growth(before, after, jobs, time)
            for ccu, (before, after) in (shares or {}).items()
        }

    def apply(self, card: CardUse) -> CardUse:
        factors = {name: self._factor(name) for name in card.counters}
        to_card, to_host = (card.counters[f"pcie_{way}_bytes"] for way in ("to_card", "to_host"))
        if own := card.counters["dram_bytes"]:  # the link's bytes pass through DRAM too
            whole = own * factors["dram_bytes"] + to_card * self._jobs + to_host * self._outputs
            with_link = whole / (own + to_card + to_host)
            memory = (name for name in factors if name.startswith("dram_") and name != "dram_bytes")
            factors |= dict.fromkeys(memory, with_link)
        factors["dram_refreshes"] = self._time
        return replace(
            card,
            jobs=card.jobs * self._jobs,
            counters={name: round(count * factors[name]) for name, count in card.counters.items()},
            dram_banks=np.rint(card.dram_banks * factors["dram_read_bursts"]).astype(np.int64),
            sram_banks=np.rint(card.sram_banks * factors["sram_words"]).astype(np.int64),
        )

    def _factor(self, counter: str) -> float:
        first, _, rest = counter.partition("_")
        if first in _OF_JOBS:
            return self._outputs if "to_host" in counter else self._jobs
        waiting = counter.endswith(("_idle_cycles", "_stalled_cycles"))
        if counter not in CCU_COUNTERS and first not in _GROWS_WITH and rest in CCU_COUNTERS:
            is_common = waiting or rest == "cycles"
            return (self if is_common else self._of_ccus.get(first, self))._factor(rest)
        column = counter if counter in self._columns else _GROWS_WITH.get(first)
        before, after = self._columns["cycles" if waiting or not column else column]
        return after / before if before else self._jobs


def added_up(samples: Sequence[CardUse]) -> CardUse:
    """One card's use over several samples."""
    counters: Counter[str] = Counter()
    for sample in samples:
        counters.update(sample.counters)
    return CardUse(
        jobs=round(sum(sample.jobs for sample in samples)),
        counters=dict(counters),
        trace=[activity for sample in samples for activity in sample.trace],
        dram_banks=np.sum([sample.dram_banks for sample in samples], axis=0),
        sram_banks=np.sum([sample.sram_banks for sample in samples], axis=0),
    )
