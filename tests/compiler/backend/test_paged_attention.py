"""Attention over the cache: no packing, tiling or overlap changes a bit, and it feeds the chip."""

import json
from itertools import pairwise

import numpy as np
import pytest

from penhold.compiler.frontends.llm.checkpoint import Checkpoint
from penhold.compiler.language_models import Options, Plan
from penhold.spec.chip import load_chip
from penhold.spec.isa import Base
from penhold_sim.measure.llm import report_llm
from tests.support.llm import (
    LLAMA,
    all_logits,
    compile_tiny,
    random_tokens,
    running,
    save_checkpoint,
)
from tests.support.llm_families import TOKENS, save_family
from tests.support.llm_oracle import Oracle

WIDE = ("array.cols=64", "array.count=2", "array.weight_rows_per_cycle=1", "vector.lanes=128")
NARROW = ("array.cols=8", "l1.size=16KiB", "ccu.count=4")
LLAMA_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("gpt_oss", {}),
        ("llama", {"kv_cache": "int8"}),
        *(
            pytest.param(case, {}, marks=pytest.mark.slow)
            for case in ("gpt2", "gemma2", "deepseek_v3", "mistral")
        ),
    ],
)
def test_packing_heads_and_sharing_them_among_ccus_changes_no_bit(tmp_path, case, options):
    folder, results = save_family(tmp_path, case), set()
    for settings, ccus in ((WIDE, 1), (NARROW, 3)):
        calbin = compile_tiny(folder, "edge", settings, ccus=ccus, batch=3, chunks=(16,), **options)
        with running(calbin) as model:
            short, long = model.open(), model.open()
            model.extend({short: TOKENS[:3], long: TOKENS[:25]})
            batched = model.extend({short: TOKENS[3:4], long: TOKENS[25:26]})
            long.truncate(25)
            results |= {batched[long].tobytes(), long.extend(TOKENS[25:26]).tobytes()}
    assert len(results) == 1


def test_a_part_of_a_long_page_gives_the_bits_of_the_whole(tmp_path):
    config = LLAMA | {"max_position_embeddings": 1024, "num_hidden_layers": 1}
    folder, tokens = save_checkpoint(tmp_path, config), random_tokens(515)
    options = {"page_tokens": 512, "chunks": (4, 512), "every_position": True}
    with running(compile_tiny(folder, "server", **options)) as model:
        whole = all_logits(model, tokens)
        with model.open() as sequence:
            sequence.extend(tokens)
            for start, stop in ((512, 513), (256, 257), (255, 256), (126, 129), (124, 128), (0, 1)):
                sequence.truncate(start)
                again = model.extend({sequence: tokens[start:stop]})[sequence]
                np.testing.assert_array_equal(again, whole[start:stop])
    assert np.sqrt(np.square(whole - Oracle(folder).logits(tokens)).mean()) < 0.02


def report(tmp_path, chip, **work):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B))
    return report_llm(tmp_path / "config.json", chip=load_chip(chip), **work).extra


def test_a_batch_decodes_at_the_pace_of_the_dram_on_wide_arrays(tmp_path):
    found = report(tmp_path, "tpu_v6e", prompt_tokens=2048, new_tokens=2, batch=32)
    assert found["decode_dram_share"] > 0.8


@pytest.mark.slow
def test_a_long_prompt_keeps_the_array_busy(tmp_path):
    found = report(tmp_path, "server", prompt_tokens=32768, new_tokens=1)
    assert found["prefill_utilisation"] > 0.75


def test_in_decode_the_weights_of_keys_and_values_wait_for_no_product(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B | {"num_key_value_heads": 32}))
    work = {"prompt_tokens": 16, "new_tokens": 2, "trace": True}
    decode = report_llm(tmp_path / "config.json", chip=load_chip("tpu_v6e"), **work).phases[1]
    loads = [
        each
        for each in decode.cards[0].trace
        if each.track == "ping.load" and each.start_ps > decode.start_ps and each.size_bytes > 2**20
        if each.name.endswith(("query", "key", "value"))
    ]
    assert sum(each.size_bytes for each in loads) == 3 * 4096 * 4096 * 2
    assert max(b.start_ps - a.end_ps for a, b in pairwise(loads)) < 200_000


@pytest.mark.parametrize(("latency_ns", "rows"), [(20, 4096), (500, 2048)])
def test_a_chunk_s_routed_rows_stay_on_the_chip_if_the_dram_is_far(tmp_path, latency_ns, rows):
    """4,096 tokens have 96 MiB of them, and an expert's 1,024 take 270 us or 30 us through DRAM.
    Its weights take 215 us."""
    config = {"model_type": "mixtral", "num_local_experts": 8, "num_hidden_layers": 1}
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B | config))
    chip = load_chip("tpu_v6e", {"dram.latency_ns": latency_ns})
    plan = Plan(Checkpoint(tmp_path / "config.json"), chip, Options.of(), timing_only=True)
    assert plan.info.chunks[-1] == rows


@pytest.mark.parametrize(("case", "options"), [("qwen3_moe", {"weights": "int4"}), ("gemma2", {})])
def test_tensors_in_l1_and_a_second_loader_change_no_bit(tmp_path, case, options):
    folder, results = save_family(tmp_path, case), set()
    for settings in (), ("sram.size=8KiB", "l1.size=1MiB", "dram.latency_ns=2000"):
        calbin = compile_tiny(folder, "edge", settings, every_position=True, **options)
        bases = {each.base for model in calbin.cards[0].models for each in model.allocations}
        assert (Base.L1 in bases) == bool(settings)
        with running(calbin) as model:
            results.add(all_logits(model, TOKENS[:21], TOKENS[21:22]).tobytes())
    assert len(results) == 1


def test_block_scales_load_beside_small_weights(tmp_path):
    """Weights, scales and zero points in turn would wait for the DRAM three times a matrix."""
    folder, settings = save_family(tmp_path, "llama"), {"dram.latency_ns": 10_000}
    work = {"prompt_tokens": 2, "new_tokens": 2, "weights": "int4"}
    decode = report_llm(folder, chip=load_chip("edge", settings), **work).phases[1]
    mlp = [row for row in decode.layers if row.name.endswith((".gate", ".up", ".down"))]
    layers = json.loads((folder / "config.json").read_text())["num_hidden_layers"]
    assert round(sum(row.cycles for row in mlp) / (3 * layers * 10_000)) == 2
