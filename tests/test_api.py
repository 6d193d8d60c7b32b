from statistics import fmean

import pytest

import pytest_nash
from pytest_nash import NashError
from pytest_nash.config.options import OPTIONS

LOCAL = {"cache": "cache", "device": "cpu"}


@pytest.mark.shared_cache
@pytest.mark.shallow
def test_evaluate_gives_the_gates_figures(project, clock):
    [result] = project.quality("--sparsity=0.5").results
    found = pytest_nash.evaluate("tiny", "suites/toy.yaml", sparsity=0.5, speed=True, **LOCAL)
    wanted = result["metrics"]["rougeL"]
    assert (found.score.pruned, found.score.retention.interval) == (wanted["pruned"], wanted["interval"])
    assert fmean(example["scores"]["rougeL"]["pruned"] for example in found.examples) == found.score.pruned
    assert (found.sparsity, found.speedup.value) == (result["sparsity"]["achieved"], pytest.approx(2, rel=0.05))


@pytest.mark.shallow
def test_prune_makes_one_model_for_several_suites(project):
    project.suite(name="other", prompt='"bal {text}"')
    out = pytest_nash.prune("tiny", ["suites/toy.yaml", "suites/other.yaml"], "pruned", **LOCAL)
    run = project.quality("--nash-calibrate-on=toy,other")
    assert "pruning on" not in run.text
    candidate = pytest_nash.evaluate("tiny", "suites/toy.yaml", candidate=out, **LOCAL)
    assert (candidate.score.pruned, candidate.sparsity) == (run.results[1]["metrics"]["rougeL"]["pruned"], None)
    with pytest.raises(NashError, match="nothing is overwritten"):
        pytest_nash.prune("tiny", "suites/toy.yaml", "pruned", **LOCAL)


def test_so_does_the_command(project):
    project.suite(name="other", prompt='"bal {text}"')
    options = ["suites", "--nash-model=tiny", "--nash-cache=cache", "--nash-device=cpu", "--out=pruned"]
    assert "a sweep makes several" in project.nash("prune", *options, "--sparsity=0.5,0.6").output
    said = project.nash("prune", *options).output
    assert (said.count("pruning on other, toy"), "other+toy tiny-nash-0.6  pruned" in said) == (1, True)
    assert pytest_nash.load("pruned")[0].config.num_decoder_layers == 2


@pytest.mark.shared_cache
@pytest.mark.shallow
def test_a_call_takes_hooks(project):
    class Hooks:
        def pytest_nash_metrics(self):
            return {"half": lambda output, references: 0.5}

    project.suite(metrics="[half]")
    assert pytest_nash.evaluate("tiny", "suites/toy.yaml", plugins=[Hooks()], sparsity=0, **LOCAL).score.pruned == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sparsity": 60}, "Did you mean 0.6"),
        ({"sparsty": 0.5}, "Did you mean 'sparsity'"),
        ({"sparsity": "0.5,0.6"}, "not a sweep"),
        ({"method": "nsah"}, "Did you mean 'nash'"),
        ({"strategy": "other"}, "has no strategy 'other'"),
    ],
)
def test_a_bad_argument_is_explained(project, options, message):
    with pytest.raises(NashError, match=message):
        pytest_nash.evaluate("tiny", "suites/toy.yaml", **options, **LOCAL)


def test_every_option_that_bears_on_a_measurement_is_an_argument():
    others = {"model", "inconclusive", "report", "history", "webhook", "shard"}
    assert set(pytest_nash.Options.__annotations__) == {*OPTIONS, "strict"} - others


@pytest.mark.shared_cache
@pytest.mark.shallow
def test_the_fixture_follows_the_runs_options_and_its_sweep(project):
    test = "def test_kept(nash):\n    assert nash.evaluate('suites/toy.yaml').score.retention.value > 0.99\n"
    project.write("suites/test_own.py", test)
    run = project.run("-k", "test_kept", "--sparsity=0,0.6", "-v")
    run.outcome.stdout.fnmatch_lines(["*test_kept[[]tiny-nash-0[]] *", "FAILED*test_kept[[]tiny-nash-0.6[]]*"])
    run.outcome.assert_outcomes(passed=1, failed=1, deselected=4)
