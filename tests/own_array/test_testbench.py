"""The testbench on others' arrays, and the guide that leads to it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from random import Random

import numpy as np
import pytest

from penhold.spec.chip import load_chip
from penhold_sim.card.matrix.model import ModelMatrixUnit
from penhold_sim.cosim.beats import codes, job_result
from penhold_sim.cosim.design import Rtl
from tb.declaration import abilities
from tb.env.bins import BINS, declared_bins
from tb.env.items import TYPE_NAMES, split
from tb.env.job_sequences import job_operation
from tb.env.predictor import Reference
from tb.env.stimulus import Stimulus
from tb.plan import load_plan
from tb.random_jobs import random_jobs
from tb.regression import Target, lint_messages
from tb.signoff.foreign import foreign_mutants
from tb.signoff.synthesis import synthesise
from tests.support import cli
from tests.support.networks import small_cnn
from tests.support.own_arrays import EXAMPLE, ROOT, edited_example, example_chip, shrink

EDGE = load_chip().array


def test_the_plan_and_the_bins_follow_the_declaration():
    plan, array = load_plan(), example_chip("array.output_stage=false").array
    assert declared_bins(EDGE) == BINS
    assert {need for needs in plan.needs.values() for need in needs} <= abilities(EDGE)
    left_out = {test for test in plan.tests if plan.lack(test, array)}
    assert left_out == {"block_scales", "roundings", "clamps", "float_sums", "counters", "commands"}
    bins = declared_bins(array)
    assert bins["operand_pair"] == ["S8 S8", "U8 S8"]
    assert (bins["sum_to_result"], bins["clamp"], bins["block_scale"]) == (["S32 S32"], [], [])


def test_the_stimulus_draws_only_what_is_declared():
    array = example_chip("array.results=s8,s32", "array.accumulators=false").array
    make = Stimulus(array, Random(0))
    drawn = [make.command() for _ in range(60)] + [make.command(("U4", "U8"), "BF16")]
    types = {tuple(TYPE_NAMES[x] for x in (c.act_type, c.wgt_type, c.res_type)) for c in drawn}
    assert types == {(act, "S8", result) for act in ("S8", "U8") for result in ("S8", "S32")}
    assert not any(map(make.is_undeclared, drawn))
    assert make.is_undeclared(make.command(("BF16", "BF16")))
    assert make.is_undeclared(make.command(finish=0))


@pytest.mark.parametrize("dataflow", ["ws", "os"])
def test_the_model_of_a_classic_array_is_the_oracles(dataflow):
    array = load_chip("tiny", {"array.dataflow": dataflow, "array.rows": 3, "array.cols": 2}).array
    random, model, reference = np.random.default_rng(0), ModelMatrixUnit(array), Reference(array)
    for pair in sorted(array.pairs) * 4:
        for job in random_jobs(random, array, pair, most_rows=7, most_tiles=3):
            got, due = model.compute(job).result, reference.predict(job_operation(array, job))
        lanes = np.array([split(beat.data, 32, array.cols) for beat in due.results])
        assert (codes(got) == job_result(job, lanes)).all(), pair


def test_lint_reads_the_design_and_not_the_shell(tmp_path):
    targets = [Target(example_chip(), "small")]
    assert lint_messages(Rtl.find(EXAMPLE), targets) == ""
    narrow = edited_example(tmp_path, "pe.v", ("act_out <= act_in", "act_out <= act_in[7:0]"))
    assert re.search(r"WIDTH.*pe\.v", lint_messages(Rtl.find(narrow), targets))


def test_mutants_lie_in_the_designs_own_live_lines(tmp_path):
    dead = "`ifdef NEVER\nassign x = 1 + 2;\n`endif\n"
    dead += "module unused(output y); assign y = 3 + 4; endmodule"
    rtl = Rtl.find(edited_example(tmp_path, "pe.v", ("module pe ", f"{dead}\nmodule pe ")))
    mutants, _ = foreign_mutants(rtl, example_chip().array, 1000, 1, tmp_path / "work")
    assert {each.file for each in mutants} == {path.name for path in rtl.sources}
    for mutant in mutants:
        line = (rtl.folder / mutant.file).read_text().splitlines()[mutant.line - 1]
        assert mutant.original.split()[0] in line
        assert line not in dead
    assert any(each.mutated == "(act_in) + (weight_out)" for each in mutants)


@pytest.mark.slow
def test_synthesis_finds_the_designs_registers(tmp_path):
    netlist = synthesise(Rtl.find(EXAMPLE), example_chip(), tmp_path)
    assert [block.name for block in netlist.blocks] == ["array_core"]
    assert 12 * 8 < netlist.total("flip_flops") < 12 * (8 + 9 + 32) + 200
    assert not netlist.total("latches")


def make_sim(*variables, only="shapes,stalls"):
    """With a few of the tests."""
    pairs = (each.split("=") for each in (*variables, f"TEST={only}", "OUT=build", "SEED=1"))
    flags = [word for name, value in pairs for word in (f"--{name.lower()}", value)]
    command, places = [sys.executable, "-m", "tb", "sim", *flags], {"PYTHONPATH": str(ROOT)}
    return subprocess.run(command, env=os.environ | places, capture_output=True, text=True)


@pytest.mark.slow
def test_the_guide_leads_to_a_green_regression_and_a_report(tmp_path, monkeypatch):
    """On a small copy of the example whose cycles are not known yet, and a small network."""
    monkeypatch.chdir(tmp_path)
    cli.saved(small_cnn(), "resnet18.onnx")
    images = np.random.default_rng(0).standard_normal((4, 3, 16, 16), np.float32)
    np.savez("samples.npz", input=images)
    np.savez("x.npz", input=images[:1])
    guide = (ROOT / "docs" / "own-array.md").read_text().split("\n## ")[1]
    script = "".join(re.findall(r"```sh\n(.*?) *```", guide, re.S)).replace("\\\n", "")
    steps = [shlex.split(line) for line in script.splitlines()]
    assert [words[0] for words in steps] == ["cp", "make", "penhold", "make", "penhold", "penhold"]
    for program, *words in steps:
        if program == "cp":
            chip = shutil.copytree(ROOT / words[1], tmp_path / words[2]) / "chip.toml"
            chip.write_text(shrink(chip.read_text()).replace("latency_cycles = 29\n", ""))
        elif program == "make":
            outcome = make_sim(*words[1:])
            assert "PASSED: 2 of 2" in outcome.stdout, outcome.stdout + outcome.stderr
        else:
            cli.penhold(*words)
    assert re.search(r"Cycles +0 errors in [1-9]", outcome.stdout)


@pytest.mark.slow
def test_a_planted_fault_fails_the_regression(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fault = "act_in * weight_out", "$signed(act_in[7:0]) * weight_out"  # U8 is taken for S8
    rtl = edited_example(tmp_path, "pe.v", fault)
    (rtl / "chip.toml").write_text(shrink((rtl / "chip.toml").read_text()))
    outcome = make_sim(f"RTL={rtl}", only="every_code")
    assert outcome.returncode == 1
    assert re.search(r"FAIL .* every_code.*\n +values: ", outcome.stdout)
    assert "is 'dot product' (the array)" in outcome.stdout
