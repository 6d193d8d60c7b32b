import json
import time

import pytest
from torch.utils.flop_counter import FlopCounterMode

from pytest_nash.backends.transformers import generation
from pytest_nash.gate import rounds, speed
from pytest_nash.hardware import cpu_name, latency
from pytest_nash.hardware.contention import Load
from tests import tiny

pytestmark = [pytest.mark.shared_cache, pytest.mark.shallow]


@pytest.fixture
def stored(scripted, clock):
    assert scripted.speed("--nash-update").results[0]["rounds"] == {"run": 20, "quiet": 20}
    return scripted


def test_a_really_slowed_model_is_red(scripted, monkeypatch):
    def taking(seconds):
        return lambda text: time.sleep(seconds) or text

    monkeypatch.setattr(latency, "MOST_WARM_UPS", 1)
    scripted.models.update(dense=taking(0.01), candidate=taking(0.005))
    scripted.speed("--nash-update")
    scripted.models["candidate"] = taking(0.1)
    run = scripted.speed()
    assert (run.code, run.verdicts) == (1, ["fail"])
    run.outcome.stdout.re_match_lines(
        [
            r"toy: speedup fell from \S+x to \S+x \(-\d+%, 95% interval -\d+% to -\d+%; 10% allowed\)",
            r"toy: latency rose from \S+ ms to \S+ s \(\+\d+%.*; 50% allowed\)",
            r"  baseline  baselines/script-dense-vs-script-candidate/toy/speed-",
            r"  accept    nash accept report/results.json toy   \(or rerun with --nash-update\)",
        ]
    )


def test_timing_stops_once_it_can_decide_and_goes_on_while_it_cannot(stored, clock, monkeypatch):
    monkeypatch.setattr(rounds, "LOOKS", speed.LOOKS)
    [steady] = stored.speed().results
    assert (steady["verdict"], steady["rounds"]["run"]) == ("pass", 6)
    clock.update(pruned=0.54, noise=0.25)
    stored.suite("timing: {max_seconds: 50}")
    run = stored.speed()
    assert (run.code, run.verdicts) == (0, ["inconclusive"])
    assert sum(map(sum, run.results[0]["seconds"].values())) == pytest.approx(50, abs=2)
    assert run.outcome.parseoutcomes()["inconclusive"] == 1


def test_a_run_twice_as_fast_passes_and_says_to_store_it(stored, clock):
    clock["pruned"] = 0.25
    run = stored.speed()
    assert run.verdicts == ["pass"]
    assert "Store it with" in run.text


def test_a_faster_dense_model_is_a_notice(stored, clock):
    clock.update(dense=0.7, pruned=0.495)
    run = stored.speed()
    assert run.verdicts == ["pass"]
    assert "only because the reference model got faster" in run.text


def test_a_slightly_faster_dense_model_needs_a_cause(stored, clock):
    clock.update(dense=0.82, pruned=0.495)
    assert stored.speed().verdicts == ["fail"]
    stored.edit_baseline(lambda baseline: baseline["provenance"].update({"pytest-nash": "0.0"}))
    assert stored.speed().verdicts == ["pass"]


def test_both_models_slowing_down_fails_on_latency(stored, clock):
    clock.update(dense=2, pruned=1)
    [result] = stored.speed().results
    assert {c["gate"]: c["verdict"] for c in result["checks"]} == {
        "max_slowdown": "pass",
        "max_latency_increase": "fail",
    }


def test_a_baseline_from_other_hardware_is_not_compared(stored, clock, monkeypatch):
    monkeypatch.setattr(cpu_name, "full", lambda: "abacus")
    clock["pruned"] = 5
    run = stored.speed()
    assert (run.code, run.verdicts) == (0, ["new"])
    run.outcome.stdout.fnmatch_lines(["  differs   cpu * -> abacus"])


@pytest.mark.parametrize(
    ("gates", "verdict"), [("{}", "fail"), ("{min_speedup: 1.5}", "pass"), ("{min_speedup: 3}", "fail")]
)
def test_strict_without_a_baseline_passes_only_on_a_floor(project, clock, gates, verdict):
    project.suite(f"gates: {gates}")
    assert project.speed("--nash-strict").verdicts == [verdict]


def test_a_busy_machine_decides_nothing_and_stores_nothing(project, clock, monkeypatch):
    monkeypatch.setattr(latency, "cpu_load", lambda *_: Load("other processes were using the CPU"))
    project.suite("gates: {min_speedup: 1.5}")
    run = project.speed("--nash-update")
    assert (run.code, run.verdicts, project.baselines()) == (0, ["inconclusive"], {})
    assert "other processes were using the CPU in 20 of 20 rounds" in run.text
    strict = project.speed("--nash-strict")
    assert (strict.code, strict.verdicts) == (1, ["fail"])
    assert "rerun on an idle machine" in strict.text


def test_disturbed_rounds_are_dropped(stored, clock, monkeypatch):
    def every_other_round(*_):
        busy = clock["pruned"] > 1
        clock["pruned"] = 0.5 if busy else 9
        return Load("busy" if busy else None)

    monkeypatch.setattr(latency, "cpu_load", every_other_round)
    [result] = stored.speed().results
    assert (result["verdict"], result["rounds"]) == ("pass", {"run": 12, "quiet": 6})


def test_both_models_decode_the_baselines_lengths(project, clock, monkeypatch):
    project.speed("--nash-update")
    project.edit_baseline(lambda baseline: baseline.update(lengths={"dense": [3], "pruned": [3]}))
    steps, original = [], generation.fixed_length_work
    monkeypatch.setattr(generation, "fixed_length_work", lambda *args: steps.append(args[2]) or original(*args))
    project.speed()
    assert steps == [3, 3]


def test_pytest_benchmarks_own_outputs_work(project):
    project.suite("timing: {batch_size: 64}")
    run = project.run("--benchmark-only", "--benchmark-json=bench.json", "--benchmark-histogram=histogram")
    assert run.verdicts == ["skipped", "new"]
    run.outcome.stdout.fnmatch_lines(["*benchmark: 1 tests*", "toy speed[[]tiny-nash-0.6[]]*"])
    [bench] = json.loads((project.path / "bench.json").read_text())["benchmarks"]
    assert bench["stats"]["rounds"] == 20
    assert bench["stats"]["median"] == pytest.approx(run.results[1]["latency_s"]["pruned"], rel=0.1)
    assert bench["extra_info"]["speedup"] == run.results[1]["speedup"]
    assert "<svg" in (project.path / "histogram.svg").read_text()


@pytest.mark.parametrize("option", ["--benchmark-skip", "--benchmark-disable"])
def test_what_is_not_timed_is_not_passed(project, option):
    assert project.speed(option).verdicts == ["skipped"]
    assert project.speed(option, "--nash-strict").code == 1


def test_each_models_peak_memory_is_its_weights_and_its_batch(project, clock):
    def peaks(batch):
        project.suite(f"timing: {{batch_size: {batch}}}")
        return project.speed().results[0]["peak_memory_bytes"]

    one, many = peaks(1), peaks(64)
    weights = 4 * sum(weight.numel() for weight in tiny.model("flan-t5", num_layers=project.layers).parameters())
    assert one["pruned"] < weights < one["dense"] < 1.2 * weights
    assert many["dense"] > one["dense"] + 100_000


@pytest.mark.parametrize("batch", [1, 64])
def test_no_gain_is_reported_as_none_at_any_batch_size(project, monkeypatch, batch):
    def arithmetic(work, device):
        with FlopCounterMode(display=False) as counter:
            work()
        return counter.get_total_flops()

    monkeypatch.setattr(latency, "seconds", arithmetic)
    monkeypatch.setattr(rounds, "LOOKS", (6,))
    project.suite(f"timing: {{batch_size: {batch}}}", generation="{max_new_tokens: 2}")
    whole, pruned = (result["speedup"]["value"] for result in project.speed("--sparsity=0,0.6").results)
    assert whole == 1
    assert pruned > 1.5


def test_a_busy_machine_does_not_hide_a_model_that_is_three_times_slower(project, clock, monkeypatch):
    monkeypatch.setattr(latency, "cpu_load", lambda *_: Load("other processes were using the CPU"))
    project.suite("gates: {min_speedup: 0.7}")
    clock["pruned"] = 1 / 0.29
    run = project.speed("--nash-strict", "--sparsity=0")
    assert (run.code, run.verdicts) == (1, ["fail"])
    assert "min_speedup is 0.70x), which is more than load can explain" in run.text
    assert "the machine is busy; waiting" in run.text
