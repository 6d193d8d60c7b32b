import sys

import pytest
from ruamel.yaml import YAML

from tests.reasoner import Reasoner
from tests.strategies.test_multi_call import accuracy, lines

TUNE = ["tune", "suites/toy.yaml", "-p", "tests.scripted", "--nash-model=script:dense", "--nash-cache=cache"]


def method(name, **keys):
    keys = {"samples": 48, "embedder": "embedder", "mu": 1, "alpha": 1, "beta": 1, "bits": 2} | keys
    return f"{{name: {name}, combinatorial: {{{', '.join(f'{key}: {value}' for key, value in keys.items())}}}}}"


def test_reasons_that_occur_together_give_the_right_answer_where_the_ablations_do_not(quiz, scored_once):
    quiz.ask(method("cr"), method("random", select="random"), method("linear", select="linear"))
    run = quiz.quality()
    whole, random, linear = map(accuracy, run.results)
    assert (whole, random < 0.15, linear < 0.15) == (1, True, True)
    assert sum(len(inputs) for inputs, decoding in quiz.models["dense"].calls if decoding.temperature) == 24 * 48
    for ours, theirs in zip(lines(quiz, run.results[0]), lines(quiz, run.results[1]), strict=True):
        assert [line["steps"]["pruned"][1]["input"].count("- [0.33] ") for line in (ours, theirs)] == [3, 3]


@pytest.mark.parametrize(
    ("write", "keys", "note", "listed"),
    [
        (lambda text, seed: "Yes.", {}, "no sample gave a reason", 0),
        (lambda text, seed: f"It is {seed}.", {"mu": 0}, "no reason was chosen", 0),
        (lambda text, seed: f"It is {seed}.", {"alpha": 0, "select": "linear"}, "some chosen reasons were dropped", 3),
    ],
)
def test_a_row_with_no_reasons_or_too_many_is_answered_and_counted(quiz, write, keys, note, listed):
    quiz.models["dense"] = Reasoner(write)
    quiz.ask(method("cr", samples=8, **keys), generation="{max_input_tokens: 30}")
    run = quiz.quality("--nash-limit=4")
    assert f"in 4 of 4 rows, {note}" in run.text
    assert run.results[0]["inputs_cut"] == 0
    final = lines(quiz, run.results[0])[0]["steps"]["pruned"][1]["input"]
    assert (final.count("It is"), "question" in final) == (listed, True)


def test_tuning_reads_only_training_rows_samples_them_once_and_prints_values_that_gate_better(quiz):
    quiz.ask(method("cr", mu=70, alpha=0, beta=0))
    tuned = quiz.nash(*TUNE, "--strategy=cr", "--trials=8")
    model = quiz.models["dense"]
    assert {int(entry.text.split()[-1]) for entry in model.asked} == set(range(24, 32))
    assert sum(len(inputs) for inputs, decoding in model.calls if decoding.temperature) == 8 * 48
    values = YAML().load(tuned.stdout)["combinatorial"]
    assert list(values) == ["mu", "alpha", "beta", "bits"]
    quiz.ask(method("before", mu=70, alpha=0, beta=0), method("after", **values))
    before, after = map(accuracy, quiz.quality().results)
    assert after > before + 0.5


def test_tuning_says_when_its_best_values_choose_no_reason(quiz):
    quiz.ask(method("cr", mu=0, alpha=20, beta=10))
    assert (
        "with the best, in 8 of 8 rows, no reason was chosen" in quiz.nash(*TUNE, "--strategy=cr", "--trials=1").output
    )


def test_tuning_prints_no_values_when_every_output_is_empty(quiz, monkeypatch):
    monkeypatch.setattr(Reasoner, "generate", lambda self, inputs, decoding: [""] * len(inputs))
    quiz.ask(method("cr", samples=2))
    tuned = quiz.nash(*TUNE, "--strategy=cr", "--trials=2")
    assert (tuned.exit_code, tuned.stdout, "every output was empty" in tuned.output) == (2, "", True)


@pytest.mark.parametrize(
    ("name", "missing", "message"),
    [
        ("rc", None, "has no strategy 'rc'"),
        ("zero-shot", None, "nothing to tune"),
        ("random", None, "Tune the method itself"),
        ("cr", "optuna", "pip install 'optuna"),
        ("cr", "dimod", "pip install 'dwave-samplers"),
    ],
)
def test_what_cannot_be_tuned_is_said_before_any_call(quiz, monkeypatch, name, missing, message):
    monkeypatch.setitem(sys.modules, missing or "absent", None)
    quiz.ask("zero-shot", method("cr"), method("random", select="random"))
    refused = quiz.nash(*TUNE, f"--strategy={name}")
    assert (refused.exit_code, quiz.models["dense"].calls) == (2, [])
    assert message in refused.output


@pytest.mark.parametrize(
    ("strategy", "extra", "message"),
    [
        (method("cr", bits=9), "", "toy.yaml:9: strategies.combinatorial.bits"),
        (method("cr", smaples=9), "", "Did you mean 'samples'?"),
        (method("cr", final_prompt="'{prompt}'"), "", "with {reasons} and {prompt}"),
        (method("cr", embedder="no/such/folder"), "", "combinatorial.embedder: Model no/such/folder is no folder"),
        ("{name: both, combinatorial: , self_consistency: }", "", "a strategy each"),
        (method("cr"), "scoring: likelihood", "Give that strategy `scoring: generation`"),
    ],
)
def test_bad_keys_are_errors_before_any_call(quiz, strategy, extra, message):
    quiz.ask(strategy, extra=extra)
    run = quiz.quality()
    assert (run.code != 0, quiz.models["dense"].calls) == (True, [])
    assert message in run.text
