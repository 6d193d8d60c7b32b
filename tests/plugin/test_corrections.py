"""A corrected score or reading that meets a baseline from before the correction."""

import pytest

from tests.project import jsonl


@pytest.mark.parametrize(("text", "verdict"), [("天气很好", "new"), ("fine", "pass")])
def test_a_baseline_is_set_aside_only_if_the_correction_moves_a_score(scripted, text, verdict):
    scripted.write("suites/validation.jsonl", jsonl({"text": f"{text}{n}", "target": f"{text}{n}"} for n in range(30)))
    scripted.suite(metrics="[meteor]")
    scripted.quality("--nash-update")
    scripted.edit_baseline(lambda content: content.pop("corrected"))
    run = scripted.quality()
    assert (run.verdicts, "must be stored again, as METEOR now counts" in run.text) == ([verdict], verdict == "new")
    assert scripted.quality("--nash-strict").code == (verdict == "new")
    scripted.nash("accept", "report")
    assert scripted.quality("--nash-strict").verdicts == ["pass"]


def test_a_baseline_of_misread_rows_says_why_it_no_longer_applies(scripted):
    scripted.write("suites/rows.csv", "text,target\n" + "".join(f"q{n},['q{n}']\n" for n in range(30)))
    scripted.suite(files="{validation: rows.csv}\n  literals: {target: false}")
    scripted.quality("--nash-update")
    scripted.suite(files="{validation: rows.csv}")
    run = scripted.quality()
    assert (run.verdicts, "this release reads the column 'target' as lists" in run.text) == (["new"], True)
