"""Edited copies of the RTL, and small jobs for it."""

import shutil

import numpy as np

from penhold.spec.formats import PrimitiveType
from penhold.spec.matrix import MatrixJob
from penhold_sim.cosim.build import Rtl

# Each edit is a file, the text to find in it, and what takes its place.
WRONG_SIGN = (
    "matrix_multiply.sv",
    "activations_i[r].sign ^ weights_i[r][c].sign,",
    "activations_i[r].sign ^ (weights_i[r][c].sign && r != 1),",
)
MISSING_RESET = ("matrix_command.sv", "      holding_q <= 1'b0;\n", "")
EARLY_OVERWRITE = ("matrix_core.sv", "!shadow_full_q || swap;", "!shadow_full_q || issue;")
DROPPED_RESULT = (
    "matrix_delivery.sv",
    ".ready_i(res_ready_i),\n    .data_o",
    ".ready_i('1), .data_o",
)


def edited_rtl(folder, *edits):
    copy = folder / "edited rtl"
    shutil.copytree(Rtl.find().folder, copy)
    for name, old, new in edits:
        text = (copy / name).read_text()
        assert text.count(old) == 1, f"{name} no longer has {old!r}"
        (copy / name).write_text(text.replace(old, new))
    return copy


def int8_job(m=3, k=20, n=11, seed=0, **fields):
    random = np.random.default_rng(seed)
    defaults = {
        "activations": random.integers(-128, 128, (m, k), np.int8),
        "weights": random.integers(-128, 128, (k, n), np.int8),
        "activation_type": PrimitiveType.S8,
        "weight_type": PrimitiveType.S8,
        "result_type": PrimitiveType.S32,
    }
    return MatrixJob(**defaults | fields)
