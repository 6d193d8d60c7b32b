import json
import random
from collections import Counter

import pytest

from pytest_nash.core.round import Round
from pytest_nash.gate import speed
from pytest_nash.gate.rounds import RoundPlan, time_rounds, time_until_quiet
from pytest_nash.gate.speed import Speed, SpeedContext
from pytest_nash.store import migrate
from pytest_nash.suite.schema.limits import Limits
from tests.project import ROOT

OLD = Speed([1.0] * 20, [0.5] * 20, {})


def machine(rng, noise, dense=0.2, pruned=0.1, disturbed=0.0):
    def more(count):
        return [
            Round(dense, pruned * rng.lognormvariate(0, noise), "busy" if rng.random() < disturbed else None)
            for _ in range(count)
        ]

    return more


def verdicts(new, old=OLD, **context):
    checks, notices = speed.checks(new, old, SpeedContext(Limits(), **context))
    return {check.gate: check.verdict for check in checks}["max_slowdown"], notices


def test_a_faster_machine_does_not_turn_an_undecided_speedup_into_a_pass():
    assert verdicts(Speed([0.7] * 20, [0.28, 0.45] * 10, {})) == ("inconclusive", [])


@pytest.mark.parametrize("pace", [0.5, 0.7, 0.74, 0.8, 0.9, 1, 1.2])
def test_a_faster_machine_hides_no_slowdown(pace):
    assert verdicts(Speed([pace] * 20, [pace * 0.5 * 1.2] * 20, {}))[0] == "fail"


@pytest.mark.parametrize(
    ("dense", "pruned", "changed", "verdict"),
    [(1.7, 1.7, False, "inconclusive"), (1.7, 1.7, True, "fail"), (1, 1.7, False, "fail"), (2, 2, False, "fail")],
)
def test_a_slower_machine_explains_only_so_much_latency(dense, pruned, changed, verdict):
    checks, _ = speed.checks(Speed([dense] * 20, [pruned / 2] * 20, {}), OLD, SpeedContext(Limits(), changed=changed))
    assert (checks[1].gate, checks[1].verdict) == ("max_latency_increase", verdict)


def test_a_noisy_baseline_is_named_as_what_limits_the_gate():
    [check, _], _ = speed.checks(OLD, Speed([1.0] * 6, [0.4, 0.5, 0.6] * 2, {}), SpeedContext(Limits()))
    assert check.verdict == "inconclusive"
    assert check.message.endswith("the baseline's 6 rounds give its speedup only within 21%")
    assert "--nash-update=all" in check.remedy


@pytest.mark.parametrize(("noise", "disturbed", "count"), [(0.01, 0, 20), (0.5, 0, 160), (0.5, 0.5, 20)])
def test_a_baseline_takes_rounds_until_it_is_precise_unless_the_machine_is_busy(noise, disturbed, count):
    more = machine(random.Random(0), noise, disturbed=disturbed)
    assert len(time_rounds(more, RoundPlan({}, None, SpeedContext(Limits()), for_baseline=True)).rounds) == count


@pytest.mark.parametrize(("pruned", "verdict"), [(0.1, "pass"), (0.12, "fail")])
def test_rounds_that_differ_by_a_tenth_still_decide(pruned, verdict):
    rng, context, found = random.Random(0), SpeedContext(Limits()), Counter()
    for _ in range(60):
        old = time_rounds(machine(rng, 0.1), RoundPlan({}, None, context, for_baseline=True)).speed
        found[time_rounds(machine(rng, 0.1, pruned=pruned), RoundPlan({}, old, context)).checks[0].verdict] += 1
    assert found[verdict] >= 57


@pytest.mark.parametrize(
    ("pruned", "old", "floor", "failed"),
    [
        (0.69, None, 0.7, ["min_speedup"]),
        (0.4, None, 0.7, []),
        (0.3, OLD, None, ["max_slowdown"]),
        (0.15, OLD, None, []),
    ],
)
def test_disturbed_rounds_convict_only_what_load_cannot_explain(pruned, old, floor, failed):
    more = machine(random.Random(0), 0.05, pruned=pruned, disturbed=1)
    timing = time_rounds(more, RoundPlan({}, old, SpeedContext(Limits(min_speedup=floor))))
    assert [check.gate for check in timing.checks if check.verdict == "fail"] == failed
    assert not timing.storable


@pytest.mark.parametrize(
    ("calm_after", "verdict", "count"), [(1, "pass", 26), (2, "pass", 46), (9, "inconclusive", 60)]
)
def test_a_busy_machine_is_waited_for_a_bounded_number_of_times(calm_after, verdict, count):
    waits = []

    def more(count):
        return machine(random.Random(0), 0.01, disturbed=len(waits) < calm_after)(count)

    timing = time_rounds(more, RoundPlan({}, OLD, SpeedContext(Limits())), lambda: waits.append(1) or True)
    assert (timing.checks[0].verdict, len(timing.rounds)) == (verdict, count)


def test_a_likely_slowdown_is_red_at_the_last_look_of_strict_mode():
    new = Speed([1.0] * 20, [0.5 * (1.17 + 0.03 * (i - 9.5)) for i in range(20)], {})
    found = [verdicts(new, decisive=mode, last_look=last)[0] for mode, last in ((0, 1), (1, 0), (1, 1))]
    assert found == ["inconclusive", "inconclusive", "fail"]


@pytest.mark.parametrize(("pruned", "verdict"), [(0.5 / 0.84, "pass"), (0.75, "fail")])
def test_a_baseline_from_the_biased_clock_is_compared_with_an_allowance(pruned, verdict):
    [file] = ROOT.glob("tests/formats/v1/baselines/dense/toy/speed-*")
    seconds = {"dense": OLD.reference, "pruned": OLD.candidate}
    old = Speed.from_json(migrate.load("baseline", json.loads(file.read_text()) | {"seconds": seconds}, file))
    assert verdicts(Speed([1.0] * 20, [pruned] * 20, {}), old, decisive=True)[0] == verdict
    assert "biased clock" in speed.biased_clock_notice(old, Limits())


@pytest.mark.parametrize(("disturbed", "timed", "counted"), [(0, 6, 6), (2, 8, 6), (7, 12, 12)])
def test_a_disturbed_round_is_timed_again_up_to_twice_the_rounds(disturbed, timed, counted):
    made = iter([Round(1, 1, "busy" if number < disturbed else None) for number in range(20)])
    assert len(time_until_quiet(lambda count: [next(made) for _ in range(count)], 6)) == counted
    assert len(list(made)) == 20 - timed
