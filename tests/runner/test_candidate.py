import json

import pytest

from tests import tiny


def test_a_candidate_with_its_own_architecture_and_tokenizer_is_gated(project, clock):
    tiny.save(project.path / "small", tiny.model("bart", decoder_layers=1), words=tiny.WORDS[::-1])
    project.suite(prompt='{default: "{text}", bart: "gol {text}"}')
    run = project.run("--nash-candidate=small", "--nash-update")
    assert [(r["id"].partition("::")[2], r["verdict"], r["sparsity"]) for r in run.results] == [
        ("quality[tiny-vs-small-candidate]", "new", None),
        ("speed[tiny-vs-small-candidate]", "new", None),
    ]
    assert run.results[0]["metrics"]["rougeL"]["dense"] == 1
    assert json.loads(next(iter(project.baselines().values())))["provenance"]["candidate_prompt"] == "gol {text}"
    assert not (project.path / "cache/models").exists()


@pytest.mark.shared_cache
def test_a_worse_candidate_under_the_same_name_is_red(project):
    project.suite("gates: {min_retention: 0.99}")
    project.quality("--nash-candidate=tiny", "--nash-name=shipped", "--nash-update")
    assert project.quality("--nash-candidate=tiny", "--nash-name=shipped").verdicts == ["pass"]
    project.suite()
    tiny.save(project.path / "next", tiny.model("flan-t5", seed=1))
    run = project.quality("--nash-candidate=next", "--nash-name=shipped")
    gates = {check["gate"]: check["verdict"] for check in run.results[0]["checks"]}
    assert (run.code, gates["max_quality_drop"], gates["dense_quality_drop"]) == (1, "fail", "pass")


@pytest.mark.shared_cache
def test_a_model_pruned_here_is_a_candidate_but_not_a_dense_model(project):
    [pruned] = project.quality().results
    folder = pruned["sparsity"]["model"]
    assert project.quality(f"--nash-candidate={folder}").results[0]["metrics"] == pruned["metrics"]
    assert "already pruned. Gate it with --nash-candidate" in project.quality(model=folder).text
