"""One kind of job as it was measured: an inference, a prefill or a step of decoding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np

from penhold.spec.calbin import SubModel
from penhold.spec.chip import Chip
from penhold.spec.formats import Array
from penhold.spec.job import CAUSES, ccu_name
from penhold_sim.card.trace import Activity
from penhold_sim.results.bounds import Bound
from penhold_sim.results.layers import Layer, layers_of

_WAYS = ("to_card", "to_host")
_OF_A_CCU = (
    "macs",
    "dram_bytes",
    "cycles",
    "array_cycles",
    "l1_cycles",
    "imbalance_cycles",
    "meeting_cycles",
)


def slots_of(chip: Chip, model: SubModel) -> int:
    """How many of a model's jobs a card runs at once."""
    return chip.ccu.count // model.ccus


@dataclass(frozen=True, kw_only=True)
class CardUse:
    """What one card did in all of a phase. One in another process shows only its counters."""

    jobs: float
    counters: Mapping[str, int]
    trace: Sequence[Activity] = ()  # of what was simulated
    dram_banks: Array = field(
        default_factory=lambda: np.zeros((0, 0), int)
    )  # accesses, by channel and bank
    sram_banks: Array = field(default_factory=lambda: np.zeros(0, int))
    # For each CCU, its own profiles of the jobs that it shared, by the times that they ended.
    shares: Sequence[Mapping[int, Array]] = ()


@dataclass(frozen=True, kw_only=True)
class Phase:
    """Cycles, layers and latency are the first job's; rates and counters cover all the jobs."""

    name: str
    chip: Chip = field(repr=False)
    model: SubModel = field(repr=False)
    profile: Array = field(repr=False)  # one PROFILE record for each of the model's layers
    cards: tuple[CardUse, ...] = field(repr=False)
    steps_us: Mapping[str, float]  # from host to host: submit, upload, compute and download
    start_ps: int  # of what was simulated
    end_ps: int  # when the last simulated job's output was on the host
    jobs: int
    jobs_per_s: float
    wall_s: float
    rtl_cycles: int
    repeats: int = 1  # how many times a whole run goes through this phase

    @property
    def total_us(self) -> float:
        """Of all its jobs and repeats."""
        return self.repeats * self.jobs * 1e6 / self.jobs_per_s

    @property
    def slots(self) -> int:
        return slots_of(self.chip, self.model)

    @property
    def at_once(self) -> int:
        """How many of the jobs ran together on the first card."""
        return min(self.slots, -(-self.jobs // len(self.cards)))

    @cached_property
    def counters(self) -> dict[str, float]:
        """Of all cards, for one job."""
        count = self.jobs * self.repeats
        names = self.cards[0].counters
        return {name: sum(card.counters[name] for card in self.cards) / count for name in names}

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        return layers_of(self.chip, self.model.layers, self.profile, self.model.ccus, self.at_once)

    @property
    def cycles(self) -> int:
        return sum(layer.cycles for layer in self.layers)

    @property
    def macs(self) -> int:
        return sum(layer.macs for layer in self.layers)

    @property
    def ccu_macs(self) -> int:
        return sum(layer.ccu_macs for layer in self.layers)

    @property
    def utilisation(self) -> float:
        """Of the arrays that the job was given."""
        return sum(layer.utilisation * layer.cycles for layer in self.layers) / max(self.cycles, 1)

    @property
    def latency_us(self) -> float:
        return round(sum(self.steps_us.values()), 6)

    @property
    def cause_shares(self) -> dict[str, float]:
        """The part of the cycles that each cause has, if it has any."""
        cycles = {cause: int(self.profile[f"{cause}_cycles"].sum()) for cause in CAUSES}
        return {cause: count / self.cycles for cause, count in cycles.items() if count}

    @cached_property
    def shares_us(self) -> dict[Bound, float]:
        """A job's time, by what limits each part of it, the largest first.

        With several jobs queued, transfers overlap compute and all CCUs work, so each entry is
        what that resource adds to the time from one job to the next.
        """
        card = self.cards[0]
        count = card.jobs if self.jobs > 1 else self.repeats
        ways_us = [card.counters[f"pcie_{way}_busy_ps"] / count / 1e6 for way in _WAYS]
        ccu_us = self.steps_us["compute"]
        if self.jobs == 1 or card.jobs == 1:
            period_us = self.latency_us
        else:
            period_us = self.jobs / card.jobs * 1e6 / self.jobs_per_s
            ccu_us = min(ccu_us * ceil(card.jobs / self.slots) / card.jobs, period_us)
            if max(ways_us) > ccu_us:  # the link sets the pace, and hides the CCUs' work
                ccu_us = min(ccu_us, max(period_us - sum(ways_us), 0))
        link_us = min(sum(ways_us), max(period_us - ccu_us, 0))
        shares = dict.fromkeys(Bound, 0.0)
        shares |= {Bound.LINK: link_us, Bound.HOST: period_us - ccu_us - link_us}
        cycle_us = ccu_us / max(self.cycles, 1)
        for layer in self.layers:
            shares[layer.bound] += layer.cycles * cycle_us
        ranked = sorted(shares.items(), key=lambda item: -item[1])
        return {bound: us for bound, us in ranked if us > 1e-6}

    @property
    def bound(self) -> Bound:
        return next(iter(self.shares_us))

    def ccu_rows(self) -> list[dict[str, Any]]:
        """What each CCU of the first card did in all of the phase."""
        counters = self.cards[0].counters
        return [
            {"ccu": name, **{each: counters.get(f"{name}_{each}", 0) for each in _OF_A_CCU}}
            for name in map(ccu_name, range(self.chip.ccu.count))
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "cycles": self.cycles,
            "latency_us": self.latency_us,
            "jobs": self.jobs,
            "jobs_per_s": self.jobs_per_s,
            "macs": self.macs,
            "ccu_macs": self.ccu_macs,
            "utilisation": self.utilisation,
            "bound": self.bound.value,
            "steps_us": dict(self.steps_us),
            "layers": [layer.to_dict() for layer in self.layers],
        }
