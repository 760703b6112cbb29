"""Sequences in the KV cache: neighbours, forks, truncation and a full cache."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from penhold import DeviceError, InputError, open_cluster, open_device
from penhold.llm import CacheFullError, Generation, LanguageModel
from penhold.llm.chunks import cut
from penhold.spec.llm import LlmInfo
from tests.support.llm import (
    GPT2,
    LLAMA,
    all_logits,
    compile_tiny,
    random_tokens,
    running,
    save_checkpoint,
)

TEXTS = [random_tokens(24, seed) for seed in range(4)]


@pytest.fixture(scope="module")
def calbin(tmp_path_factory):
    folder = save_checkpoint(tmp_path_factory.mktemp("llama"), LLAMA)
    return compile_tiny(folder, batch=3, cache_tokens=80)


@pytest.fixture
def model(calbin):
    with running(calbin) as model:
        yield model


def alone(model, tokens):
    return all_logits(model, tokens)[0]


@pytest.mark.parametrize("config", [GPT2, LLAMA], ids=["gpt2", "llama"])
def test_a_sequence_does_not_depend_on_its_neighbours(tmp_path, config):
    calbin = compile_tiny(save_checkpoint(tmp_path, config), batch=3)
    lengths, ran = (3, 19, 8, 7), []
    with open_device() as device:
        model = LanguageModel(calbin, device, watch=lambda call, jobs: ran.append((call, jobs[0])))
        texts = {model.open(): text[: n + 2] for text, n in zip(TEXTS, lengths, strict=True)}
        model.extend({sequence: text[:-2] for sequence, text in texts.items()})
        first, second = (job for _, job in ran[:2])
        assert second.start_ps < first.finish_ps  # on ping and pong at once
        ran.clear()
        model.extend({sequence: text[-2:-1] for sequence, text in texts.items()})
        assert [call.sub_model for call, _ in ran] == ["decode_batch", "decode"]
        two = dict(list(texts.items())[2:])  # a batch that is not full
        for sequence, logits in model.extend({s: text[-1:] for s, text in two.items()}).items():
            np.testing.assert_array_equal(logits[0], alone(model, texts[sequence]))
        for sequence, text in list(texts.items())[:2]:
            np.testing.assert_array_equal(sequence.extend(text[-1:]), alone(model, text))


def test_forks_share_pages_until_they_differ(model):
    prefix = TEXTS[0][:13]
    parent = model.open()
    parent.extend(prefix)
    twin, short = parent.fork(), parent.fork()
    short.truncate(5)
    assert model.free_pages == 8
    tails = {parent: TEXTS[1][:4], twin: TEXTS[2][:1], short: TEXTS[3][:2]}
    logits = model.extend(tails)
    assert model.free_pages == 5
    for sequence in tails:
        np.testing.assert_array_equal(logits[sequence][0], alone(model, sequence.tokens))
    assert short.tokens == prefix[:5] + TEXTS[3][:2]
    for sequence in tails:
        sequence.free()
    assert model.free_pages == 10


@pytest.mark.parametrize("length", [0, 8, 11])
def test_truncated_tokens_leave_no_trace(model, length):
    sequence = model.open()
    sequence.extend(TEXTS[0][:20])
    sequence.truncate(length)
    logits = sequence.extend(TEXTS[1][:2])
    np.testing.assert_array_equal(logits, alone(model, TEXTS[0][:length] + TEXTS[1][:2]))


def test_a_full_cache_harms_no_sequence(model):
    expected = alone(model, TEXTS[0][:6])
    small, filler, other = model.open(), model.open(48), model.open(24)
    small.extend(TEXTS[0][:5])
    twin = small.fork()
    assert model.free_pages == 0
    for requests in ({twin: [1]}, {other: [1]}, {small: [1], twin: [2]}):
        with pytest.raises(CacheFullError, match=r"KV cache is full.*--cache-tokens"):
            model.extend(requests)
    with pytest.raises(CacheFullError):
        model.open(1)
    assert [len(each) for each in (small, twin, other)] == [5, 5, 24]
    filler.truncate(40)  # one page, which is all that two sharers of a page need
    logits = model.extend({small: TEXTS[0][5:6], twin: [2]})
    np.testing.assert_array_equal(logits[small][0], expected)


def test_a_timing_only_card_gives_no_logits_and_no_text(calbin):
    with running(calbin, timing_only=True) as model:
        assert model.open().extend([3, 4, 5]).shape == (0,)
        with pytest.raises(InputError, match="timing-only card computes no logits"):
            Generation(model, [3], 2)


def test_cards_say_that_they_need_a_reset_after_a_job_that_they_share_fails(tmp_path):
    calbin = compile_tiny(save_checkpoint(tmp_path, LLAMA), cards=2)
    with open_cluster(2, faults={0: ["dma_error@job=1"]}) as cluster:
        sequence = LanguageModel(calbin, cluster.devices).open()
        with pytest.raises(DeviceError):
            sequence.extend([3, 4, 5])
        assert [device.reset_needed for device in cluster.devices] == ["soft", "soft"]
        for device in cluster.devices:
            device.reset()
        assert [device.reset_needed for device in cluster.devices] == [None, None]
        with running(calbin) as model:
            np.testing.assert_array_equal(sequence.extend([3, 4, 5]), alone(model, [3, 4, 5]))


def test_a_failed_job_leaves_the_sequence_as_it_was(calbin):
    calls = []

    def fail_the_third(call, jobs):
        calls.append(call)
        if len(calls) == 3:
            raise DeviceError("lost")

    with open_device() as device:
        model = LanguageModel(calbin, device, watch=fail_the_third)
        sequence = model.open()
        sequence.extend(TEXTS[0][:4])
        with pytest.raises(DeviceError, match="lost"):
            sequence.extend(TEXTS[1])
        assert (sequence.tokens, model.free_pages) == (TEXTS[0][:4], 9)
        np.testing.assert_array_equal(sequence.extend(TEXTS[0][4:5]), alone(model, TEXTS[0][:5]))


def test_misuse_is_named(model):
    sequence, freed = model.open(), model.open()
    freed.free()
    freed.free()
    cases = {
        "no tokens": lambda: sequence.extend([]),
        "token 101 is not in the vocabulary": lambda: sequence.extend([1, 101]),
        "token -1 is not in the vocabulary": lambda: sequence.extend([-1]),
        "must be integers": lambda: sequence.extend("text"),
        "context of 48": lambda: sequence.extend([1] * 49),
        "cannot keep 1 of 0": lambda: sequence.truncate(1),
        "was freed": lambda: freed.extend([1]),
    }
    for message, misuse in cases.items():
        with pytest.raises(InputError, match=message):
            misuse()
    assert model.free_pages == 10


def test_timing_only_takes_the_same_time(calbin):
    times = []
    for timing_only in (False, True):
        with running(calbin, timing_only=timing_only) as model:
            sequence, start_ps = model.open(), model.time_ps
            model.extend({sequence: TEXTS[0][:18]})
            model.extend({sequence: [1], sequence.fork(): [2]})
            times.append(model.time_ps - start_ps)
    assert times[0] == times[1]


@given(
    start=st.integers(0, 300),
    count=st.integers(1, 2000),
    chunks=st.sets(st.sampled_from([2, 16, 64, 256, 1024]), min_size=1),
    free_rows=st.integers(1, 300),
)
def test_pieces_cover_the_tokens_and_respect_pages(calbin, start, count, chunks, free_rows):
    chunks = tuple(sorted(chunks))
    info = replace(LlmInfo.of(calbin), page_tokens=128, chunks=chunks, free_rows=free_rows)
    pieces = cut(info, start, count)
    assert [n for p in pieces for n in range(p.start, p.stop)] == list(range(start, start + count))
    for piece in pieces:
        assert 1 <= piece.count <= piece.rows
        assert piece.rows in (1, *chunks)
        assert piece.start % 128 == 0 or piece.start // 128 == (piece.stop - 1) // 128


def test_closing_a_model_gives_the_cards_memory_back(calbin):
    with open_device() as device:
        used_bytes, model = device.used_bytes(), LanguageModel(calbin, device)
        expected = alone(model, [1, 2])
        model.close()
        assert device.used_bytes() == used_bytes
        with pytest.raises(InputError, match="closed"):
            alone(model, [1, 2])
        np.testing.assert_array_equal(alone(LanguageModel(calbin, device), [1, 2]), expected)
