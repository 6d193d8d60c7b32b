"""Logs in which a fall could go unseen, or an unchanged model could be red."""

import json
import random

import pytest

from tests.logs.writing import inspect_log, line, promptfoo_log, write

GOOD = [1] * 400
BAD = [1] * 200 + [0] * 200
FELL = "fell from 1.000 to 0.500"
KEY = "hunter2hunter2XYZ9"


@pytest.fixture
def sides(empty_project):
    return [(empty_project.path / "old", GOOD), (empty_project.path / "new", BAD)]


@pytest.fixture
def compare(empty_project):
    def run(*options):
        result = empty_project.nash("compare", "old", "new", "--max-drop=1%", "--strict", *options)
        return result.exit_code, result.output

    return run


@pytest.mark.parametrize(
    "about",
    [
        lambda name: {"task_args_passed": {"dataset": f"{'folder/' * 12}{name}.jsonl"}},
        lambda name: {"solver": name},
        lambda name: {"task_file": f"{name}.py"},
    ],
)
def test_inspects_tasks_of_one_name_are_not_runs_of_one_task(sides, compare, about):
    for folder, scores in sides:
        inspect_log(folder / "1.json", scores, about("de"))
        inspect_log(folder / "2.json", GOOD, about("en"))
    assert FELL in compare()[1]


def shuffled(number):
    choices = random.sample("wxyz", 4)
    return {"choices": choices, "target": "ABCD"[choices.index("w")]}


def agent(number):
    return {"input": "Mend the test." if number < 390 else "Read the diff.", "metadata": {"repository": number}}


@pytest.mark.parametrize("sample", [shuffled, agent])
def test_inspects_samples_pair_one_to_one(sides, compare, sample):
    random.seed(0)
    for folder, scores in sides:
        inspect_log(folder / "log.json", scores, sample=sample)
    assert "200 answer(s) went wrong" in compare()[1]


def test_each_key_of_a_scorers_value_is_a_metric(sides, compare):
    for folder, scores in sides:
        inspect_log(folder / "log.json", [{"strict": score} for score in scores], figures={"own": {"value": 0.3}})
    assert f"match.strict {FELL}" in compare()[1]


def test_images_pair_whatever_their_address(sides, compare):
    for address, (folder, scores) in enumerate(sides):
        image = f"<PIL.Image.Image image mode=RGB size=8x8 at 0x7F{address}>"
        write(folder, {"task": [line("task", n, float(score), question=image) for n, score in enumerate(scores)]})
    assert "200 answer(s) went wrong" in compare()[1]


def test_a_later_run_without_samples_is_refused(sides, compare):
    for folder, _ in sides:
        write(folder, {"task": GOOD})
    (folder / "results_2027-02-01T00-00-00.000000.json").write_text(json.dumps({"results": {"task": {}}}))
    code, said = compare()
    assert (code, "a later run, which left no samples" in said) == (2, True)


def with_second_metric(task, scores):
    return [line(task, n, float(n % 2)) | {"metrics": ["acc", "other"], "other": s} for n, s in enumerate(scores)]


def test_a_further_metric_is_pooled_too(sides, compare):
    for (folder, _), scores in zip(sides, ([0] * 5 + [1] * 195, [1] * 5 + [0] * 17 + [1] * 178), strict=True):
        write(folder, {f"t{task}": with_second_metric(f"t{task}", scores) for task in range(20)})
    assert "FAILED all 20 tasks: pooled other fell from 0.975 to 0.915" in compare("--no-strict")[1]


def test_a_score_on_another_scale_does_not_excuse_a_limit_of_1(sides, compare):
    for folder, _ in sides:
        write(folder, {"task": with_second_metric("task", [30] * 40)})
    assert [compare("--max-drop=1", *skip)[0] for skip in ([], ["--skip=acc"])] == [2, 0]


def test_prompts_that_start_alike_pair_by_their_whole_text(sides, compare):
    brief, long = (f"You are a helpful assistant for our customers. Be {word}." for word in ("brief", "long"))
    promptfoo_log(sides[0][0] / "log.json", {brief: BAD, long: GOOD})
    promptfoo_log(sides[1][0] / "log.json", {long: BAD, brief: GOOD})
    assert FELL in compare()[1]


def test_tests_without_assertions_pass_nothing(sides, compare):
    for folder, _ in sides:
        promptfoo_log(folder / "log.json", {"p": GOOD}, lambda result: {"testCase": {"vars": {"q": result["testIdx"]}}})
    code, said = compare()
    assert (code, "has an assertion" in said) == (2, True)


@pytest.mark.parametrize(
    ("errors", "code", "message"), [(20, 0, "20 row(s) have no score in the old log"), (300, 2, "75% of the calls")]
)
def test_errors_in_the_old_log_are_named(sides, compare, errors, code, message):
    promptfoo_log(sides[0][0] / "log.json", {"p": GOOD}, lambda row: {"failureReason": 2 * (row["testIdx"] < errors)})
    promptfoo_log(sides[1][0] / "log.json", {"p": GOOD})
    found, said = compare()
    assert (found, message in said) == (code, True)


@pytest.mark.parametrize(("polite", "code"), [(1, 0), (0.9, 1)])
def test_a_further_metric_on_few_rows_is_for_review_only_if_it_fell(sides, compare, polite, code):
    for (folder, _), score in zip(sides, (1, polite), strict=True):
        named = {0: {"polite": score}} | {row: {"polite": 1} for row in range(1, 10)}
        promptfoo_log(folder / "log.json", {"p": GOOD}, lambda row: {"namedScores": named.get(row["testIdx"])})  # noqa: B023
    assert (compare()[0], compare("--skip=polite")[0]) == (code, 0)


def test_a_key_in_a_log_is_masked(sides, compare, empty_project):
    for folder, scores in sides:
        inspect_log(folder / "log.json", scores, {"task_args_passed": {"grader_api_key": KEY + folder.name}})
    code, said = compare("--report=report")
    written = [f"{file} {file.read_text()}" for file in empty_project.path.glob("report/**/*.*")]
    assert (code, KEY in "".join([said, *written])) == (1, False)


def test_the_report_does_not_go_into_a_side(sides, compare):
    for folder, scores in sides:
        write(folder, {"task": scores})
    assert [compare("--report=new")[0], compare()[0]] == [2, 1]
