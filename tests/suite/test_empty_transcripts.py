"""Under an error rate, an empty transcript is a reference, and a null is none."""

from types import SimpleNamespace

import jiwer
import pytest

from pytest_nash.core.hooks import Registry
from pytest_nash.core.metric import Metric, MetricSettings
from pytest_nash.metrics.registry import BUILT_IN, BuiltInMetric, built_in
from pytest_nash.suite.examples import validation_sample
from pytest_nash.suite.loader import load_suite
from pytest_nash.suite.sources import find_source
from pytest_nash.suite.training_rows import held_out_sample
from tests.project import SUITE, jsonl

TARGETS = ["two words", "", " ", [""], ["", "kept"], None, []]


def extra_words(output, references):
    return [float(len(output.split()) > len(references[0].split()))]


@pytest.fixture
def read(tmp_path):
    def suite_and_source(metric, targets=TARGETS, keys="", **own):
        for split in ("train", "validation"):
            rows = ({"text": f"{split} {row}", "target": target} for row, target in enumerate(targets))
            (tmp_path / f"{split}.jsonl").write_text(jsonl(rows))
        text = "\n".join(line for line in SUITE.splitlines() if not line.startswith("metrics"))
        (tmp_path / "s.yaml").write_text(f"{text}\nmetrics: [{metric}]\n{keys}")
        metrics = {name: BuiltInMetric(name) for name in BUILT_IN} | own
        hooks = SimpleNamespace(
            pytest_nash_metrics=lambda: [metrics], pytest_nash_strategies=lambda: [{"zero-shot": str}]
        )
        suite = load_suite(tmp_path / "s.yaml", registry=Registry(hooks))
        return suite, find_source(suite, "auto", True, None)

    return suite_and_source


def references(suite, source):
    examples = validation_sample(suite, source, "t5", 99).examples
    return [suite.answers(example.targets) for example in sorted(examples, key=lambda example: example.input)]


@pytest.mark.parametrize(
    ("metric", "keys"), [("wer", ""), ("cer, rougeL", ""), ("extra", ""), ("wer", "clean: {target: {one_line: true}}")]
)
def test_an_error_rate_keeps_empty_texts_and_no_nulls(read, metric, keys):
    suite, source = read(metric, keys=keys, extra=Metric("extra", extra_words, error_rate=True))
    assert references(suite, source) == [("two words",), ("",), ("",), ("",), ("kept",)]


@pytest.mark.parametrize(
    ("metric", "own"), [("rougeL, wer", {}), ("wer", {"wer": extra_words}), ("wer", {"wer": Metric("", extra_words)})]
)
def test_a_score_leaves_them_out(read, metric, own):
    suite, source = read(metric, **own)
    assert references(suite, source) == [("two words",), ("kept",)]


def test_a_null_transcript_is_left_out(read):
    suite, source = read("wer", ["a", None])
    assert references(suite, source) == [("a",)]


def test_words_on_silence_are_insertions_as_in_jiwer(read):
    suite, source = read("wer", ["the lamp is lit", ""])
    outputs = ["the lamp is lit", "see you soon"]
    wer = built_in("wer", MetricSettings())
    stats = list(map(wer.row_stats, outputs, references(suite, source)))
    assert 1 - sum(wer.gated_scores(stats)) / 2 == pytest.approx(jiwer.wer(["the lamp is lit", ""], outputs))


def test_a_search_holds_out_silent_rows_too(read):
    suite, source = read("wer", [""] * 6)
    assert [example.targets for example in held_out_sample(suite, source, "t5", 9).examples] == [("",), ("",)]
