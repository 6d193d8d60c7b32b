import pytest
import torch

pytestmark = pytest.mark.shared_cache


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--sparsity=60", "Did you mean 0.6?"),
        ("--sparsity=1", "from 0 to below 1"),
        ("--sparsity=-0.1", "from 0 to below 1"),
        ("--sparsity=nan", "from 0 to below 1"),
        ("--sparsity=0.6,", "from 0 to below 1"),
        ("--sparsity=0.99", "this model allows at most 0.86"),
        ("--nash-decoder-layers=4", "Choose from 1 to 2"),
        ("--nash-limit=0", "a whole number above 0"),
        ("--nash-effort=quik", "Did you mean 'quick'?"),
        ("--nash-method=magic", "Choose from: nash"),
        ("--nash-data=nowhere", "no such folder"),
        ("--nash-device=cuda:99", "torch sees"),
        ("--nash-device=tpu", "choose auto, cpu"),
        ("--nash-model=./no/where", "no folder and no Hub name"),
        ("--nash-name=", "--nash-name is empty"),
        ("--nash-report=suites/toy.yaml", "a file is in the way"),
        ("--nash-candidate=tiny --sparsity=0.5", "prunes nothing"),
    ],
)
def test_impossible_values_are_usage_errors(project, options, message):
    run = project.run(*options.split())
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert message in run.text
    assert "Traceback" not in run.text


def test_running_needs_a_model_and_collecting_does_not(project):
    assert project.run("--collect-only", model=None).code == 0
    run = project.run(model=None)
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert "--nash-model" in run.text


def test_strict_mode_does_not_fall_back_to_the_cpu(project, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "auto found no GPU" in project.quality("--nash-strict", device="auto").text
    assert project.quality("--sparsity=0", device="auto").code == 0


def test_the_command_line_wins_over_the_ini_file(project):
    project.write("pytest.ini", "[pytest]\nnash_model = org/from-ini\nnash_sparsity = 0.5, 70%\n")
    ids = [line for line in project.quality("--collect-only", "-q", model=None).text.splitlines() if "::" in line]
    assert ids == [f"suites/toy.yaml::quality[from-ini-nash-{sparsity}]" for sparsity in (0.5, 0.7)]
    assert "quality[tiny-nash-0.3]" in project.run("--collect-only", "--sparsity", "0.3").text


def test_toml_settings_can_be_numbers_and_booleans(project):
    project.write("pyproject.toml", "[tool.pytest]\nnash_sparsity = 0\nnash_limit = 5\nnash_strict = true\n")
    [result] = project.quality().results
    assert (result["verdict"], result["data"]["examples"], result["sparsity"]["requested"]) == ("fail", 5, 0)


def test_a_name_cannot_leave_the_baselines_folder(project):
    project.quality("--nash-name=../../out", "--nash-update", "--sparsity=0")
    assert [file.parents[1].name for file in project.baselines()] == ["out"]


def test_one_broken_suite_does_not_stop_the_others(project):
    project.suite(name="broken", prompt='"{txet}"')
    run = project.quality("--sparsity=0")
    assert (run.code, run.verdicts) == (1, ["error", "new"])
    run.outcome.stdout.fnmatch_lines(["broken: *validation.jsonl:1: no column 'txet'*Did you mean 'text'?"])
