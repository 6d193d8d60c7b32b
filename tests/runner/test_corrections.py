"""A corrected score or reading that meets a baseline from before the correction."""

import pytest
import torch

from pytest_nash.gate import baselines
from pytest_nash.hardware import cpu_name
from pytest_nash.metrics import languages
from tests import tiny
from tests.project import jsonl


def as_revision_1(content):
    content["revision"] = 1


@pytest.mark.parametrize(("text", "verdict"), [("天气很好", "new"), ("fine", "pass")])
def test_a_baseline_is_set_aside_only_if_the_correction_moves_a_score(scripted, text, verdict):
    scripted.write("suites/validation.jsonl", jsonl({"text": f"{text}{n}", "target": f"{text}{n}"} for n in range(30)))
    scripted.suite(metrics="[meteor]")
    scripted.quality("--nash-update")
    scripted.edit_baseline(lambda content: content.update(revision=0))
    run = scripted.quality()
    assert (run.verdicts, "must be stored again, as METEOR now counts" in run.text) == ([verdict], verdict == "new")
    assert scripted.quality("--nash-strict").code == (verdict == "new")
    scripted.nash("accept", "report")
    assert scripted.quality("--nash-strict").verdicts == ["pass"]


def test_a_baseline_of_misread_rows_says_why_it_no_longer_applies(scripted):
    scripted.write("suites/rows.csv", "text,target\n" + "".join(f"q{n},['q{n}']\n" for n in range(30)))
    scripted.suite(files="{validation: rows.csv}\n  literals: {target: false}")
    scripted.quality("--nash-update")
    scripted.suite(files="{validation: rows.csv}")
    run = scripted.quality()
    assert run.verdicts == ["inconclusive"]
    assert "only 0 of the baseline's 30 rows are unchanged in the data" in run.text
    assert "30 rows were changed" in run.text


@pytest.mark.parametrize(
    ("metric", "text", "written", "reason"),
    [
        ("accuracy", "{n}000", "{n},000", "accuracy now takes 12,000 for 12000"),
        ("accuracy", "{n}000", "{n}000", None),
        ("wer", "the किताब {n}", "the कुताब {n}", "error rates now keep accents"),
        ("wer", "the book {n}", "The cook, {n}", None),
        ("rougeL", "ສະບາຍດີ {n}", "ສະບາຍ {n}", "ROUGE now counts a Lao"),
        ("chrf", "the book {n}", "the cook {n}", None),
    ],
)
def test_only_a_baseline_that_a_correction_touches_is_set_aside(scripted, metric, text, written, reason):
    rows = ({"text": written.format(n=n), "target": text.format(n=n)} for n in range(1, 31))
    scripted.write("suites/validation.jsonl", jsonl(rows))
    scripted.suite(metrics=f"[{metric}]")
    scripted.quality("--nash-update")
    assert scripted.quality().verdicts == ["pass"]
    scripted.edit_baseline(as_revision_1)
    run = scripted.quality()
    assert run.verdicts == (["new"] if reason else ["pass"])
    assert reason is None or f"must be stored again, as {reason}" in run.text


def test_a_baseline_of_unsplit_chinese_says_why_it_must_be_stored_again(scripted, monkeypatch):
    scripted.write(
        "suites/validation.jsonl", jsonl({"text": f"天气很好{n}", "target": f"天气不好{n}"} for n in range(30))
    )
    scripted.suite(metrics="[bleu]")
    with monkeypatch.context() as earlier:
        earlier.setattr(languages, "unspaced_script", lambda references: None)
        earlier.setattr(baselines, "REVISION", 1)
        scripted.quality("--nash-update")
    assert "must be stored again, as BLEU now splits words" in scripted.quality().text


def test_a_corrected_model_is_no_regression_but_a_later_fall_is(project):
    options = "--nash-method=none", "--nash-runtime=ctranslate2", "--nash-dtype=int8"
    project.quality(*options, "--nash-update")
    project.edit_baseline(as_revision_1)
    assert project.quality(*options).verdicts == ["pass"]  # its outputs are the same
    project.damage()
    assert "must be stored again, as int8 is now balanced" in project.quality(*options).text
    project.edit_baseline(lambda content: content.update(revision=baselines.REVISION))
    assert project.quality(*options).verdicts == ["fail"]


def test_a_model_that_no_correction_touches_still_fails_an_old_baseline(project):
    project.quality("--nash-method=none", "--nash-update")
    project.edit_baseline(as_revision_1)
    project.damage()
    assert project.quality("--nash-method=none").verdicts == ["fail"]


def test_a_speed_baseline_under_a_processors_short_name_is_not_overlooked(scripted, clock, monkeypatch):
    scripted.suite("gates: {min_speedup: 1.1}")
    monkeypatch.setattr(cpu_name, "_details", list)
    scripted.speed("--nash-update")
    scripted.edit_baseline(lambda content: content.update(revision=0))
    assert scripted.speed("--nash-strict").verdicts == ["pass"]
    monkeypatch.setattr(cpu_name, "_details", lambda: ["family 26"])
    run = scripted.speed("--nash-strict")
    assert (run.verdicts, "as processors that share a name are now told apart" in run.text) == (["fail"], True)
    scripted.nash("accept", "report")
    assert scripted.speed("--nash-strict").verdicts == ["pass"]


def test_a_speed_baseline_from_another_precision_is_set_aside(project, clock):
    tiny.save(project.path / "half", tiny.model("flan-t5").to(torch.bfloat16))
    project.speed("--nash-candidate=half", "--nash-update")
    project.edit_baseline(
        lambda content: (content.update(revision=0), content["provenance"].pop("candidate_precision"))
    )
    assert "as a checkpoint that is stored in bfloat16 now runs in it" in project.speed("--nash-candidate=half").text
