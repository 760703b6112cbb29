"""A design-space sweep: each model, compiled and simulated again at each point."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from penhold.errors import InputError
from penhold.spec.calbin import Calbin
from penhold.spec.chip import ChipSource, Settings, load_chip
from penhold.spec.chip.loading import DEPTH_KEY, chip_notes
from penhold.spec.costs import load_costs
from penhold_sim.measure.models import resolve
from penhold_sim.measure.progress import Progress, silent
from penhold_sim.render.sweep_page import sweep_page
from penhold_sim.results.sweep import Outcome, Point, Sweep
from penhold_sim.sweep.folder import PAGE, RESULTS, open_folder
from penhold_sim.sweep.journal import open_journal
from penhold_sim.sweep.keys import Keys, with_absolute_paths
from penhold_sim.sweep.outcomes import evaluate, is_traffic
from penhold_sim.sweep.space import OPTIONS, design_points
from penhold_sim.sweep.workers import local_cores, run_locally, run_on_cluster
from penhold_sim.traffic.workload_file import is_workload

Name = str | os.PathLike[str]

_SAVE_EVERY_S = 1


def sweep(
    models: Name | Sequence[Name],
    vary: Mapping[str, Sequence[Any]],
    folder: Name,
    *,
    chip: ChipSource | None = None,
    settings: Settings = (),
    samples: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    command: str = "",
    report_options: Sequence[str] | None = None,
    **options: Any,
) -> Sweep:
    """Write `results.csv` and `index.html` in `folder`, running only the points that it lacks.

    `vary` gives the values of chip keys, and of `space.OPTIONS`. `options` are those of
    `report.simulate`, or of `traffic.simulate_traffic` if any is traffic's alone or a model is a
    workload file. The page shows `command`, and puts `report_options` in each point's.
    """
    models = [models] if isinstance(models, str | os.PathLike) else models
    if not models:
        raise InputError("there is no model to sweep; give one or more")
    load_costs(options.get("costs"))
    space = design_points(vary, samples, seed)
    given = [name for name, value in options.items() if value not in (None, (), [], {})]
    if under_traffic := is_traffic(models, [*given, *space[0]]):
        options["seed"] = seed
        report_options = (
            report_options if report_options is None else [*report_options, f"--seed={seed}"]
        )
    shared = {"chip": chip, "settings": _spelled(settings), **options}
    keys = Keys()
    tasks: dict[str, Callable[[], Outcome]] = {}
    outcomes: dict[str, Outcome] = {}

    def planned(model: str, point: Mapping[str, Any]) -> tuple[str, Mapping[str, Any], str]:
        try:
            arguments = _arguments(model, point, shared, bases[model])
            tasks[key := keys.key(arguments)] = partial(evaluate, arguments, under_traffic)
        except InputError as error:
            outcomes[key := str(error)] = Outcome(error=str(error))
        return model, point, key

    own = {name: _own_chip(name) for name in map(str, models)}  # a missing model stops the sweep
    bases = {name: chip or own_chip for name, own_chip in own.items()}
    base = load_chip(next(iter(bases.values())), settings)
    plan = [planned(model, point) for model in bases for point in space]
    work = {key: value for key, value in space[0].items() if key != "chip" and "." not in key}
    base_plan = [planned(model, work) for model in bases]
    chips = dict.fromkeys(point.get("chip", chip or "edge") for point in space)
    depths = [{DEPTH_KEY: n} for n in {point[DEPTH_KEY] for point in space if DEPTH_KEY in point}]
    asked = depths or [_spelled(settings)]
    notes = [note for each in chips for own in asked for note in _notes(each, own)]

    with open_folder(Path(folder)) as files, open_journal(Path(folder)) as journal:
        reused = sum(key in journal.outcomes for *_, key in plan)
        outcomes |= {key: journal.outcomes[key] for key in tasks if key in journal.outcomes}
        missing = {key: task for key, task in tasks.items() if key not in outcomes}
        total = len(outcomes) + len(missing)

        def save() -> Sweep:
            points = [Point(name, at, outcomes[key]) for name, at, key in plan if key in outcomes]
            found = (note for point in points for note in point.outcome.notes)
            every = tuple(dict.fromkeys((*notes, *found)))
            result = Sweep(base, points, reused, every, under_traffic=under_traffic)
            files.write(RESULTS, result.to_csv())
            return result

        if scheduler and missing:
            finished = run_on_cluster(missing, scheduler)
        else:
            finished = run_locally(missing, workers or local_cores())
        progress("sweeping", len(outcomes), total)
        due_s = 0.0
        for key, outcome in finished:
            keys.check_unchanged()
            outcomes[key] = outcome
            if not outcome.error:  # a failure may have a passing cause, so it is tried again
                journal.add(key, outcome)
            progress("sweeping", len(outcomes), total)
            if (now_s := time.monotonic()) > due_s:
                save()
                due_s = now_s + max(_SAVE_EVERY_S, 20 * (time.monotonic() - now_s))
        on_base = tuple(Point(name, at, outcomes[key]) for name, at, key in base_plan)
        result = replace(save(), bases=on_base)
        call = {"chip": chip, "settings": shared["settings"]} | options
        files.write(PAGE, sweep_page(result, command, report_options, call))
    return result


def _arguments(
    model: str, point: Mapping[str, Any], shared: Mapping[str, Any], default_chip: ChipSource
) -> dict[str, Any]:
    """For `simulate`. The chip is loaded here, so that a worker gets the very one of the key."""
    keys = {key: value for key, value in point.items() if key not in OPTIONS}
    arguments = {"model": model, **shared, **{k: v for k, v in point.items() if k not in keys}}
    settings = arguments.pop("settings") | keys
    arguments["chip"] = load_chip(arguments["chip"] or default_chip, settings)
    return with_absolute_paths(arguments)


def _own_chip(model: str) -> ChipSource:
    source = None if is_workload(model) else resolve(model, {})
    return source.chip if isinstance(source, Calbin) else "edge"


def _notes(chip: ChipSource, settings: Settings) -> list[str]:
    with suppress(InputError):  # its points' rows have the reason
        return chip_notes(chip, settings)
    return []


def _spelled(settings: Settings) -> dict[str, Any]:
    pairs: Iterable[Any] = [settings] if isinstance(settings, str) else settings
    if isinstance(settings, Mapping):
        pairs = (f"{key}={value}" for key, value in settings.items())
    return {key.strip().lower(): value for key, _, value in (p.partition("=") for p in pairs)}
