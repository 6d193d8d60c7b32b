"""A failure names the groups of rows that fell clearly more than the rest."""

import random

import pytest

from pytest_nash.core.example import Example
from pytest_nash.core.metric import MetricScale
from pytest_nash.gate.group_search import PairedScores
from pytest_nash.gate.measurement import MetricRows
from pytest_nash.runner.fallen_groups import find
from pytest_nash.suite import traits
from tests.team import Team, answer, number_in, toy

SCORE = MetricScale("score")
NUMBERS = range(120)


def chat(number):
    """Every fourth chat has three speakers. The number of turns has nothing to do with that."""
    names = ["Ann", "Bo", "Cy"] if number % 4 == 0 else ["Ann", "Bo"]
    return "\n".join(f"{names[turn % len(names)]}: {number} at 10:30" for turn in range(4 + number % 7))


def examples(rows):
    return [Example(str(place), str(place), "", (), 0, row={"text": "hi"} | row) for place, row in enumerate(rows)]


def found(rows, after, before=None):
    scores = PairedScores(SCORE, MetricRows(before or [1.0] * len(rows)), MetricRows([float(each) for each in after]))
    return [group["name"] for group in find(examples(rows), ["text"], scores, 0.01)]


def test_broken_group_chats_come_first_in_the_message_and_the_pages(scripted):
    team = Team(scripted, 60)
    team.rows = [row | {"text": chat(number)} for number, row in enumerate(team.rows)]
    team.save()
    scripted.suite(prompt='"Task: summarize\\nChat: {text}"', metrics="[rougeL, accuracy]")
    team.use(lambda text: answer(number_in(text)))
    assert "fallen_groups" not in toy(team.store())
    team.use(lambda text: answer(number_in(text)) + ("." if "Cy:" in text else ""))
    result = toy(team.gate())
    sentence = (
        "chats with 3 or more speakers (15 rows): accuracy fell from 1.000 to 0.000, "
        "against 1.000 to 1.000 on the other 45"
    )
    assert f"  groups    {sentence}\n  worst " in result["message"]
    assert result["fallen_groups"][0]["group"] == {"rows": 15, "before": 1, "after": 0}
    for page in ("report.html", "summary.md"):
        text = (scripted.path / "report" / page).read_text()
        assert text.index("chats with 3 or more speakers") < text.index("95% interval")


def test_a_group_s_name_is_masked_and_stays_text(scripted, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-4f9a8b7c6d5e4f3a")
    team = Team(scripted, 40)
    team.rows = [row | {"shop": "plain" if n % 2 else "<b>sk-4f9a8b7c6d5e4f3a"} for n, row in enumerate(team.rows)]
    team.save()
    team.store()
    team.use(lambda text: answer(number_in(text)) if number_in(text) % 2 else "zulu")
    run = team.gate()
    assert toy(run)["fallen_groups"][0]["name"] == 'rows where shop is "<b>***"'
    files = {name: (scripted.path / "report" / name).read_text() for name in ("report.html", "summary.md")}
    assert "4f9a8b7c" not in run.text + str(files) + str(run.results)
    assert "<b>" not in files["report.html"]
    assert r'shop is "\<b\>' in files["summary.md"]


@pytest.mark.parametrize(
    ("row", "is_broken", "names"),
    [
        (lambda n: {"topic": n % 6}, lambda n: n % 6 in (1, 4), ['rows where topic is "1"', 'rows where topic is "4"']),
        (
            lambda n: {"meta": {"lang": "en" if n % 2 else f"l{n % 12}"}},
            lambda n: n % 2 == 0,
            ['meta.lang is not "en"'],
        ),
        (lambda n: {"tag": "a"} if n % 3 else {}, lambda n: n % 3 == 0, ["rows where tag is empty"]),
        (lambda n: {"text": "x" * (n + 1)}, lambda n: n >= 96, ["inputs of 97 or more characters"]),
        (lambda n: {"text": "x\nx" if n % 5 else "xxx"}, lambda n: n % 5, ["inputs of 2 or more lines"]),
        (lambda n: {"a": n < 30, "b": n < 34}, lambda n: n < 30, ['rows where a is "True"']),
    ],
)
def test_only_the_broken_groups_are_named(row, is_broken, names):
    named = found([row(n) for n in NUMBERS], [not is_broken(n) for n in NUMBERS])
    assert len(named) == len(names)
    assert all(name.endswith(end) for name, end in zip(named, names, strict=True))


def test_of_two_nested_groups_only_the_best_is_named():
    rows = [{"a": n < 30, "b": n < 60} for n in NUMBERS]
    after = [0 if n < 30 else 0.8 if n < 60 else 1 for n in NUMBERS]
    assert found(rows, after) == ['rows where a is "True"']


def test_ids_free_text_and_forms_make_no_groups():
    rows = [
        {
            "id": n,
            "note": f"{n % 2} " + "word " * 20,
            "tags": [n % 2],
            "text": ("a: 1\nb: 2\nc: 3", "a: 1\nb: 2")[n % 2],
        }
        for n in NUMBERS
    ]
    names = [name for trait in traits.of(examples(rows), ["text"]) for name in trait.names]
    assert all(name.startswith("inputs of") for name in names)


def test_random_damage_seldom_names_a_group():
    rng = random.Random(0)
    rows = [{"text": chat(n), "topic": n % 9} for n in NUMBERS]
    assert sum(bool(found(rows, [rng.random() > 0.2 for _ in rows])) for _ in range(60)) <= 2


def test_an_even_loss_or_a_tiny_one_names_no_group():
    rows = [{"easy": n % 2} for n in NUMBERS]
    before = [0.9 if n % 2 else 0.2 for n in NUMBERS]
    assert found(rows, [score / 2 for score in before], before) == []
    assert found(rows, [1 - 0.005 * (n % 2) for n in NUMBERS]) == []


def test_a_corpus_error_rate_is_given_for_the_group_by_itself():
    rate = MetricScale("wer", aggregate=lambda means: means[..., 0] / means[..., 1], error_rate=True)
    before = MetricRows.of(rate, [[1, 10] for _ in NUMBERS])
    after = MetricRows.of(rate, [[1 if n % 4 else 6, 10] for n in NUMBERS])
    [group] = find(examples({"accent": n % 4} for n in NUMBERS), ["text"], PairedScores(rate, before, after), 0.01)
    assert group["group"] == pytest.approx({"rows": 30, "before": 0.1, "after": 0.6})
    assert "wer rose from 0.100 to 0.600" in group["message"]
