"""The tests that need no pyuvm: the `rtl` backend's loop clocks the RTL for them."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import penhold
from penhold.errors import DeviceError, ProgramError
from penhold_sim.cosim.build import Rtl, shared_library
from tb.commands import Commands
from tb.corners import Corners
from tb.counters import count_tiles, counting_chip
from tb.crosses import Crosses
from tb.settings import REPLAY_FILE, Report, Settings
from tb.simulator import Run, fresh_folder
from tb.soak import Soak


def _on_library(
    test: type[Soak | Corners | Crosses | Commands],
    rtl: Rtl,
    settings: Settings,
    folder: Path,
    report: Report,
) -> None:
    test(shared_library(rtl, settings.chip.array), settings, folder, report).run()


def _counters(rtl: Rtl, settings: Settings, folder: Path, report: Report) -> None:
    chip = settings.chip if rtl.is_foreign else counting_chip(settings.chip)
    small = Settings(chip, settings.seed, settings.check_cycles)
    count_tiles(shared_library(rtl, small.chip.array), small, report)


def _network(rtl: Rtl, settings: Settings, folder: Path, report: Report) -> None:
    from tb.network import differences

    device = partial(penhold.open_device, chip=settings.chip, rtl_dir=rtl.path)
    found = differences(settings.chip, settings.seed, partial(device, backend="rtl"))
    report.cycle_errors = found.cycles if settings.check_cycles else []
    if found.values:  # lockstep raises an error that names the layer and the element
        lockstep = partial(device, backend="lockstep", replay_path=folder / REPLAY_FILE)
        try:
            differences(settings.chip, settings.seed, lockstep)
        except DeviceError as error:
            found.values[0] += f": {_cause(error)}"
        report.value_errors = found.values


NATIVE_TESTS: dict[str, Callable[[Rtl, Settings, Path, Report], None]] = {
    "soak": partial(_on_library, Soak),
    "corners": partial(_on_library, Corners),
    "crosses": partial(_on_library, Crosses),
    "commands": partial(_on_library, Commands),
    "counters": _counters,
    "network": _network,
}


def run_native(rtl: Rtl, test: str, settings: Settings, folder: Path) -> Run:
    started_s, report = time.perf_counter(), Report()
    fresh_folder(folder)
    try:
        NATIVE_TESTS[test](rtl, settings, folder, report)
    except DeviceError as error:
        cause = _cause(error)
        kinds = {": element (": report.value_errors, "the RTL took": report.cycle_errors}
        fitting = (errors for words, errors in kinds.items() if words in cause)
        next(fitting, report.protocol_errors).append(cause)
    return Run(test, settings, folder, report, report.failures, time.perf_counter() - started_s)


def _cause(error: DeviceError) -> str:
    """Without lockstep's advice, as the regression follows that by itself."""
    text = error.detail if isinstance(error, ProgramError) else str(error)
    return text.partition("; for a waveform")[0]
