"""Reads what enters each stage of one column, for one command."""

from collections import defaultdict
from typing import Any

from penhold.spec.chip.array import MacArray
from tb.env.bfm import Cycle
from tb.settings import BRANCH_COLS, Element

_DOT, _BACK = "u_core.g_branch[{}].u_dot.", "u_delivery.u_back_end.g_branch[{}]."

# An instance, its enable, and a port with an element for each row, each column, or both.
# tb/ports.vlt makes them visible.
_PROBES = {
    "early activations": (_DOT + "u_exponents", "enable_i", "activations_i", "rows"),
    "early weights": (_DOT + "u_exponents", "enable_i", "weights_i", "both"),
    "late activations": (_DOT + "u_multiply", "enable_i", "activations_i", "rows"),
    "late weights": (_DOT + "u_multiply", "enable_i", "weights_i", "both"),
    "terms": (_DOT + "u_first_sum", "enable_i", "terms_i", "both"),
    "addend": (_BACK + "u_accumulator.u_adder.u_order", "enable_i", "right_i", "columns"),
    "before": (_BACK + "u_accumulator.u_adder.u_order", "enable_i", "left_i", "columns"),
    "after": (_BACK + "u_accumulator", "write_i", "sums_o", "columns"),
    "biased": (_BACK + "u_output.u_unpack", "enable_i", "sums_i", "columns"),
    "worth": (_BACK + "u_output.u_scale", "enable_i", "worths_i", "columns"),
    "exact": (_BACK + "u_output.u_place", "enable_i", "exact_i", "columns"),
    "unclamped": (_BACK + "u_output.u_clamp", "enable_i", "results_i", "columns"),
}

Samples = dict[str, list[list[int]]]  # for each probe and each row that passed it, its lanes


class Probes:
    """A stage that an edited or foreign design lacks has no samples."""

    def __init__(self, dut: Any, array: MacArray, element: Element) -> None:
        self.samples: Samples = defaultdict(list)
        self._first_cycle = element.first_cycle + 3  # enables may be astray just after a reset
        self._pins = {}
        column = element.column % BRANCH_COLS
        branch = element.column - column  # each is numbered by its first column
        for name, (instance, enable, port, axes) in _PROBES.items():
            try:
                gate, whole = (dut[f"{instance.format(branch)}.{pin}"] for pin in (enable, port))
                lanes = [whole] if axes == "columns" else [whole[r] for r in range(array.rows)]
                self._pins[name] = (
                    gate,
                    [each if axes == "rows" else each[column] for each in lanes],
                )
            except LookupError:
                continue

    def watch(self, cycle: Cycle) -> None:
        if cycle.number >= self._first_cycle:
            for name, (gate, lanes) in self._pins.items():
                if gate.value:
                    self.samples[name].append([int(lane.value) for lane in lanes])
