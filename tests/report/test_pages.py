"""The pages of reports, comparisons and sweeps, in headless Chromium."""

import json
import random
import shlex
from pathlib import Path

import pytest

from penhold import load_chip
from penhold.support import units
from penhold_sim.render import report_page as report_pages
from penhold_sim.render.sweep_page import sweep_page
from penhold_sim.report import read_saved, simulate
from penhold_sim.report.page import report_page
from penhold_sim.sweep import Outcome, Point, Sweep, sweep
from tests.report.test_text import EXPERTS
from tests.support import browser as pages
from tests.support.browser import column, middle, selected, visit, x_range
from tests.support.cli import gemms, penhold, penhold_json, saved
from tests.support.llm import LLAMA
from tests.support.networks import resnet, small_cnn

MARKUP = "</script><!-- timelines --><img src=x onerror=alert(1)><a href='x'>{{ 7*7 }}%{x}&amp;"


@pytest.fixture(scope="module")
def browser():
    with pages.chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def network(browser, tmp_path_factory):
    """A network's open page, and its JSON."""
    folder = tmp_path_factory.mktemp("pages") / "small_cnn"
    folder.mkdir()
    model, file = saved(small_cnn(size=32), folder / "model.onnx"), folder / "net.html"
    more = ("--what-if", "--jobs", 4, "--cards", 2, "--set", "ccu.count=3")
    report = penhold_json("report", model, *more, "-o", file)
    with visit(browser, file) as page:
        yield page, report


def test_a_networks_page_has_every_part(network):
    page, report = network
    assert page.locator("h1").inner_text().startswith("small_cnn on")
    assert page.locator(".verdict").inner_text() == report["verdict"]
    assert column(page, ".ccus", "CCU") == ["ping", "pong", "ccu2"]
    assert page.locator(".banks .colorbar").count() == 2
    assert {"CCU", "Ping and pong", "Bound"} <= set(page.locator("dt").all_text_contents())
    assert column(page, "table.area", "Area", "tfoot") == [units.area(report["area_mm2"])]
    assert column(page, "table.energy", "Power", "tfoot") == [units.power(report["power_w"])]
    for title, key, show in (
        ("MACs", "macs", units.count),
        ("DRAM traffic", "dram_bytes", units.size),
    ):
        assert column(page, ".layers", title) == [show(layer[key]) for layer in report["layers"]]
    assert column(page, ".layers", "Cycles", "tfoot") == [f"{report['cycles']:,}"]
    (times,) = column(page, ".layers", "Times its roofline", "tfoot")
    assert f"take {times[:-1]} times" in page.locator(".distance").inner_text()
    lost = sum(layer["mapping_cycles"] for layer in report["layers"])
    assert float(times[:-1]) >= round(report["cycles"] / (report["cycles"] - lost), 2)


@pytest.mark.slow
def test_the_room_to_stage_tiles_is_not_counted_as_activations(browser, tmp_path):
    model, file = saved(resnet(size=64), tmp_path / "net.onnx"), tmp_path / "net.html"
    penhold("report", model, "--set", "ccu.count=1", "--set", "l1.size=64KiB", "-o", file)
    with visit(browser, file) as page:
        mapped = page.locator(".tensors h3").first.inner_text().partition(": ")[2]
        activations, staged = page.locator("#memory .key").all_text_contents()[:2]
        assert activations == f"activations {mapped}"
        assert staged.startswith("room to stage tiles")


def test_layers_sort_filter_and_group(network):
    page, report = network
    layers = report["layers"]
    for descending in (True, False):
        page.locator(".layers th").get_by_text("Cycles", exact=True).click()
        ordered = sorted((layer["cycles"] for layer in layers), reverse=descending)
        assert column(page, ".layers", "Cycles") == [f"{cycles:,}" for cycles in ordered]
    page.locator(".layers th", has_text="#").press("Enter")

    convolutions = [layer for layer in layers if layer["operator"] == "Conv"]
    cycles = f"{sum(layer['cycles'] for layer in convolutions):,}"
    page.select_option("[name=operator]", "Conv")
    assert column(page, ".layers", "Layer") == [layer["name"] for layer in convolutions]
    assert column(page, ".layers", "Cycles", "tfoot") == [cycles]
    page.select_option("[name=operator]", "")
    page.fill("[name=search]", layers[-1]["name"].upper())
    assert column(page, ".layers", "Layer") == [layers[-1]["name"]]
    page.fill("[name=search]", "")
    page.select_option("[name=group]", "operator")
    assert (
        dict(zip(*(column(page, ".layers", t) for t in ("Group", "Cycles")), strict=True))["Conv"]
        == cycles
    )
    page.select_option("[name=group]", "")
    names = ["/encoder/layer.11/attention/self/MatMul", "layer1.0.conv2", "layers.mlp.up", "Conv12"]
    blocks = ["/encoder/layer.11", "layer1.0", "layers.mlp", "Conv"]
    assert page.evaluate("names => names.map(blockOf)", names) == blocks
    flat = [{"name": f"node_{n}", "operator": op, "macs": 1} for n, op in enumerate("cabdabdz")]
    repeats = ["before the repeats", *["repeat 0"] * 3, *["repeat 1"] * 3, "after the repeats"]
    assert page.evaluate("layers => blocksOf(layers)", flat) == repeats

    page.select_option("[name=loss]", "hardware")
    lost = [f"{layer['mapping_cycles']:,}" for layer in layers if layer["loss"] == "hardware"]
    assert column(page, ".layers", "Lost by the mapping") == lost
    page.select_option("[name=loss]", "")


def test_the_roofline_names_every_layer_once_and_selects_it(network):
    page, report = network
    named = []
    for mark in page.locator(".roofline .point").all():
        page.mouse.move(*middle(mark))
        tip = page.locator("#tip").inner_text()
        page.mouse.click(*middle(mark))
        chosen = selected(page, ".layers", "Layer")
        assert all(f"{name}: " in tip for name in chosen)
        named += chosen
        page.wait_for_timeout(320)  # or the next click would make a double one
    assert sorted(named) == sorted(layer["name"] for layer in report["layers"])
    page.click("[name=clear]")


def test_the_timeline_zooms_to_an_instruction_and_to_what_held_it_up(network):
    page, report = network
    chart = page.locator(".timeline .chart")
    whole, (x, y) = x_range(chart), middle(chart)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 100, y, steps=3)
    page.mouse.up()
    page.wait_for_timeout(320)  # or the next click on the chart would make a double one
    low, high = x_range(chart)
    assert whole[0] < low < high < low + whole[1] / 5
    page.click("[name=whole]")
    assert x_range(chart) == whole

    name = next(layer["name"] for layer in report["layers"] if layer["operator"] == "Gemm")
    page.locator(".layers td").get_by_text(name, exact=True).click()
    assert x_range(chart)[1] - x_range(chart)[0] < whole[1]
    page.click("[name=clear]")
    page.locator(".layers tbody tr").first.click()
    for _ in range(3):
        if chart.locator(".textpoint", has_text="Matrix").count():
            break
        page.click("[name=in]")
    page.mouse.click(*middle(chart.locator(".textpoint", has_text="Matrix").first))
    panel = page.locator(".timeline .picked")
    assert "last waited for" in panel.inner_text()
    (layer,) = selected(page, ".layers", "Layer")
    assert f"array, of {layer}" in panel.locator("p").first.inner_text()
    blocker = panel.get_by_text("Held up by").inner_text()
    panel.get_by_text("Held up by").click()
    assert blocker == "Held up by " + panel.locator("p").first.inner_text()
    page.click("[name=clear]")


def test_a_report_prints_whole_and_fits_a_phone(network):
    page, report = network
    text = pages.assert_prints_whole(page)
    assert all(f"{layer['array_cycles']:,}" in text for layer in report["layers"])
    pages.assert_fits(page, 390)


def test_tensors_in_l1_have_a_map_and_blame_no_sram(browser, tmp_path):
    model, file = saved(small_cnn(size=32), tmp_path / "model.onnx"), tmp_path / "net.html"
    report = penhold_json("report", model, "--chip", "tpu_v6e", "--set", "sram.size=0", "-o", file)
    assert "sram" not in {layer["bound"] for layer in report["layers"]}
    with visit(browser, file) as page:
        assert "activations in L1" in page.locator(".tensors h3").first.inner_text()


def test_names_stay_text_in_a_report_and_its_comparison(browser, tmp_path):
    topology = gemms(tmp_path / "<b>.csv", (512, 256, 256), (9, 9, 9), names=[MARKUP, "b"])
    net, both = tmp_path / "net.html", tmp_path / "both.html"
    penhold("report", topology, "-o", net)
    with visit(browser, net) as page:
        assert column(page, ".layers", "Layer") == [MARKUP, "b"]
        assert page.locator("h1").inner_text().startswith("<b> on")
        assert column(page, "#advice", "Setting") == simulate(topology).advice
        page.locator(".layers tbody tr").first.click()
        for _ in range(4):  # until one instruction has room for all of the name
            page.click("[name=in]")
        assert MARKUP in "".join(page.locator(".textpoint").all_text_contents())
        assert page.locator("img, svg a, main a:not([href='#terms'])").count() == 0

    found = penhold_json("compare", net, topology, "--set-b", "array.rows=8", "-o", both)
    with visit(browser, both) as page:
        assert column(page, ".layers", "B cycles") == [
            f"{x['cycles_b']:,}" for x in found["layers"]
        ]
        assert column(page, ".differences", "B") == ["8"]
        x, y = middle(page.locator(".changes .chart"))
        page.mouse.click(x - 200, y)
        assert selected(page, ".layers", "Layer") == [MARKUP]
        pages.assert_prints_whole(page)
        pages.assert_fits(page, 390)


@pytest.mark.slow
@pytest.mark.parametrize(("new_tokens", "phases"), [(4, ["prefill", "decode"]), (1, ["prefill"])])
def test_a_language_models_page_has_its_phases(browser, tmp_path, new_tokens, phases):
    config, file = tmp_path / "config.json", tmp_path / "llm.html"
    config.write_text(json.dumps(LLAMA))
    more = ("--cards", 3, "-o", file)
    penhold("report", config, "--prompt-tokens", 8, "--new-tokens", new_tokens, *more)
    with visit(browser, file) as page:
        assert page.locator("h2.phase").all_text_contents() == phases
        assert page.locator("table.layers").count() == len(phases)
        page.locator("[name=card]").first.select_option("Card 2")
        assert "KVcache" in pages.assert_prints_whole(page)


@pytest.mark.slow
def test_an_experts_row_selects_its_tiles_on_the_timeline(browser, tmp_path):
    config, file = tmp_path / "config.json", tmp_path / "experts.html"
    config.write_text(json.dumps(EXPERTS))
    penhold("report", config, "--prompt-tokens", 8, "--new-tokens", 1, "-o", file)
    with visit(browser, file) as page:
        assert page.locator("h1 .tag").inner_text() == "estimated"
        assert page.locator(".loads .colorbar").count() == 1
        whole = x_range(chart := page.locator(".timeline .chart"))
        page.locator(".layers td").get_by_text("layers.experts.down", exact=True).click()
        assert x_range(chart) != whole


def test_a_sweeps_points_filter_and_lead_to_their_reports(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    topology = gemms(Path("it's; a net.csv"), (256, 64, 64))
    vary = ("--vary", "array.rows=8,16,<img src=x>", "--vary", "sram.size=8MiB,512KiB")
    more = ("--precision", "bf16", "--set", "dram.channels=1", "--exact", "--workers", 1)
    points = penhold_json("sweep", topology, *vary, *more, "-o", "out")["points"]
    base = simulate(topology, precision="bf16", settings=["dram.channels=1"])
    with visit(browser, tmp_path / "out/index.html") as page:
        results = column(page, ".points", "Result")
        assert results.count("on the front") == sum(point["pareto"] for point in points)
        assert sum("cannot be '<img src=x>'" in result for result in results) == 2
        assert column(page, "table.effects", "Value")[2:] == [
            "<img src=x>",
            "512KiB",
            "8MiB (base)",
        ]
        assert column(page, "table.effects", "Ran") == ["2", "2", "0", "2", "2"]
        assert units.duration(base.latency_us) in page.locator(".tile").first.inner_text()
        pages.assert_prints_whole(page)
        page.locator(".points th", has_text="sram.size").click()
        assert column(page, ".points", "sram.size") == ["512KiB"] * 3 + ["8MiB"] * 3

        smallest = min(points[:4], key=lambda point: point["area_mm2"])
        page.fill("[name=area_mm2]", str(smallest["area_mm2"] + 0.001))
        assert column(page, ".points", "Result") == ["on the front"]
        page.mouse.click(*middle(page.locator(".front .point").first))
        assert selected(page, ".points", "array.rows") == [str(smallest["array.rows"])]
        again = penhold_json(*shlex.split(page.locator(".command").inner_text())[1:])
        assert (again["cycles"], again["area_mm2"]) == (smallest["cycles"], smallest["area_mm2"])
        pages.assert_fits(page, 390)


@pytest.mark.slow
def test_a_point_of_a_sweep_from_python_gives_python(browser, tmp_path):
    topology = gemms(tmp_path / "net.csv", (256, 64, 64))
    vary = {"array.rows": [8], "precision": ["bf16"]}
    (point,) = sweep(topology, vary, tmp_path, chip=load_chip("tiny"), jobs=2).points
    with visit(browser, tmp_path / "index.html") as page:
        page.locator(".points tbody tr").click()
        exec(page.locator(".command").inner_text(), names := {})
    assert names["report"].jobs_per_s == point.outcome.jobs_per_s


@pytest.mark.slow
def test_large_pages_show_a_page_of_rows_and_keep_within_their_size(browser, tmp_path, monkeypatch):
    shapes = [(1 + index % 7, 32, 32) for index in range(5000)]
    report = simulate(gemms(tmp_path / "net.csv", *shapes), trace=True)
    monkeypatch.setattr(report_pages, "MOST_PAGE_BYTES", 2_300_000)
    (file := tmp_path / "net.html").write_text(report_page(report))
    assert file.stat().st_size <= 2_300_000
    assert len(read_saved(file).layers) == 5000
    with visit(browser, file) as page:
        assert "--trace writes them all" in page.locator(".limit").inner_text()
        page.get_by_text("Next", exact=True).click()
        assert column(page, ".layers", "Layer")[0] == "gemm200"
        page.fill("[name=search]", "gemm4999")
        assert column(page, ".layers", "Layer") == ["gemm4999"]

    draw = random.Random(0).random
    figures = ("latency_us", "energy_j", "area_mm2", "power_w", "jobs_per_s", "utilisation")
    points = [
        Point(
            "net", {"l1.size": n}, Outcome(**{name: 1 + draw() for name in figures}, bound="dram")
        )
        for n in range(10_000)
    ]
    result = Sweep(load_chip(), points, 0)
    (file := tmp_path / "sweep.html").write_text(sweep_page(result))
    with visit(browser, file) as page:
        assert page.locator(".counts").inner_text().startswith(f"{len(result.front)} on the")
