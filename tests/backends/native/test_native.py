from dataclasses import replace

import pytest
import torch

from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers.generation import like_generate, tokenize
from pytest_nash.backends.transformers.runtime import TransformersRuntime, pad
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.models.operations import cast, cut, head
from tests import tiny

GREEDY = Decoding(max_new_tokens=12)
SEARCHES = [
    GREEDY,
    replace(GREEDY, no_repeat_ngram_size=2),
    replace(GREEDY, num_beams=3),
    replace(GREEDY, num_beams=4, length_penalty=2.0, no_repeat_ngram_size=2),
    replace(GREEDY, num_beams=2, length_penalty=0.0),
]


@pytest.fixture
def rows(dense):
    return tokenize(dense, tiny.texts(9), 64)


def generated(model, rows, **arguments):
    ends = model.generation_config.eos_token_id
    ends = ends if isinstance(ends, list) else [ends]
    outputs = model.generate(**pad(model, rows), do_sample=False, **arguments)[:, 1:].tolist()
    return [row[: min([len(row)] + [row.index(end) + 1 for end in ends if end in row])] for row in outputs]


def end_early(model, rows):
    """A random model repeats itself and seldom ends. So untie its head, and make end tokens of two that it writes."""
    weight = torch.randn(model.lm_head.weight.shape, generator=torch.Generator().manual_seed(0))
    model.lm_head.weight = torch.nn.Parameter(weight, requires_grad=False)
    texts = generated(model, rows, max_new_tokens=12)
    rarity = {token: sum(token in text for text in texts) for text in texts for token in text}
    model.generation_config.eos_token_id = sorted(rarity, key=lambda token: abs(rarity[token] - 3))[:2]


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("seed", [None, 0, 1])
def test_it_gives_generates_tokens(dense, rows, seed, graphs):
    model = dense.model if seed is None else cut(dense.model, tiny.random_shape(dense.size, seed))
    end_early(model, rows)
    native = NativeRuntime(model, graphs)
    for search in SEARCHES:
        settings = {"num_beams": search.num_beams, "no_repeat_ngram_size": search.no_repeat_ngram_size}
        settings |= {"length_penalty": search.length_penalty} if search.num_beams > 1 else {}
        assert native.decode(native.encode(rows), search) == generated(model, rows, max_new_tokens=12, **settings)


@pytest.fixture(params=[1, 2, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("seed", [None, 0])
def test_a_row_alone_gets_the_logits_that_it_gets_in_a_batch(dense, rows, seed, threads):
    native = NativeRuntime(dense.model if seed is None else cut(dense.model, tiny.random_shape(dense.size, seed)))

    def watched(batch):
        seen = []
        native.decode(native.encode(batch), GREEDY, True, watch=lambda _, logits: seen.append(logits[0].clone()))
        return torch.stack(seen)

    torch.testing.assert_close(watched(rows[:1]), watched(rows[:2]), atol=1e-4, rtol=1e-4)


def test_finished_rows_leave_the_batch(dense, rows):
    end_early(dense.model, rows)
    native, sizes = NativeRuntime(dense.model), []
    texts = native.decode(native.encode(rows), GREEDY, watch=lambda _, logits: sizes.append(len(logits)))
    assert sum(sizes) == sum(map(len, texts)) < len(rows) * len(sizes)


@pytest.mark.parametrize("beams", [1, 3])
def test_a_forced_first_token_and_a_fixed_length_hold(dense, rows, beams):
    end_early(dense.model, rows)
    dense.model.generation_config.forced_bos_token_id = 0
    native = NativeRuntime(dense.model)
    texts = native.decode(native.encode(rows), replace(GREEDY, num_beams=beams), fixed_length=True)
    assert texts == generated(dense.model, rows, max_new_tokens=12, min_new_tokens=12, num_beams=beams)
    assert {(text[0], len(text)) for text in texts} == {(0, 12)}


def test_its_logits_on_given_texts_are_the_models(dense, rows):
    prefixes = tokenize(dense, tiny.texts(18, seed=1), 64)
    ours, theirs = (
        run.logits(run.encode(rows), prefixes) for run in (NativeRuntime(dense.model), TransformersRuntime(dense.model))
    )
    torch.testing.assert_close(ours.values, theirs.values, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_runs_when_asked_for_and_is_never_chosen(dense, rows, dtype):
    model = cast(dense.model, dtype)
    native = NativeRuntime(model)
    firsts = zip(native.decode(native.encode(rows), GREEDY), generated(model, rows, max_new_tokens=1), strict=True)
    assert sum(ours[:1] == theirs for ours, theirs in firsts) >= 7
    assert isinstance(like_generate(model, rows, GREEDY), TransformersRuntime)


def test_scoring_falls_back_when_generate_does_something_else(dense, rows):
    assert isinstance(like_generate(dense.model, rows, GREEDY), NativeRuntime)
    dense.model.get_decoder().register_forward_hook(lambda module, args, output: output[0].neg_() is None or None)
    assert isinstance(like_generate(dense.model, rows, GREEDY), TransformersRuntime)


@pytest.mark.parametrize("beams", [1, 2])
def test_a_nan_is_an_error_and_no_text(dense, rows, beams):
    head(dense.model).linear.weight[-1, 0] = torch.nan
    native = NativeRuntime(dense.model)
    with pytest.raises(NashError, match="non-finite logits"):
        native.decode(native.encode(rows), replace(GREEDY, num_beams=beams))
