import random

import pytest

from pytest_nash.core.results import HistoryPoint
from pytest_nash.gate.history import append, drift, read


def points(values, verdict="pass", baseline=0.4):
    time = "2026-01-01T00:00:00+00:00"
    return [HistoryPoint(time=time, commit=None, verdict=verdict, value=value, baseline=baseline) for value in values]


def test_small_steps_that_add_up_are_drift():
    notice = drift(points([0.4 - 0.004 * run for run in range(6)]), "ROUGE-L", 0.01)
    assert notice == "ROUGE-L has drifted from 0.398 to 0.382 over 6 runs that did not fail"


@pytest.mark.parametrize(
    "values",
    [[0.4] * 9, [0.4, 0.39, 0.38], [0.4 + 0.004 * run for run in range(9)], [0.4 - 0.0001 * run for run in range(9)]],
)
def test_steady_short_rising_or_tiny_series_are_not(values):
    assert drift(points(values), "ROUGE-L", 0.01) is None


def test_noise_is_rarely_taken_for_drift():
    rng = random.Random(0)
    series = ([rng.gauss(0.4, 0.01) for _ in range(12)] for _ in range(500))
    assert sum(drift(points(values), "ROUGE-L", 0.01) is not None for values in series) <= 10


def test_an_accepted_regression_starts_afresh_but_a_rejected_one_does_not():
    before, failure = points([0.4, 0.399, 0.398, 0.397]), points([0.3], "fail")
    assert drift([*before, *failure, *points([0.3, 0.299, 0.298], baseline=0.3)], "ROUGE-L", 0.01) is None
    assert drift([*before, *failure, *points([0.393, 0.392, 0.391])], "ROUGE-L", 0.01)


def test_an_unfinished_line_costs_only_itself(tmp_path):
    path, (first, second) = tmp_path / "item.jsonl", points([0.4, 0.5])
    append(path, first)
    path.write_bytes(path.read_bytes() + b'{"format": 1, "ti')
    append(path, second)
    assert read(path) == [first, second]


def test_a_fall_that_comes_with_other_rows_is_no_drift():
    points = [
        {"verdict": "pass", "value": 0.4 - 0.005 * run, "baseline": 0.4, "rows": "old" if run < 4 else "new"}
        for run in range(8)
    ]
    assert drift(points, "ROUGE-L", 0.01) is None
    assert drift([point | {"rows": "old"} for point in points], "ROUGE-L", 0.01)
