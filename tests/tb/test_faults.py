"""Planted faults, which show that each check can fail."""

import re
import subprocess
import sys

import pytest

from penhold.errors import ProgramError
from penhold.spec.chip import load_chip
from penhold_sim.cosim.backends import matrix_unit_factory
from penhold_sim.cosim.build import Rtl, shared_library
from tb.regression import Regression, Target
from tb.settings import ROOT, Report, Settings
from tb.signoff.proofs import PROOF_ARRAYS, prove
from tb.signoff.synthesis import MOST_DEPTH, synthesise
from tb.soak import Soak
from tests.support import rtl as faults
from tests.support.rtl import edited_rtl, int8_job

SMALLEST = load_chip("tiny", ["array.rows=1", "array.cols=1"])


def sim(folder, **options):
    flags = [f"--{name}={value}" for name, value in ({"seed": 1} | options).items()]
    command = [sys.executable, "-m", "tb", "sim", f"--out={folder / 'sim'}", *flags]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_scoreboard_and_the_network_both_catch_a_wrong_product(tmp_path):
    rtl = edited_rtl(tmp_path, faults.WRONG_SIGN)
    status, text = sim(tmp_path, rtl=rtl, chip="tiny", test="formats,network", waves=1)
    assert status == 1
    assert re.search(r"FAIL +8x8 formats.*\n +values: .* is 0x\w+, not 0x", text)
    assert re.search(r"FAIL +8x8 network.*\n +values: the int8 .* layer '.+'.* element \(\d", text)
    assert re.search(r"first stage seen to differ is 'products'", text)
    assert re.search(r"\n  activations .*\n  weights .*\n  products .*\n +RTL .* in lane 1\n", text)
    assert "Cycles      0 errors" in text
    assert "make sim TEST=formats CHIP=tiny SEED=1" in text
    assert 'failures="2"' in (tmp_path / "sim" / "results.xml").read_text()

    replay, array = tmp_path / "replay.npz", Target.of("tiny").chip.array
    with pytest.raises(ProgramError, match="make sim REPLAY="):
        matrix_unit_factory("lockstep", array, rtl_dir=rtl, replay_path=replay)().run(int8_job())
    status, text = sim(tmp_path, rtl=rtl, replay=replay, waves=1)
    assert status == 1 and "values: " in text
    with open(re.search(r"Waveform of 8x8 replay: (.*)", text)[1]) as waveform:
        assert "res_data_o" in waveform.read()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"test": "smok"}, "no test 'smok'"),
        ({"chip": "nano"}, "no chip"),
        ({"replay": "no"}, "exist"),
    ],
)
def test_bad_options_exit_2(options, cause, tmp_path):
    status, text = sim(tmp_path, **options)
    assert status == 2 and cause in text and "Traceback" not in text


@pytest.mark.slow
def test_a_reset_that_fails_from_few_states_is_caught(tmp_path):
    weak = "if (!rst_ni && (finish_i || result_left_i)) channels_due_o"
    rtl = Rtl.find(
        edited_rtl(tmp_path, ("matrix_sequencer.sv", "if (!rst_ni) channels_due_o", weak))
    )
    chip = Target.of("5x3").chip
    soak = Soak(shared_library(rtl, chip.array), Settings(chip, 1), tmp_path, Report())
    with pytest.raises(ProgramError, match=r"powering up .* moved a beat while it was idle"):
        soak.power_ups()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "test", "finding"),
    [
        (faults.MISSING_RESET, "resets", "was not refused for nothing_held"),
        (faults.EARLY_OVERWRITE, "stalls", "NeverOverwritesATile"),
        (faults.DROPPED_RESULT, "stalls", "u_check_res.Offer"),
        (("matrix_tracker.sv", "= emit[StageLast];", "= |emit[StageLast-:2];"), "smoke", "FAIL"),
        (("matrix_tracker.sv", "= emit[StageLast];", "= last[StageLast];"), "smoke", "missing"),
    ],
)
def test_control_faults_are_caught(fault, test, finding, tmp_path):
    status, text = sim(tmp_path, rtl=edited_rtl(tmp_path, fault), chip="5x3", test=test, waves=1)
    assert status == 1 and finding in text


@pytest.mark.slow
@pytest.mark.parametrize("fault", [faults.EARLY_OVERWRITE, faults.DROPPED_RESULT])
def test_the_proofs_can_fail(fault, tmp_path):
    proof = prove(Rtl.find(edited_rtl(tmp_path, fault)), PROOF_ARRAYS[1], tmp_path / "proof")
    assert proof.verdict.startswith("fails in cycle")


@pytest.mark.slow
def test_code_coverage_sees_inside_packages_and_shows_holes(tmp_path):
    regression = Regression(Rtl.find(), [Target.of("tiny")], tmp_path)
    code = regression.code_coverage(regression.run(["smoke"], [1], print))
    assert {"matrix_core_pkg.sv", "matrix_float_pkg.sv"} <= {point.file for point in code.missed}
    assert all(0 < score.percent < 100 for score in code.scores.values())


@pytest.mark.slow
def test_synthesis_finds_a_latch_and_logic_that_is_too_deep(tmp_path):
    latch = (
        "matrix_delay.sv",
        "always_ff @(posedge clk_i) if (enable_i[s]) data_q <= data_i;",
        "always_latch if (enable_i[s]) data_q = data_i;",
    )
    divider = "matrix_counter.sv", "left_q - 1'b1", "left_q / count_i"
    rtl = Rtl.find(edited_rtl(tmp_path, latch, divider))
    netlist = synthesise(rtl, SMALLEST, tmp_path / "synthesis")
    assert netlist.total("latches") > 0
    too_deep = [block.name for block in netlist.blocks if block.depth > MOST_DEPTH]
    assert too_deep and all(name.startswith("u_sequencer.") for name in too_deep)


@pytest.mark.slow
def test_the_walkthrough_adds_a_stage_and_gets_back_to_green(tmp_path):
    guide = (ROOT / "docs" / "verification.md").read_text()
    edits = []
    for name, body in re.findall(r"```diff\n--- (\S+)\n(.*?)```", guide, re.S):
        lines = body.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        edits.append((name, old, new))
    options = {"rtl": edited_rtl(tmp_path, *edits), "test": "smoke,stalls", "waves": 1}
    status, text = sim(tmp_path, chip="tiny", **options)
    assert status == 1 and "Values      0 errors" in text and "cycles: " in text
    assert sim(tmp_path, chip="tiny", check="values", **options)[0] == 0
    chip = tmp_path / "deeper.toml"
    chip.write_text(re.search(r"```toml\n(.*?)```", guide, re.S)[1])
    assert sim(tmp_path, chip=chip, **options | {"test": "smoke,stalls,network"})[0] == 0


@pytest.mark.slow
def test_no_assertion_fires_before_the_first_reset(tmp_path):
    """Each seed starts from another state of the registers and of the inputs."""
    regression = Regression(Rtl.find(), [Target.of("5x3")], tmp_path, coverage=False)
    runs = regression.run(["smoke"], range(236732143, 236732143 + 30), print)
    assert [run.settings.seed for run in runs if run.failures] == []
