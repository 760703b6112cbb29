"""The command as a process, on a computer that is short of disk, memory or a network."""

import os
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.cli import gemms, penhold_json, saved
from tests.support.networks import small_cnn

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and devices")

PENHOLD = (sys.executable, "-m", "penhold_sim.cli")
SWEEP = ("sweep", "net.csv", "--vary", "array.rows=4,8,16,32", "-o", "out", "--workers", "1")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gemms(tmp_path / "net.csv", (60, 20, 30))
    return tmp_path


def failure(*arguments, status=2, limit=None, stdout=subprocess.PIPE):
    """The one message of a command that fails. `limit` is a resource and its cap."""
    ended = subprocess.run(
        [*PENHOLD, *arguments],
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        timeout=120,
        # Under a cap on files' sizes, Python would leave bytecode that is cut off.
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=limit and (lambda: resource.setrlimit(limit[0], (limit[1],) * 2)),
    )
    assert ended.returncode == status, ended.stderr
    [message] = [line for line in ended.stderr.splitlines() if not line.startswith("Compiling")]
    return message


@pytest.mark.parametrize("arguments", [("--help",), ("report", "net.csv", "--json")])
def test_a_full_standard_output(arguments):
    with open("/dev/full", "w") as full:
        assert "No space left" in failure(*arguments, stdout=full)


def test_a_sweep_that_fills_the_disk_resumes():
    assert "to resume" in failure(*SWEEP, limit=(resource.RLIMIT_FSIZE, 900))
    result = penhold_json(*SWEEP)
    assert (len(result["points"]), result["failed"]) == (4, 0)
    assert 0 < result["reused"] < 4


def test_a_memory_cap_too_small_for_the_libraries():
    cap = (resource.RLIMIT_AS, 250 << 20)
    assert "cap of 250 MiB" in failure("report", "net.csv", status=1, limit=cap)


@pytest.mark.parametrize(
    "arguments", [("run", "net.onnx", "-i", "huge.npy"), ("sweep", "huge.csv", *SWEEP[2:])]
)
def test_a_huge_file_is_refused_unread(folder, arguments):
    saved(small_cnn(), "net.onnx")
    for name in ("huge.npy", "huge.csv"):
        with (folder / name).open("wb") as file:
            file.truncate(1 << 40)
    assert "past the limit" in failure(*arguments, limit=(resource.RLIMIT_AS, 2 << 30))


def test_offline_a_model_is_named_with_how_to_fetch_it(folder, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(folder))
    assert "hf download timm/resnet18.a1_in1k" in failure("report", "timm/resnet18.a1_in1k")


def test_ctrl_c_while_a_sweeps_worker_starts():
    def workers():
        children = psutil.Process(sweep.pid).children()
        return [child for child in children if "--multiprocessing-fork" in child.cmdline()]

    with subprocess.Popen(
        [*PENHOLD, *SWEEP],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as sweep:
        while not any(sum(worker.cpu_times()[:2]) > 0.05 for worker in workers()):
            assert sweep.poll() is None
            time.sleep(0.005)
        os.killpg(sweep.pid, signal.SIGINT)
        errors = sweep.communicate(timeout=60)[1]  # a worker that lived on would hold the pipe
    assert (sweep.returncode, errors.splitlines()[-1]) == (130, "Interrupted")
    assert "Traceback" not in errors
