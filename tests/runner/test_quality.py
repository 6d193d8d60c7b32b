import json
import re
import shutil
from xml.etree import ElementTree

import pytest

from tests import tiny

pytestmark = [pytest.mark.shared_cache, pytest.mark.shallow]


def test_a_first_run_is_new_then_stored_then_passes(project, clock):
    first = project.run()
    assert (first.code, first.verdicts, project.baselines()) == (0, ["new", "new"], {})
    assert first.outcome.parseoutcomes() == {"new": 2}
    assert "--nash-update" in first.text
    assert "expected to take" in first.text
    first.outcome.stdout.re_match_lines([r"toy .* new +nothing$"])

    assert project.run("--nash-update").verdicts == ["new", "new"]
    stored = project.baselines()
    assert [re.sub("[0-9a-f]{6}", "HASH", file.relative_to(project.path).as_posix()) for file in stored] == [
        "baselines/tiny/toy/quality-nash-0.6-quick.json",
        "baselines/tiny/toy/speed-nash-0.6-quick-on-HASH.json",
    ]
    assert not set(re.findall(r"\w+", b"".join(stored.values()).decode())) & set(tiny.WORDS)

    again = project.run("--nash-strict", "--nash-cache=elsewhere")
    assert (again.code, again.verdicts, project.baselines()) == (0, ["pass", "pass"], stored)
    again.outcome.stdout.re_match_lines(
        [
            r"suite +data +sparsity +metric +dense +pruned +retention +speedup +outputs changed +verdict +held to",
            r"toy +\d+ rows +0\.(59|60)\d .* pass +baseline 0\.\d{3}, \d\.\d\dx$",
        ]
    )


def test_the_report_has_the_documented_fields(project, clock):
    quality, speed = project.run("--nash-limit=10").results
    assert quality["id"] == "suites/toy.yaml::quality[tiny-nash-0.6]"
    assert (quality["suite"], quality["kind"], quality["data"]) == (
        "toy",
        "quality",
        {"source": "files", "examples": 10},
    )
    assert quality["sparsity"]["requested"] == 0.6
    assert quality["sparsity"]["achieved"] == pytest.approx(0.6, abs=0.005)
    score = quality["metrics"]["rougeL"]
    assert score["dense"] == 1
    assert score["retention"] == pytest.approx(score["pruned"])
    assert score["interval"][0] <= score["retention"] <= score["interval"][1]
    assert speed["speedup"]["interval"][0] <= speed["speedup"]["value"] <= speed["speedup"]["interval"][1]
    assert speed["latency_s"] == pytest.approx({"dense": 1, "pruned": 0.5}, rel=0.03)

    examples = list(map(json.loads, (project.path / "report" / quality["examples_file"]).read_text().splitlines()))
    assert all(example["references"] == [example["dense"]] and example["input"] for example in examples)
    assert sum(example["scores"]["rougeL"]["pruned"] for example in examples) / 10 == pytest.approx(score["pruned"])


def test_damaged_weights_are_red_in_every_output(project):
    project.quality("--nash-update")
    project.damage()
    run = project.quality("--junitxml=junit.xml")
    assert (run.code, run.verdicts) == (1, ["fail"])
    assert len(ElementTree.parse(project.path / "junit.xml").findall(".//failure")) == 1
    run.outcome.stdout.re_match_lines(
        [
            r"toy: dense ROUGE-L fell from 1\.000 to 0\.\d+ \(-0\.\d+, 95% interval -\S+ to -\S+; 0\.010 allowed\)",
            r"  baseline  baselines/tiny/toy/quality-nash-0\.6-quick\.json",
            r"  changed   weights \w+ -> \w+$",
            r"  worst     row\d+ \(\d\.\d\d -> \d\.\d\d\), row",
            r"  accept    nash accept report/results.json toy   \(or rerun with --nash-update\)",
        ]
    )
    assert "Traceback" not in run.text
    assert run.results[0]["message"].startswith("toy: dense ROUGE-L fell")
    assert project.quality("--nash-update").code == 0
    assert project.quality().verdicts == ["pass"]


def test_damaged_weights_under_a_new_path_with_the_same_name_are_red(project):
    project.quality("--nash-update", "--nash-name=ours")
    project.damage("ckpt-2000")
    run = project.quality("--nash-name=ours", model="ckpt-2000")
    assert run.verdicts == ["fail"]
    assert "path tiny -> ckpt-2000" in run.text


def test_a_harmful_prompt_edit_is_red(project):
    project.quality("--nash-update")
    project.suite(prompt='"{id} kus kus kus"')
    run = project.quality()
    assert run.verdicts == ["fail"]
    assert 'prompt {text} -> "{id} kus kus kus"' in run.text


def test_a_larger_limit_is_compared_on_the_baselines_rows(project):
    project.quality("--nash-update", "--nash-limit=10")
    [result] = project.quality("--nash-limit=12").results
    assert (result["verdict"], result["since_baseline"]["compared"]) == ("pass", 10)


def test_other_hardware_does_not_excuse_a_collapse(project):
    def far_better_elsewhere(baseline):
        baseline["provenance"].update(threads=64, transformers="4.0")
        for cells in baseline["rows"].values():
            cells[baseline["columns"].index("score")] = 1.0

    project.quality("--nash-update")
    project.edit_baseline(far_better_elsewhere)
    run = project.quality()
    assert (run.code, run.verdicts) == (1, ["fail"])


def test_updating_waives_no_floor(project):
    project.suite("gates: {min_retention: 0.01, quick: {min_retention: 0.99}}")
    run = project.quality("--nash-update")
    assert (run.code, run.verdicts, project.baselines()) == (1, ["fail"], {})
    run.outcome.stdout.fnmatch_lines(
        ["toy: *min_retention*", "  limit     min_retention, under `gates` in suites/toy.yaml"]
    )


def test_limits_for_the_sample_apply_to_it_alone(project):
    project.suite("gates: {quick: {min_retention: 0.99}, sample: {min_retention: null}}")
    shutil.copytree(
        project.path / "suites", project.path / "suites/samples/toy", ignore=shutil.ignore_patterns("*.yaml")
    )
    assert project.quality().verdicts == ["fail"]
    assert project.quality("--nash-data=sample").verdicts == ["new"]


def test_a_sweep_has_items_for_each_sparsity(project):
    run = project.quality("--sparsity=0,0.3,0.7")
    assert [r["sparsity"]["achieved"] for r in run.results] == pytest.approx([0, 0.3, 0.7], abs=0.005)
    assert run.results[0]["agreement"] == 1


def test_decoder_layers_and_dtype_are_part_of_the_id(project):
    [result] = project.quality("--nash-decoder-layers=1", "--nash-dtype=bfloat16").results
    assert result["id"].endswith("[tiny-nash-0.6-1layers-bfloat16]")
    assert (result["verdict"], result["sparsity"]["decoder_layers"]) == ("new", [0])


def test_standard_effort_has_baselines_of_its_own(project):
    project.quality("--nash-update")
    run = project.quality("--nash-effort=standard")
    assert run.verdicts == ["new"]
    assert "effort quick -> standard" in run.text
