"""From a model and a chip to a report, with the timing of the real instructions and no values."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import penhold
from penhold.compiler.frontends.sources import Source, SourceKind
from penhold.errors import InputError
from penhold.spec.calbin import Calbin
from penhold.spec.chip import Chip, ChipSource, Settings
from penhold.spec.chip.loading import chip_notes
from penhold.spec.costs import load_costs
from penhold.support.units import size
from penhold_sim.measure.jobs import open_cards, run_jobs
from penhold_sim.measure.models import is_llm, is_remote, resolve, target_chip, title
from penhold_sim.measure.progress import Progress, silent
from penhold_sim.measure.reuse import Reuse
from penhold_sim.report.what_if import rank_gains
from penhold_sim.results.report import Report


def simulate(
    model: Any,
    *,
    chip: ChipSource | None = None,
    settings: Settings = (),
    jobs: int | None = None,
    cards: int | None = None,
    prompt_tokens: int | None = None,
    new_tokens: int | None = None,
    batch: int | None = None,
    skew: float | None = None,
    seed: int | None = None,
    exact: bool = False,
    what_if: bool = False,
    trace: bool = False,
    costs: str | os.PathLike[str] | None = None,
    url: str | None = None,
    backend: str = "model",
    rtl_dir: str | os.PathLike[str] | None = None,
    progress: Progress = silent,
    **compiling: Any,
) -> Report:
    """What `penhold report` prints. `model` is a calbin or anything that `penhold.compile` takes,
    and `compiling` has that function's options. `trace` keeps the timeline, for a page."""
    source = resolve(model, compiling)
    target = target_chip(source, chip, settings, url)
    table = load_costs(costs)
    llm_work: dict[str, Any] = {
        "prompt_tokens": prompt_tokens,
        "new_tokens": new_tokens,
        "batch": batch,
    }
    llm_work |= {
        name: value for name, value in (("skew", skew), ("seed", seed)) if value is not None
    }
    timing = {"backend": backend, "rtl_dir": rtl_dir}
    work = _Work(source, compiling, jobs, cards, llm_work, exact, url, timing)
    work.check(what_if)
    report = work.run(target, trace, progress)
    notes = (*report.notes, *_cut_notes(report), *chip_notes(chip or "edge", settings))
    if what_if:

        def again(doubled: Chip, setting: str, ccus: int | None) -> Report:
            if isinstance(source, Calbin) and setting.startswith(("l1.size", "sram.size")):
                raise InputError(
                    "a calbin uses the memory that it was compiled for; give the model"
                )
            progress(f"what if {setting}")
            if ccus and isinstance(source, Calbin):
                raise InputError("a calbin uses the CCUs that it was compiled for; give the model")
            changed = replace(work, compiling={**compiling, "ccus": ccus}) if ccus else work
            return changed.run(doubled, False, silent)

        report = replace(report, gains=rank_gains(report, again))
    return replace(report, title=title(model, source), notes=notes, costs=table)


def _cut_notes(report: Report) -> list[str]:
    cut = [layer for phase in report.phases for layer in phase.layers if layer.cut_cycles]
    if not cut:
        return []
    worst = max(cut, key=lambda layer: layer.cut_cycles)
    others = f" and {len(cut) - 1:,} more" if len(cut) > 1 else ""
    return [
        f"L1 ({size(report.chip.l1.size)}) cut the stream of layer '{worst.name}'{others}, and "
        "each piece fills and drains the array again: that layer's array_cycles is "
        f"{worst.array_cycles:,}, and would be {worst.array_cycles - worst.cut_cycles:,} with a "
        "large enough l1.size."
    ]


@dataclass(frozen=True)
class _Work:
    """Everything about a run but its chip."""

    source: Calbin | Source
    compiling: Mapping[str, Any]
    jobs: int | None
    cards: int | None
    llm_work: Mapping[str, Any]
    exact: bool
    url: str | None
    timing: Mapping[str, Any]  # the backend that gives the matrix unit's cycles

    def check(self, what_if: bool) -> None:
        for name, count in (("jobs", self.jobs), ("cards", self.cards)):
            if count is not None and count < 1:
                raise InputError(f"--{name} is {count}; give 1 or more")
        if is_remote(self.url) and (what_if or is_llm(self.source)):
            raise InputError("this report needs cards of its own; leave out --device")
        if is_remote(self.url) and self.timing != {"backend": "model", "rtl_dir": None}:
            raise InputError("a served card has its own backend; leave out --backend and --rtl")
        if is_llm(self.source):
            if (self.jobs or 1) > 1:
                raise InputError("--jobs does not apply to a language model; use --batch")
            return
        for name, count in self.llm_work.items():
            if count is not None:
                option = "--" + name.replace("_", "-")
                larger = "use --shape for a larger batch, or --jobs for more jobs"
                remedy = larger if name == "batch" else "leave it out"
                raise InputError(f"{option} applies only to a language model; {remedy}")

    def run(self, chip: Chip, trace: bool, progress: Progress) -> Report:
        source = self.source
        if self.timing["backend"] == "rtl":
            from penhold_sim.cosim.fit import chip_for_rtl

            chip = chip_for_rtl(chip, self.timing["rtl_dir"])
        if is_llm(source):
            return self._run_llm(chip, trace, progress)
        if isinstance(source, Calbin) or source.kind is not SourceKind.TOPOLOGY:
            return self._run_network(source, chip, trace, progress)
        return self._run_topology(source, chip, trace, progress)

    def _run_topology(self, source: Source, chip: Chip, trace: bool, progress: Progress) -> Report:
        from penhold_sim.measure.topology import Topology

        reuse = Reuse(self.exact)
        topology = Topology(source.model, chip, self.compiling, reuse)
        report = self._run_network(
            topology.network() if reuse.estimated else source, chip, trace, progress
        )
        return replace(
            topology.whole(report),
            estimated=reuse.estimated,
            notes=(*report.notes, *reuse.notes),
        )

    def _run_llm(self, chip: Chip, trace: bool, progress: Progress) -> Report:
        from penhold_sim.measure.llm import report_llm

        model = self.source if isinstance(self.source, Calbin) else self.source.model
        options = {"cards": self.cards, "exact": self.exact, **self.llm_work, **self.compiling}
        options["timing"] = self.timing
        return report_llm(model, chip=chip, trace=trace, progress=progress, **options)

    def _run_network(self, model: Any, chip: Chip, trace: bool, progress: Progress) -> Report:
        opening = {"chip": chip, "timing_only": True, "trace": [] if trace else None}
        opening |= self.timing
        if is_remote(self.url):
            opening = {}
        cards = self.cards or 1
        with open_cards(cards, url=self.url or "emu://", **opening) as devices:
            timing_only = devices[0].timing_only
            progress("compiling")
            if not isinstance(model, Calbin):
                model = penhold.compile(
                    model, chip=chip, timing_only=timing_only, progress=progress, **self.compiling
                )
            if timing_only:  # it calls no library, so it need not trust one
                model = replace(model, libraries=())
            tensors = () if timing_only else model.cards[0].models[0].inputs
            zeros = {tensor.name: np.zeros(tensor.shape, tensor.type.dtype) for tensor in tensors}
            return run_jobs(devices, model, zeros, self.jobs or cards, progress)[0]
