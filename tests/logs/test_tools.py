"""The logs that the three tools really wrote, for model-written questions. `benchmarks/other_tools` makes them."""

import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
from scipy import stats

from pytest_nash.commands import log_comparison
from pytest_nash.logs import verdicts
from pytest_nash.logs.comparison import Selection
from pytest_nash.logs.finding import Side
from pytest_nash.logs.inspect_ai import zipfile

FIXTURES = Path(__file__).parent / "fixtures"
SIDES = {
    "lm-eval": ("lm-eval/old", "lm-eval/new"),
    "inspect": ("inspect/old", "inspect/new"),
    "inspect as JSON": ("inspect/old/json", "inspect/new/json"),
    "promptfoo": ("promptfoo/old/results.json.gz", "promptfoo/new/results.json.gz"),
    "promptfoo as lines": ("promptfoo/old/results.json.gz", "promptfoo/new/results.jsonl.gz"),
}


def comparison(tool):
    return log_comparison.read(*(Side.of(str(FIXTURES / side)) for side in SIDES[tool]), Selection())


def our_scores(tool, side):
    tasks = comparison(tool).tasks
    return {
        (task.new.name, name): fmean(getattr(scores, side).score)
        for task in tasks
        for name, scores in task.scores.items()
    }


def unzipped(file):
    return json.loads(gzip.decompress(file.read_bytes()))


@pytest.mark.parametrize("side", ["old", "new"])
def test_the_scores_are_lm_evals_own(side):
    [file] = FIXTURES.glob(f"lm-eval/{side}/*/results_*")
    theirs = json.loads(file.read_text())["results"]
    ours = our_scores("lm-eval", side)
    assert len(ours) == 8
    for (task, name), score in ours.items():
        scale = 100 if name in ("bleu", "chrf") else 1
        assert scale * score == pytest.approx(theirs[task][name if "," in name else f"{name},none"])


@pytest.mark.parametrize("tool", ["inspect", "inspect as JSON"])
@pytest.mark.parametrize("side", ["old", "new"])
def test_the_scores_are_inspects_own(tool, side):
    if tool == "inspect":
        files = sorted(FIXTURES.glob(f"inspect/{side}/*.eval"))
        headers = [json.loads(zipfile.ZipFile(file).read("header.json")) for file in files]
    else:
        headers = [unzipped(file) for file in FIXTURES.glob(f"inspect/{side}/json/*")]
    theirs = [
        next(iter(score["metrics"].values()))["value"] for header in headers for score in header["results"]["scores"]
    ]
    assert list(our_scores(tool, side).values()) == pytest.approx(theirs)


@pytest.mark.parametrize("tool", ["promptfoo", "promptfoo as lines"])
@pytest.mark.parametrize("side", ["old", "new"])
def test_the_scores_are_promptfoos_own(tool, side):
    theirs = {}
    for prompt in unzipped(FIXTURES / f"promptfoo/{side}/results.json.gz")["results"]["prompts"]:
        task, figures = f"{prompt['provider']} / {prompt['label']}", prompt["metrics"]
        theirs |= {(task, "pass"): figures["testPassCount"] / 48, (task, "score"): figures["score"] / 48}
        theirs |= {
            (task, name): total / figures["namedScoreWeights"][name] for name, total in figures["namedScores"].items()
        }
    assert our_scores(tool, side) == pytest.approx(theirs)


@pytest.mark.parametrize("tool", ["lm-eval", "inspect", "promptfoo"])
def test_the_verdicts_agree_with_scipys_paired_tests(tool):
    """What fails has a p-value near the rule's chance or below it, and what does not fail has a larger one."""
    found = comparison(tool)
    rule = verdicts.Rule.of(found.tasks, 0.01, strict=False)
    seen = set()
    for task in found.tasks:
        assert len(task.pairs) == 24  # so epochs and repeats are not rows
        for check, scores in zip(verdicts.of_task(task, rule), task.scores.values(), strict=True):
            flips = verdicts.flipped(scores)
            if scores.new.score == scores.old.score:
                chance = 1
            elif flips:
                chance = stats.binomtest(flips[0], sum(flips), alternative="greater").pvalue
            else:
                chance = stats.ttest_rel(scores.new.score, scores.old.score, alternative="less").pvalue
            assert chance < 0.001 if check.verdict == "fail" else chance > 0.0001
            seen.add(check.verdict)
    assert {"fail", "pass"} <= seen


@pytest.fixture
def logs(empty_project):
    shutil.copytree(FIXTURES, empty_project.path, dirs_exist_ok=True)
    return empty_project


def test_what_is_no_mean_is_left_out_by_name(logs):
    said = logs.nash("compare", *SIDES["lm-eval"]).output
    assert all(f"left out {names}: not a mean over rows" in said for names in ("ter", "f1, mcc", "perplexity"))


def cut(file, share=0.6):
    if file.suffix == ".gz":
        content = gzip.decompress(file.read_bytes())
        file.unlink()
        file = file.with_suffix("")
    else:
        content = file.read_bytes()
    file.write_bytes(content[: int(share * len(content))])
    return file


@pytest.mark.parametrize(
    ("old", "pattern", "message"),
    [
        ("inspect/old", "inspect/new/*sums*", "is cut off or damaged"),
        ("inspect/old/json", "inspect/new/json/*", "not valid JSON"),
        ("lm-eval/old", "lm-eval/new/new/samples_sums_2*", "not valid JSON"),
        ("promptfoo/old/results.json.gz", "promptfoo/new/results.json.gz", "not valid JSON"),
    ],
)
def test_a_file_that_is_cut_off_is_refused(logs, old, pattern, message):
    [file] = logs.path.glob(pattern)
    result = logs.nash("compare", old, str(cut(file)), "--max-drop=1%")
    assert (result.exit_code, message in result.output) == (2, True)


def test_a_run_of_lm_eval_that_lacks_rows_or_a_task_is_refused(logs):
    [file] = logs.path.glob("lm-eval/new/new/samples_sums_2*")
    file.write_bytes(gzip.compress(b"".join(gzip.decompress(file.read_bytes()).splitlines(keepends=True)[:24])))
    assert "has 0 of its run's 24 rows, so it is cut off" in logs.nash("compare", *SIDES["lm-eval"]).output
    file.unlink()
    assert "lacks the samples of sums" in logs.nash("compare", *SIDES["lm-eval"]).output
    for file in logs.path.glob("lm-eval/new/new/samples_*"):
        file.unlink()
    assert "Run it with --log_samples" in logs.nash("compare", *SIDES["lm-eval"]).output


def test_an_interrupted_run_of_promptfoo_is_refused(logs):
    content = unzipped(logs.path / SIDES["promptfoo"][1])
    content["results"]["results"] = [row for row in content["results"]["results"] if row["testIdx"] < 40]
    logs.write("partial.json", json.dumps(content))
    assert (
        "it has 40 of the 48 tests in its config" in logs.nash("compare", SIDES["promptfoo"][0], "partial.json").output
    )


def test_a_failed_run_of_inspect_is_refused_with_its_cause(logs):
    [file] = logs.path.glob("inspect/failed/*4B9o*")
    result = logs.nash("compare", "inspect/old", str(file))
    assert (result.exit_code, "with the status 'error' (" in result.output) == (2, True)


@pytest.mark.parametrize(
    ("old", "pattern"), [("inspect/old", "inspect/failed/*Mdk6*"), (SIDES["promptfoo"][0], "promptfoo/failed/*")]
)
def test_calls_that_ended_in_errors_cannot_hide_a_fall(logs, old, pattern):
    [file] = logs.path.glob(pattern)
    result = logs.nash("compare", old, str(file), "--max-drop=5%", "--strict")
    assert (result.exit_code, "of the new log's calls have no score" in result.output) == (1, True)


def test_two_providers_of_one_file_are_compared_by_prompt(logs):
    file = SIDES["promptfoo"][1]
    result = logs.nash("compare", f"{file}#steady", f"{file}#candidate", "--max-drop=1%")
    assert (result.exit_code, "old task  steady / question" in result.output) == (1, True)


def test_torch_is_not_imported(logs):
    script = "import sys\nfrom pytest_nash.commands.app import app\ntry: app()\nfinally: print('torch' in sys.modules)"
    arguments = ["compare", *SIDES["lm-eval"], "--max-drop=1%", "--report=report"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], cwd=logs.path, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "False")
