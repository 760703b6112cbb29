import csv
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from penhold.errors import InputError
from penhold_sim.report import simulate
from penhold_sim.results.sweep import pareto_front
from penhold_sim.sweep import Outcome, sweep
from penhold_sim.sweep.folder import open_folder
from penhold_sim.sweep.journal import open_journal
from penhold_sim.sweep.space import design_points
from penhold_sim.sweep.workers import run_locally
from tests.support.cli import gemms, penhold, refusal
from tests.support.llm import LLAMA

GRID = {"array.rows": [8, 16, 32], "array.cols": [8, 16, 32], "dram.channels": [1, 2]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return gemms(tmp_path_factory.mktemp("model") / "net.csv", (600, 200, 300), (1, 500, 500))


@pytest.fixture(scope="module")
def whole(model, tmp_path_factory):
    return sweep(model, GRID, tmp_path_factory.mktemp("whole"), chip="tiny", workers=1)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_each_row_is_the_report_of_its_point(model, whole):
    assert len(whole.points) == 18
    for point in whole.points[::7]:
        report = simulate(model, chip="tiny", settings=point.settings)
        assert (point.outcome.cycles, point.outcome.energy_j) == (report.cycles, report.energy_j)
    frame = whole.to_dataframe()
    assert set(frame["latency_us"].nsmallest(2).index) == {16, 17}  # the largest array
    assert frame["area_mm2"].idxmin() == 0
    assert 0 < frame["pareto"].sum() == len(whole.front)


def test_a_failure_is_a_row_and_changed_inputs_run_again(tmp_path):
    model = gemms(tmp_path / "=net.csv", (64, 64, 64))
    command = ("sweep", model, "--vary", "array.rows=0, 16", "--vary", "Precision=int8,bf16")
    command += ("-o", tmp_path / "out", "--workers", 1)
    assert "2 failed, 0 from an earlier run" in penhold(*command).stdout
    with (tmp_path / "out/results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["status"] for row in rows] == ["failed", "failed", "ok", "ok"]
    assert "array.rows cannot be 0" in rows[0]["error"]
    assert float(rows[2]["energy_j"]) < float(rows[3]["energy_j"])
    gemms(model, (64, 64, 128))
    assert "0 from an earlier run" in penhold(*command).stdout


def test_a_killed_sweep_leaves_no_worker_and_resumes(model, whole, tmp_path):
    vary = [f"--vary={key}={','.join(map(str, values))}" for key, values in GRID.items()]
    command = ["sweep", model, *vary, "--chip", "tiny", "--workers", "1", "-o", tmp_path]
    journal = tmp_path / "journal.jsonl"
    with subprocess.Popen([sys.executable, "-m", "penhold_sim.cli", *command]) as process:
        wait_for(lambda: journal.exists() and journal.read_text().count("\n") >= 2)
        workers = psutil.Process(process.pid).children()
        process.kill()
    assert workers
    wait_for(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers))
    journal.write_text(journal.read_text()[:-9])  # as if the kill came during a write

    resumed = sweep(model, GRID, tmp_path, chip="tiny", workers=1)
    assert 0 < resumed.reused < 18
    assert (tmp_path / "results.csv").read_text() == whole.to_csv()
    assert sweep(model, GRID, tmp_path, chip="tiny").reused == 18


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_rows(model, whole, tmp_path):
    from distributed import LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", scheduler_port=0, **options) as cluster:
        victims = [cluster.workers[0].pid]

        def kill_one(doing, done=0, total=0):
            if done == 4:
                os.kill(victims.pop(), signal.SIGKILL)

        address = cluster.scheduler_address
        result = sweep(model, GRID, tmp_path, chip="tiny", scheduler=address, progress=kill_one)
    assert not victims
    assert result.rows() == whole.rows()


def test_a_point_that_kills_its_process_takes_no_other_with_it():
    tasks = {"fatal": partial(os._exit, 1), "sound": partial(Outcome, cycles=5)}
    outcomes = dict(run_locally(tasks, 1))
    assert "died" in outcomes["fatal"].error
    assert outcomes["sound"] == Outcome(cycles=5)


def test_a_journal_of_format_1_opens_and_admits_one_sweep(tmp_path):
    (tmp_path / "journal.jsonl").write_text('{"format":1,"key":"k","outcome":{"cycles":7}}\n')
    with open_folder(tmp_path), open_journal(tmp_path) as journal:
        assert journal.outcomes == {"k": Outcome(cycles=7)}
        with pytest.raises(InputError, match="another sweep"), open_folder(tmp_path):
            pass


def test_a_sample_is_part_of_the_grid_and_of_a_larger_sample():
    grid, few, more = (design_points(GRID, samples, seed=1) for samples in (None, 5, 9))
    assert [len({tuple(p.values()) for p in points}) for points in (grid, few, more)] == [18, 5, 9]
    assert all(point in more for point in few) and all(point in grid for point in more)
    assert few != design_points(GRID, 5, seed=2)


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), max_size=20))
def test_the_front_is_what_nothing_beats(costs):
    def beats(a, b):
        return a != b and all(x <= y for x, y in zip(a, b, strict=True))

    assert pareto_front(costs) == [not any(beats(a, b) for a in costs) for b in costs]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--vary", "array.row=8"], "no chip key 'array.row'"),
        (["--vary", "array.rows"], "has no values"),
        (["--vary", "jobs=many"], "give whole numbers"),
        (["--vary", "array.rows=8", "absent.onnx"], "does not exist"),
        ([f"--vary=array.{k}={','.join(map(str, range(400)))}" for k in ("rows", "cols")], "limit"),
    ],
)
def test_a_bad_sweep_is_refused_before_it_starts(model, tmp_path, arguments, message):
    assert message in refusal("sweep", model, *arguments, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_example_finds_that_a_large_sram_is_of_no_use_to_it(tmp_path):
    example = Path(__file__).parents[2] / "examples/design_space.py"
    printed = subprocess.check_output([sys.executable, example, tmp_path], text=True)
    assert (printed.count("'1MiB'"), printed.count("'8MiB'")) == (3, 0)


def test_the_ways_to_split_a_language_model_can_be_varied(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(LLAMA))
    work = ("--cards", 2, "--prompt-tokens", 8, "--new-tokens", 1, "--workers", 1)
    varied = ("--vary", "pipeline=1,2", "--vary", "expert-parallel=1,2")
    result = penhold("sweep", config, *varied, *work, "-o", tmp_path / "out")
    assert "experts" in result.stdout.partition("The first point that failed:")[2].splitlines()[0]
    with (tmp_path / "out/results.csv").open() as file:
        times = {row["latency_us"] for row in csv.DictReader(file) if row["status"] == "ok"}
    assert len(times) == 2


def test_a_depth_that_is_raised_gets_a_note(tmp_path):
    model, chip = gemms(tmp_path / "net.csv", (8, 8, 8)), tmp_path / "chip.toml"
    chip.write_text("[array]\npipeline_depth = 12\n")
    results = (
        sweep(model, {"array.pipeline_depth": [12, 41]}, folder=tmp_path / "out"),
        simulate(model, chip=chip),
        simulate(model, settings=["array.pipeline_depth=39"]),
        simulate(model, chip=chip, settings=["array.pipeline_depth=40"]),
    )
    assert ["is raised" in "".join(each.notes) for each in results] == [True, True, True, False]
