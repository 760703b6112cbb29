"""Shares a kernel's loads between two engines, as each waits for one transfer at a time."""

from collections.abc import Iterable

from penhold.compiler.kernel import Argument
from penhold.spec.chip import Chip
from penhold.spec.isa import Engine

_FEW_WAITS = 4


def load_beside(main: Argument, others: Iterable[Argument], chip: Chip) -> None:
    """Give `others` to the stage engine, if `main` takes only a few times the DRAM's latency."""
    wait_bytes = chip.dram.first_data_ps * 1e-12 * chip.dram.peak_bytes_per_s
    if main.view.type.size_bytes(main.view.size) <= _FEW_WAITS * wait_bytes:
        for argument in others:
            argument.loader = Engine.STAGE
