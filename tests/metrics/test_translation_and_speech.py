"""BLEU, chrF, WER, CER and F1, against their libraries' own corpus scores."""

import random
from statistics import fmean

import jiwer
import pytest
import sacrebleu
from sacrebleu.significance import PairedTest

from pytest_nash.core.metric import MetricSettings
from pytest_nash.gate import intervals
from pytest_nash.metrics.registry import built_in
from tests import tiny
from tests.project import jsonl

REFERENCES = tiny.texts(300, longest=25)


def garbled(share, seed=0):
    rng = random.Random(seed)
    return [
        " ".join(rng.choice(["", "zog", f"{word} zog"]) if rng.random() < share else word for word in text.split())
        for text in REFERENCES
    ]


def gated(name, outputs, *references, **settings):
    metric = built_in(name, MetricSettings(**settings))
    return metric.gated_scores([metric.row_stats(text, row) for text, *row in zip(outputs, *references, strict=True)])


@pytest.mark.parametrize("share", [0.1, 0.6, 1])  # at the last, BLEU is all smoothing
def test_scores_are_those_of_the_whole_corpus(share):
    outputs, both = garbled(share), [REFERENCES, garbled(0.2, seed=1)]
    assert fmean(gated("bleu", outputs, *both)) == pytest.approx(sacrebleu.corpus_bleu(outputs, both).score / 100)
    assert fmean(gated("chrf", outputs, *both)) == pytest.approx(sacrebleu.corpus_chrf(outputs, both).score / 100)
    spaced = [" ".join(text.split()) for text in outputs]
    assert 1 - fmean(gated("wer", outputs, REFERENCES)) == pytest.approx(jiwer.wer(REFERENCES, spaced))
    assert 1 - fmean(gated("cer", outputs, REFERENCES)) == pytest.approx(jiwer.cer(REFERENCES, spaced))


def test_the_interval_is_as_wide_as_sacrebleus_bootstrap():
    systems = [("old", garbled(0.2)), ("new", garbled(0.25))]
    _, found = PairedTest(systems, {"BLEU": sacrebleu.BLEU(references=[REFERENCES])}, None, "bs")()
    ours = intervals.score(gated("bleu", systems[1][1], REFERENCES))
    assert 100 * (ours.high - ours.low) / 2 == pytest.approx(found["BLEU"][1].ci, rel=0.1)


@pytest.mark.parametrize(
    ("name", "settings", "output", "references", "wanted"),
    [
        ("wer", {}, "Mr. Grey's colour is 21!", ["MISTER GRAY'S COLOR IS TWENTY ONE"], 0),
        ("wer", {}, "I won't go, it's late", ["I WON\u2019T GO\xa0IT\u2019S LATE"], 0),
        ("wer", {"normalize": False}, "It is.", ["it is"], 1),
        ("wer", {"language": "de_DE"}, "Schön, Mr. Bär", ["schon mr bär"], 1 / 3),
        ("wer", {}, "a b c", ["x y", "a b d"], 1 / 3),
        ("wer", {}, "", ["a b"], 1),
        ("wer", {}, "two words", ["[noise]"], 2),
        ("bleu", {"language": "zho_Hans"}, "今天天气很好", ["今天天气很好"], 1),
        ("f1", {}, "The Eiffel tower!", ["London", "eiffel tower in Paris"], 2 / 3),
        ("f1", {}, "", ["Paris"], 0),
    ],
)
def test_one_row(name, settings, output, references, wanted):
    assert built_in(name, MetricSettings(**settings)).score_text(output, references) == pytest.approx(wanted)


def test_a_signature_says_how_text_was_split():
    signatures = [built_in("bleu", MetricSettings(language=code)).signature for code in ("de", "zh")]
    assert signatures == [f"case:mixed|eff:no|tok:{name}|smooth:exp" for name in ("13a", "zh")]


def test_an_error_rate_is_red_when_it_rises_and_is_shown_as_a_percentage(scripted):
    scripted.suite("gates: {max_error_rate: 10%}", metrics="[wer, bleu]")
    first = scripted.quality("--nash-update")
    assert first.code == 0 and "bleu is 100.0 reference, 100.0 candidate (nrefs:1|case:mixed|" in first.text
    scripted.models["candidate"] = lambda text: f"{text} zog zog"
    run = scripted.quality()
    rate = jiwer.wer(*([row["text"] + more for row in scripted.rows] for more in ("", " zog zog")))
    assert run.verdicts == ["fail"] and run.results[0]["metrics"]["wer"]["pruned"] == pytest.approx(rate)
    assert f"WER is {rate:.1%} (95% interval" in run.text and "max_error_rate is 10.0%" in run.text
    assert f"WER rose from 0.0% to {rate:.1%} (+{100 * rate:.1f}, " in run.text

    scripted.suite("gates: {max_error_rate: 10%}", metrics="[bleu, wer]")
    assert "Put wer or cer first" in scripted.quality().text


def test_a_projects_metric_of_the_same_name_wins(scripted):
    scripted.write("conftest.py", "def pytest_nash_metrics():\n    return {'f1': lambda output, references: 0.25}")
    scripted.suite(metrics="[f1]")
    assert scripted.quality().results[0]["metrics"]["f1"]["pruned"] == 0.25


def test_saying_nothing_on_silence_is_no_defect(scripted):
    rows = [row | {"target": row["target"] if number < 3 else ""} for number, row in enumerate(scripted.rows)]
    scripted.write("suites/validation.jsonl", jsonl(rows))
    scripted.suite(metrics="[wer]")
    scripted.models.update(dict.fromkeys(scripted.models, {row["text"]: row["target"] for row in rows}.get))
    [result] = scripted.quality("--nash-update").results
    assert (result["verdict"], result["defects"]["empty"]["pruned"]) == ("new", 0)
