import re
import shutil
from pathlib import Path

import pytest

from tests.project import SUITE, jsonl


def spoiling(rows):
    return lambda text: "\x1b[31mwrong" if int(text.split()[0]) in rows else text


def test_two_runs_are_paired_row_by_row(scripted, clock):
    scripted.run(folder="old")
    scripted.models["newer"], clock["pruned"] = spoiling({3, 7}), 0.75
    scripted.write("suites/validation.jsonl", jsonl(scripted.rows[:0:-1]))
    scripted.run("--nash-candidate=script:newer", folder="new")
    shown = scripted.nash("compare", "old", "new/results.json", "--rows=1").output
    assert shown.startswith("changed  candidate_path script:candidate -> script:newer\n")
    assert re.search(r"toy +rougeL +39 +1.000 +0.949 +-0.051 \(-0.\d+ to \+0.\d+\)", shown)
    assert "toy: 2 of 39 outputs differ" in shown
    [(old, new)] = re.findall(r"  old +(.*)\n  new +(.*)", shown)
    assert (old in (scripted.rows[3]["text"], scripted.rows[7]["text"]), new) == (True, "\\x1b[31mwrong")


def test_latency_is_compared_only_on_the_same_work(scripted, clock):
    scripted.speed(folder="old")
    clock["pruned"] = 1.0
    scripted.speed(folder="new")
    assert re.search(r"latency +- +0.\d+ s +[01].\d+ s +\+(9\d|10\d)% ", scripted.nash("compare", "old", "new").output)
    scripted.suite("timing: {batch_size: 2}")
    scripted.speed(folder="new")
    assert "batch_size 1 -> 2" in scripted.nash("compare", "old", "new").output


def test_scores_that_mean_different_things_are_not_compared(scripted):
    scripted.quality(folder="old")
    scripted.suite("answer: '\\d+'")
    scripted.quality(folder="new")
    assert "not compared: answer unset -> " in scripted.nash("compare", "old", "new").output
    shutil.rmtree(scripted.path / "old/examples")
    assert "lacks its examples/" in scripted.nash("compare", "old", "new").output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["quality", "speed"], "no measured item in common"), (["speed", "speed", "--suite=toi"], "Did you mean 'toy'?")],
)
def test_nothing_to_compare_is_an_error(scripted, clock, arguments, message):
    scripted.quality(folder="quality")
    scripted.speed(folder="speed")
    result = scripted.nash("compare", *arguments)
    assert (result.exit_code, message in result.output) == (2, True)


def test_the_first_formats_results_are_read(empty_project):
    [results] = map(str, (Path(__file__).parents[1] / "formats/v1").rglob("results.json"))
    assert "latency" in empty_project.nash("compare", results, results).output


def test_corpus_scores_are_computed_again_on_the_shared_rows(scripted):
    scripted.suite(metrics="[wer, bleu]")
    scripted.quality("--nash-limit=25", folder="old")
    scripted.models["candidate"] = spoiling(range(0, 40, 3))
    wanted = scripted.quality("--nash-limit=25").results[0]["metrics"]
    scripted.quality(folder="new")
    shown = scripted.nash("compare", "old", "new").output
    assert re.search(rf"wer +25 +0.0% +{wanted['wer']['pruned']:.1%} ", shown)
    assert "  wer 0.0% -> 100.0%" in shown
    assert re.search(rf"bleu +25 +100.0 +{100 * wanted['bleu']['pruned']:.1f} ", shown)


def test_without_references_it_gives_the_gates_figures_or_none(scripted):
    scripted.write("suites/toy.yaml", SUITE.replace("reference: target\n", "").replace("rougeL", "bleu"))
    scripted.write("suites/train.jsonl", "")
    scripted.options = ["-p", "tests.scripted", "--nash-model=script:dense", "--nash-method=none"]
    scripted.quality("--nash-update", folder="old")
    scripted.models["dense"] = spoiling(range(20))
    [gated] = scripted.quality(folder="new").results
    assert re.search(
        rf"bleu +40 +100.0 +{100 * gated['metrics']['bleu']['pruned']:.1f} +-",
        scripted.nash("compare", "old", "new").output,
    )
    scripted.quality("--nash-baselines=none", folder="new")
    assert "20 row(s) were scored against other references" in scripted.nash("compare", "old", "new").output
