"""The manual's commands and examples run as they are written, and its links lead somewhere."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import penhold
from tests.support.cli import penhold as cli
from tests.support.compiler import c_compiler
from tests.support.llm import GPT2
from tests.support.networks import CALIBRATION_PHOTOS, photo_path, small_cnn
from tests.support.served import socket_path

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
SLOW = {"README.md", "docs/llm.md", "docs/traffic.md", "docs/verification.md"}
EXAMPLES = sorted(str(path.relative_to(ROOT)) for path in (ROOT / "examples").rglob("*.py"))

# A command that a page leaves in the background gets the time to open its socket.
AWAIT = """
ready() {
    for _ in $(seq 600); do
        if [ -S "$SOCKET" ] || (: </dev/tcp/127.0.0.1/$PORT) 2>/dev/null; then return; fi
        sleep 0.2
    done
    false
}
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    """What the pages take a reader to have."""
    folder = tmp_path_factory.mktemp("manual")
    image = np.random.default_rng(0).standard_normal((1, 3, 16, 16), np.float32)
    onnx.save(small_cnn(), folder / "model.onnx")
    penhold.compile(small_cnn()).save(folder / "model.calbin")
    np.savez(folder / "x.npz", input=image)
    np.save(folder / "x.npy", image)
    (folder / "inputs.bin").write_bytes(image.tobytes() * 5)
    (folder / "photos").mkdir()
    for name in CALIBRATION_PHOTOS[:2]:
        shutil.copy(photo_path(name), folder / "photos")
    shutil.copy(photo_path("chelsea.png"), folder / "cat.jpg")
    (folder / "config.json").write_text(json.dumps(GPT2 | {"n_positions": 1024}))
    for name, channels in (("before", 1), ("after", 2)):
        cli(
            "report",
            folder / "model.onnx",
            "--set",
            f"dram.channels={channels}",
            "-o",
            folder / f"{name}.html",
        )
    (folder / "Resnet18.csv").write_text(
        "Layer,IFMAP Height,IFMAP Width,Filter Height,Filter Width,Channels,Num Filter,Strides\n"
        "Conv1,30,30,3,3,8,16,1\n"
    )
    (folder / "scale.cfg").write_text(
        "[architecture_presets]\nArrayHeight: 16\nArrayWidth: 16\nIfmapSramSzkB: 64\n"
        "FilterSramSzkB: 64\nOfmapSramSzkB: 64\nDataflow: ws\n"
    )
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copytree(ROOT / "rtl", folder / "my_rtl")
    return folder


def run(command, folder, **variables):
    """Run a command, and then stop whatever it left in the background."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, **variables}
    with subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True) as process:
        try:
            assert process.wait(900) == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)


def run_shell(script, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    with socket_path() as path:
        script = (
            script.replace("/tmp/card", path).replace("8786", port).replace("&\n", "&\nready\n")
        )
        script = script.replace("dask scheduler", f"dask scheduler --port {port} --no-dashboard")
        # The Makefile's own targets are long, and CI runs them; here they need only exist.
        script = re.sub(r"^make (?!-C)", f"make --dry-run -C {ROOT} ", script, flags=re.M)
        script = re.sub(r"^cc ", '"$CC" ', script, flags=re.M)
        variables = {"SOCKET": path, "PORT": port, "CC": str(c_compiler())}
        run(["bash", "-e", "-c", AWAIT + script], folder, **variables)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page in SLOW))
        for page in PAGES
        if blocks(page, "(?:sh|python)")
    ],
)
def test_a_page_s_code_runs(page, users_files, tmp_path):
    shutil.copytree(users_files, tmp_path, dirs_exist_ok=True)
    if python := blocks(page, "python"):
        (tmp_path / "page.py").write_text("\n".join(python))
        run([sys.executable, "page.py"], tmp_path)
    for script in blocks(page, "sh"):
        run_shell(script, tmp_path)


@pytest.mark.parametrize(
    "example", [pytest.param(e, marks=[pytest.mark.slow] * ("llm" in e)) for e in EXAMPLES]
)
def test_an_example_runs(example, tmp_path):
    run([sys.executable, ROOT / example], tmp_path)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text())
    for name, anchor in links:
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_no_merge_is_left_half_done(page):
    assert not re.findall(r"(?m)^(?:<{7}|={7}|>{7}).*", (ROOT / page).read_text(encoding="utf-8"))


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"({page})" not in readme] == []
