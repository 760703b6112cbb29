import os
import subprocess
import sys

import pytest

from penhold.errors import DeviceError
from tests.support.cli import penhold, penhold_json, refusal


def test_help_lists_the_commands_without_loading_numpy():
    code = (
        "import sys; from penhold_sim.cli import main; main(['--help'], standalone_mode=False); "
        "assert 'numpy' not in sys.modules"
    )
    text = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    listed = {line.split()[0] for line in text.stdout.splitlines() if line.startswith("  ")}
    assert {"compile", "run", "report", "generate", "probe", "demo", "sweep", "compare"} <= listed
    assert not {"options", "output", "group"} & listed


def test_helper_modules_are_not_commands():
    assert "No such command" in refusal("options")


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (DeviceError("the card \x1b[2Jfailed"), 1, "Error: the card \\x1b[2Jfailed\n"),
        (MemoryError(), 1, "Error: this computer ran out of memory; try a smaller model\n"),
        (KeyboardInterrupt(), 130, "Interrupted\n"),
    ],
)
def test_a_failure_is_one_message(monkeypatch, error, status, message):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("penhold_sim.report.simulate", fail)
    assert penhold("demo", status=status).stderr == message


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "penhold_sim.cli", "--help"]
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert ended.stderr == b""


def test_the_demo_times_resnet18():
    report = penhold_json("demo")
    assert report["macs"] == report["ccu_macs"] == 1_814_073_344
    assert report["macs"] / 1024 < report["cycles"] <= 1_900_000
    assert (report["precision"], report["bound"], report["rtl_cycles"]) == ("int8", "compute", 0)


def test_a_command_runs_with_its_output_closed(tmp_path):
    script = '"$0" -m penhold_sim.cli demo --csv "$1" >&-'
    command = ["sh", "-c", script, sys.executable, tmp_path / "layers.csv"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr and "conv1" in (tmp_path / "layers.csv").read_text()
