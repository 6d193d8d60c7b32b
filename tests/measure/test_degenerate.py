"""A model that stops at once, loops or rambles is timed on the usual work, and turns the run red."""

from functools import cache

import pytest

from pytest_nash.backends.transformers import generation
from pytest_nash.hardware import latency
from tests import tiny
from tests.project import jsonl

END, WORD = 1, 9
BIASES = {"stops": {END: 100}, "loops": {WORD: 100}, "rambles": {END: -100}}


def save(project, folder, biases):
    """Without biases, a model that ends its text after a few words."""
    model = tiny.model("bart", init_std=0.05, **tiny.two_layers("bart"))
    script = [10, 11, 12, 13, END, *range(14, 40)]
    model.model.decoder.embed_positions.weight[2 : 2 + len(script)] = 100 * model.lm_head.weight[script]
    for token, bias in biases.items():
        model.final_logits_bias[0, token] = bias
    tiny.save(project.path / folder, model)


@pytest.mark.parametrize(("fault", "gate"), [("stops", "empty"), ("loops", "looping"), ("rambles", "length")])
def test_it_gains_no_speedup_and_is_red(empty_project, monkeypatch, fault, gate):
    project, steps, original = empty_project, [], latency.seconds

    def counted(runtime, *args, make=generation.fixed_length_work):
        runtime.model.lm_head.register_forward_hook(lambda *_: steps.append(1))
        return make(runtime, *args)

    @cache
    def seconds(work, device):
        """A second for each step that was really decoded."""
        steps.clear()
        original(work, device)
        return len(steps)

    monkeypatch.setattr(generation, "fixed_length_work", counted)
    monkeypatch.setattr(latency, "seconds", seconds)
    for folder in ("dense", "shipped"):
        save(project, folder, {})
    project.write("suites/validation.jsonl", jsonl({"text": text, "target": text} for text in tiny.texts(40)))
    project.suite(files="{validation: validation.jsonl}", generation="{max_new_tokens: 24}")
    before = project.run("--nash-candidate=shipped", "--nash-update", model="dense").results

    save(project, "shipped", BIASES[fault])
    run = project.run("--nash-candidate=shipped", model="dense")
    assert (run.code, run.verdicts) == (1, ["fail", "pass"])
    assert gate in [check["gate"] for check in run.results[0]["checks"] if check["verdict"] == "fail"]
    assert run.results[1]["latency_s"] == before[1]["latency_s"]
    assert run.results[1]["speedup"]["value"] == 1
