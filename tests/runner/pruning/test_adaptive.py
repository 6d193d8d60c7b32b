import json
import shutil

import pytest

from pytest_nash.core.latency_table import LatencyTable, StackLatency
from pytest_nash.hardware import cpu_name
from pytest_nash.pruning import latency_probe

pytestmark = [pytest.mark.shared_cache, pytest.mark.shallow]
ADAPTIVE = "--nash-method=adaptive"
NARROW = LatencyTable(5, StackLatency(0.1, (0.1, 0.1), (1, 0.1)), StackLatency(0.1, (0.1,) * 3, (1, 1, 0.1)))
SHALLOW = LatencyTable(5, StackLatency(0.1, (0.1, 0.1), (1, 0.1)), StackLatency(50, (9,) * 3, (0.1, 0.1, 0.01)))


@pytest.fixture
def machine(monkeypatch):
    """The tables that measuring gives, one after another."""
    tables = []
    monkeypatch.setattr(latency_probe, "measure", lambda *_: tables.pop(0))
    return tables


def kept(run):
    return run.results[0]["sparsity"]["layers"]


def test_it_measures_prunes_and_stores_its_table(project, monkeypatch):
    monkeypatch.setattr(latency_probe, "ROUNDS", 2)
    run = project.run(ADAPTIVE, "--nash-update")
    assert (run.code, run.verdicts) == (0, ["new", "new"])
    assert run.results[0]["id"].endswith("quality[tiny-adaptive-0.6]")
    assert run.results[0]["sparsity"]["achieved"] == pytest.approx(0.6, abs=0.005)
    assert [file.name.split("-")[0] for file in project.baselines()] == ["latency", "quality", "speed"]
    again = project.quality(ADAPTIVE, "--nash-strict")
    assert (again.verdicts, "pruning on" in again.text) == (["pass"], False)


def test_a_stored_table_gives_one_shape_on_any_machine_until_it_is_deleted(project, machine, monkeypatch):
    machine += [NARROW, SHALLOW]
    first = project.quality(ADAPTIVE)
    assert project.baselines() == {}
    assert project.nash("accept", "report").exit_code == 0
    shutil.rmtree(project.path / "cache")
    monkeypatch.setattr(cpu_name, "full", lambda: "abacus")
    elsewhere = project.quality(ADAPTIVE)
    assert (elsewhere.verdicts, kept(elsewhere)) == (["pass"], kept(first))
    assert "latency table from other hardware" in elsewhere.text
    next(iter(project.baselines())).unlink()
    assert kept(project.quality(ADAPTIVE)) != kept(first)


def test_target_speedups_are_a_sweep_and_one_out_of_reach_fails_alone(project, machine):
    machine.append(NARROW)
    run = project.quality("--nash-target-speedup=1.5,3x,90")
    assert run.verdicts == ["new", "new", "error"]
    assert [result["variant"] for result in run.results] == [f"tiny-adaptive-{x}x" for x in (1.5, 3, 90)]
    mild, harsh = (result["sparsity"] for result in run.results[:2])
    assert (mild["requested"], mild["target_speedup"]) == (None, 1.5)
    assert 0.2 < mild["achieved"] < harsh["achieved"]
    assert "--nash-target-speedup=90 cannot be reached" in run.text


def test_a_speedup_that_is_clearly_short_of_its_target_is_a_notice(project, machine, clock):
    machine.append(NARROW)
    run = project.speed("--nash-target-speedup=1.5,2,3")  # the clock gives 2x
    assert run.verdicts == ["new"] * 3
    noticed = [[text for text in result["notices"] if "--nash-target-speedup" in text] for result in run.results]
    assert list(map(len, noticed)) == [0, 0, 1]
    assert "short of --nash-target-speedup=3" in noticed[2][0]


def test_a_damaged_table_is_an_error_that_names_it(project, machine):
    machine.append(NARROW)
    project.quality(ADAPTIVE, "--nash-update")
    file = next(iter(project.baselines()))
    content = json.loads(file.read_text())
    content["seconds"]["decoder"]["unit"][2] = 0
    file.write_text(json.dumps(content))
    run = project.quality(ADAPTIVE)
    assert run.verdicts == ["error"]
    assert f"{file} is damaged" in run.results[0]["message"]


def test_sparsity_zero_needs_no_table(project, machine):
    assert project.quality(ADAPTIVE, "--sparsity=0").results[0]["agreement"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--nash-target-speedup=2", "--sparsity=0.5"], "--nash-sparsity has no meaning"),
        (["--nash-target-speedup=2", "--nash-method=nash"], "The nash method takes no target speedup"),
        (["--nash-target-speedup=0.5"], "give a factor above 1"),
        (["--nash-target-speedup=fast"], "give a factor above 1"),
        (["--nash-target-speedup=2", "--nash-candidate=tiny"], "--nash-target-speedup has no meaning"),
        ([ADAPTIVE, "--nash-decoder-layers=2"], "--nash-decoder-layers has no meaning"),
    ],
)
def test_options_that_clash_are_usage_errors(project, options, message):
    run = project.run(*options)
    assert (run.code, message in run.text) == (4, True)


@pytest.mark.parametrize(
    ("ini", "option", "variant"),
    [
        ("nash_sparsity = 0.5\nnash_method = nash", "--nash-target-speedup=2", "adaptive-2x"),
        ("nash_target_speedup = 2", "--sparsity=0.5", "nash-0.5"),
        ("nash_decoder_layers = 2", ADAPTIVE, "adaptive-0.6"),
    ],
)
def test_the_command_line_sets_aside_what_clashes_in_the_ini_file(project, ini, option, variant):
    project.write("pytest.ini", f"[pytest]\n{ini}\n")
    assert f"quality[tiny-{variant}]" in project.run(option, "--collect-only", "-q").text


def test_other_decoding_settings_measure_a_table_again_or_say_that_it_is_stored(project, machine):
    machine += [NARROW, SHALLOW]
    first = project.quality(ADAPTIVE)
    project.suite(generation="{max_new_tokens: 6, num_beams: 2}")
    assert kept(project.quality(ADAPTIVE, "--nash-update")) != kept(first)
    assert "other decoding settings" not in project.quality(ADAPTIVE).text
    project.suite()
    assert "a latency table from other decoding settings (num_beams 2 -> 1); delete" in project.quality(ADAPTIVE).text
