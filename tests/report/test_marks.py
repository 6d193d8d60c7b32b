"""The page marks the words that changed, and shows what a metric says of an output."""

import random

import pytest

from pytest_nash.report import marks
from tests.team import Team, toy

HOOK = """
from pytest_nash import Metric, RowScore

def scores(examples, outputs):
    return [
        RowScore([0], "<i>wrong day", "on <b>Friday", %s) if "Friday" in output.text else RowScore([1])
        for example, output in zip(examples, outputs)
    ]

def pytest_nash_metrics():
    return {"day": Metric("day", batch_scores=scores)}
"""


def changed(old, new):
    removed, added = marks.changed_spans(old, new)
    return [old[start:end] for start, end in removed], [new[start:end] for start, end in added]


@pytest.mark.parametrize(
    ("old", "new", "removed", "added"),
    [
        ("Ann will come.", "Ann will not come.", [], ["not"]),
        ("Ann owes Bo 15 euros", "Ann owes Cy 50 euros.", ["Bo 15"], ["Cy 50", "."]),
        ("他明天去北京", "他今天去北京", ["明"], ["今"]),
        ("ฉันกินข้าว", "ฉันไม่กินข้าว", [], ["ไม่"]),
        ("", "new", [], ["new"]),
        ("", "", [], []),
    ],
)
def test_only_the_changed_words_are_marked(old, new, removed, added):
    assert changed(old, new) == (removed, added)


def test_long_outputs_stay_in_step():
    words = [f"w{number}" for number in random.Random(0).choices(range(3000), k=10_000)]
    edited = [*words[:500], *["new"] * 300, *words[500:9000], "last", *words[9001:]]
    assert changed(" ".join(words), " ".join(edited)) == ([words[9000]], [" ".join(["new"] * 300), "last"])
    assert changed("a b " * 5000, "a " * 10_000)[0]


def test_the_reference_is_the_old_side_unless_the_baseline_differs():
    example = {"dense": "a b", "pruned": "a c"}
    for stored, old_key in [({}, "dense"), ({"stored": "a c"}, "dense"), ({"stored": "a d"}, "stored")]:
        pieces = marks.outputs(example | stored)
        assert [key for key in pieces if any(piece.change == "del" for piece in pieces[key])] == [old_key]


def test_a_hook_s_explanation_quote_and_evidence_are_shown_as_text(scripted):
    team = Team(scripted, 30)
    scripted.write("conftest.py", HOOK % "'<u>' + example.input")
    scripted.suite("store_outputs: true", metrics="[day]")
    team.use(lambda text: "We meet on <b>Monday at noon")
    team.store()
    team.use(lambda text: "We meet on <b>Friday at noon")
    worst = toy(team.gate())["worst"][0]
    assert worst["quotes"] == {"day": "on <b>Friday"}
    page = (scripted.path / "report/report.html").read_text()
    assert "<td>We meet on &lt;b&gt;<del>Monday</del> at noon</td>" in page
    assert "<td>We meet <mark>on &lt;b&gt;</mark><mark><ins>Friday</ins></mark> at noon</td>" in page
    assert "<strong>day</strong> &lt;i&gt;wrong day" in page
    assert f"&lt;u&gt;{worst['input']}</blockquote>" in page


def test_evidence_that_is_not_text_is_refused(scripted):
    Team(scripted, 10).use(lambda text: "Friday")
    scripted.write("conftest.py", HOOK % "['a passage']")
    scripted.suite(metrics="[day]")
    assert "whose `evidence` is of type list. Give a str." in scripted.quality().text
