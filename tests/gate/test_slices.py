import json
import random
from dataclasses import replace
from functools import partial

import pytest
import torch

from pytest_nash.core.metric import MetricScale
from pytest_nash.gate import quality_baseline, slices
from pytest_nash.gate.measurement import DEFECTS, Losses, Measurement, MetricRows, Scores
from pytest_nash.models import checkpoint
from pytest_nash.report import breakdown
from pytest_nash.suite.schema.limits import Limits
from tests import tiny
from tests.project import jsonl


def lines(project, result):
    return list(map(json.loads, (project.path / "report" / result["examples_file"]).read_text().splitlines()))


def test_a_drop_in_one_slice_of_ten_is_red_and_named(scripted):
    project, wrong = scripted, set(range(1400, 2000))
    project.write(
        "suites/validation.jsonl", jsonl({"text": i, "target": "yes", "topic": f"topic{i % 10}"} for i in range(2000))
    )
    project.suite("slice_by: topic", metrics="[accuracy]")
    project.models["dense"] = lambda text: "no" if int(text) >= 1400 else "yes"
    project.models["candidate"] = lambda text: "no" if int(text) in wrong else "yes"
    project.quality("--nash-limit=2000", "--nash-update")
    assert "all 10 slices held" in project.quality("--nash-limit=2000").results[0]["message"]
    wrong |= set(range(3, 160, 10))
    run = project.quality("--nash-limit=2000")
    assert run.code == 1
    assert [check["gate"] for check in run.results[0]["checks"] if check["verdict"] == "fail"] == ["max_slice_drop"]
    run.outcome.stdout.fnmatch_lines(
        [
            "toy: slice topic3: accuracy fell from 0.700 to 0.620 (-0.080, *; 0.050 allowed)",
            "topic3 * 200 * 0.700 (0.63-0.76)  0.620 (0.55-0.68)  0.700",
        ]
    )
    assert all("topic3" in (project.path / "report" / page).read_text() for page in ("summary.md", "report.html"))


def test_many_noisy_slices_share_one_chance_of_a_false_alarm():
    rng, count = random.Random(0), 27 * 50
    context = quality_baseline.QualityContext(
        Limits(), pruned_here=False, slices=slices.of([str(i % 27) for i in range(count)])
    )
    dense = Scores(
        {"accuracy": MetricRows([1.0] * count)}, [1] * count, {name: [0] * count for name in DEFECTS}, [""] * count
    )

    def run():
        rows = MetricRows([float(rng.random() < 0.4) for _ in range(count)])
        pruned = replace(dense, metrics={"accuracy": rows})
        return Measurement((MetricScale("accuracy"),), [""] * count, pruned, dense, Losses())

    def red(own):
        return quality_baseline._slice_checks(run(), run(), own)[0].verdict == "fail"

    assert sum(red(context) for _ in range(150)) <= 2


@pytest.mark.shared_cache
@pytest.mark.shallow
def test_likelihood_takes_the_label_that_the_model_gives_most_probability(project):
    labels = [*tiny.WORDS[:8], "dem fin"]
    texts = tiny.texts(24, seed=5)
    project.write("suites/validation.jsonl", jsonl({"text": text, "target": 0, "why": "kul"} for text in texts))
    follow_up = 'follow_up: {prompt: "mer {text}", reference: why, metrics: rouge1}'
    project.suite(f"labels: {labels}\nscoring: likelihood\n{follow_up}", metrics="[accuracy]")
    [result] = project.quality("--sparsity=0").results
    dense = checkpoint.load(project.path / "tiny")

    def nats(text, label):
        inputs = dense.tokenizer(text, text_target=label, return_tensors="pt", return_token_type_ids=False)
        with torch.no_grad():
            return dense.model(**inputs).loss * inputs["labels"].shape[1]

    found = lines(project, result)
    assert [own["dense"] for own in found] == [min(labels, key=partial(nats, own["input"])) for own in found]
    assert len({own["dense"] for own in found}) > 1
    assert all(own["follow_up"]["input"] == f"mer {own['input']}" for own in found)
    assert (result["chance"], result["metrics"]["rouge1"]["examples"]) == (pytest.approx(1 / 9), 24)
    project.suite("labels: [abacus, zither]\nscoring: likelihood", metrics="[accuracy]")
    assert "cannot tell the labels abacus, zither apart" in project.quality("--sparsity=0").text


@pytest.mark.shallow
def test_strategies_are_compared_and_what_the_model_could_not_see_is_counted(project):
    rows = [{"text": f"{text} {{", "target": "bal", "part": i % 2} for i, text in enumerate(tiny.texts(8, seed=5))]
    project.write("suites/validation.jsonl", jsonl(rows))
    project.write("suites/0.txt", "dem dem\n\nfin fin")
    project.write("suites/1.txt", "gop\n\n" + "kul " * 30)
    few = "{name: few, shots: {count: 2, file: '{slice}.txt'}, generation: {max_input_tokens: 24}}"
    project.suite(f"slice_by: part\nstrategies: [zero-shot, {few}]", metrics="[accuracy]")
    run = project.quality()
    plain, taught = run.results
    assert run.text.count("pruning on") == 1
    assert (plain["shots_dropped"], taught["shots_dropped"], taught["inputs_cut"]) == (0, 4, 0)
    for before, after in zip(lines(project, plain), lines(project, taught), strict=True):
        assert after["input"] == {"0": "dem dem\n\nfin fin\n\n", "1": "gop\n\n"}[after["slice"]] + before["input"]
    assert plain["unknown_tokens"] == {"inputs": 8, "references": 0}
    for text in ("dropped 4 shot(s) from 4 of 8", "such as {", "8 example(s) are too few to decide", "mean rank"):
        assert text in run.text
    assert "note: toy few: dropped 4" in run.text
    assert "NEW quality toy few: no quality baseline" in run.text


def test_the_comparison_gives_mean_gain_and_mean_rank():
    def result(strategy, scores):
        parts = {str(i): {"dense": score, "pruned": 0} for i, score in enumerate(scores)}
        whole = {"accuracy": {"dense": sum(scores) / 3, "pruned": 0}}
        variant = "-".join(filter(None, ["m", strategy]))
        item = {"suite": "s", "variant": variant, "strategy": strategy, "mode": "pruned"}
        return item | {"metrics": whole, "slices": parts, "cost": {}}

    [(_, cells)] = breakdown.strategies([result(None, [0.3, 0.3, 0.3]), result("cot", [0.9, 0.3, 0.6])])
    assert [line[:5] for line in cells[1:3]] == [
        ("dense", "zero-shot", "0.300", "-", "1.83"),
        ("dense", "cot", "0.600", "+0.300", "1.17"),
    ]
