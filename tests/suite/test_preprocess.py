import json
import random
from collections import Counter
from dataclasses import replace

import pytest

from pytest_nash.core.errors import NashError
from pytest_nash.suite import html_tables, slices
from pytest_nash.suite.examples import validation_sample
from pytest_nash.suite.loader import load_suite
from pytest_nash.suite.shots import Preamble
from pytest_nash.suite.sources import find_source
from pytest_nash.suite.training_rows import training_inputs
from tests.project import ROOT, jsonl

SUITE = 'nash: 1\ndata: {files: rows.jsonl}\nprompt: "{text}"\nreference: target\nmetrics: [accuracy]\n'


def opened(path, mode="auto"):
    return (suite := load_suite(path)), find_source(suite, mode, True, None)


def record(number):
    return {
        "table_html": f"\n\n\nSizeScore\nbig{number}\n\nTable 1: p < 0.05\n",
        "all_context": ["Intro.", f"Run {number} rose (see Table 1 ).", "It held ."],
        "perturb_sentence_id": [1, 2],
        "output": {
            "perturbed_statement": f"[paragraph id = 1] Run {number} fell (see Table 1). [paragraph id = 2] It held.",
            "perturbed_explanation": "It rose.",
        },
    }


def write_records(folder, records):
    (folder / "table_claims").mkdir()
    (folder / "table_claims/records.json").write_text(json.dumps(records).replace("\\n", "\n"))


def test_four_records_give_eight_statements_that_only_their_meaning_tells_apart(tmp_path):
    write_records(tmp_path, list(map(record, range(4))))
    examples = validation_sample(*opened(ROOT / "suites/table_claims.yaml", tmp_path), "flan-t5", 128).examples
    assert {(example.input.partition("\n")[0], *example.targets) for example in examples} == {
        (f"Statement: Run {number} {verb} (see Table 1). It held.", label)
        for number in range(4)
        for verb, label in (("rose", "yes"), ("fell", "no"))
    }
    assert [example.follow_up and example.follow_up.targets for example in examples] == [None, ("It rose.",)] * 4
    assert "\nTable 1: p < 0.05\n" in examples[0].input


def test_a_records_examples_stay_in_one_split(tmp_path):
    write_records(tmp_path, list(map(record, range(30))))
    text = (ROOT / "suites/table_claims.yaml").read_text().replace("calibrate_on: dolly", "")
    (path := tmp_path / "table_claims.yaml").write_text(text)
    scored = [example.input for example in validation_sample(*opened(path, tmp_path), "bart", 99).examples]
    trained = training_inputs(*opened(path, tmp_path), "bart", 99).rows
    runs = [Counter(text.split()[2] for text in texts) for texts in (scored, trained)]
    assert [list(own.values()) for own in runs] == [[2] * 6, [2] * 24]
    assert not runs[0].keys() & runs[1].keys()


@pytest.mark.parametrize("positions", [[3], [-1], [], "x"])
def test_a_position_outside_the_list_names_the_row(tmp_path, positions):
    write_records(tmp_path, [record(0) | {"perturb_sentence_id": positions}])
    with pytest.raises(NashError, match=r"records.json:1, row 1: .* not within a list of 3"):
        validation_sample(*opened(ROOT / "suites/table_claims.yaml", tmp_path), "t5", 9)


def test_a_suite_with_no_public_source_says_what_to_give():
    with pytest.raises(NashError, match=r"no public source\)\. Give --nash-data=DIR"):
        opened(ROOT / "suites/table_claims.yaml")


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (
            "<table>\n<tr>\n<th>a</th>\n<th>b &amp; c</th></tr><tr><td></td><td>1<br>2</td></tr></table>",
            "a | b & c\n| 1 2",
        ),
        ("<TABLE><caption>On <b>x</b></caption><tr><td>1<td>2<tr><td>3<td>4", "On x\n1 | 2\n3 | 4"),
        ('<tr><td rowspan="2">m<td colspan=2>n<td rowspan=2>o<tr><td>1<td>2</tr>', "m | n | n | o\nm | 1 | 2 | o"),
        ("<td><math><mi>x</mi><annotation>\\chi</annotation></math></td>", "x"),
        ("\n\nif a<b and c>d\n\n\nthen  e\n", "if a<b and c>d\nthen e"),
    ],
)
def test_tables_become_rows(html, text):
    assert html_tables.readable(html) == text


@pytest.mark.parametrize("limit", [1, 7, 30, 500])
def test_slices_are_drawn_evenly_in_any_order(limit):
    rng = random.Random(limit)
    rows = [(f"{rng.random():.9f}", name) for name, count in {"a": 3, "b": 40, "c": 200}.items() for _ in range(count)]
    rounds = sorted((sum(other < row and other[1] == row[1] for other in rows), row[1], row) for row in rows)
    for _ in range(5):
        rng.shuffle(rows)
        assert slices.evenly(rows, limit, tuple) == sorted(row for *_, row in rounds[:limit])


def test_the_shipped_reasoning_suite_splits_each_subtask_and_keeps_the_canary_out(tmp_path):
    suite = load_suite(ROOT / "suites/bbh.yaml")
    names = suite.spec.data.slices
    rows = [
        {"input": f"{name} {i}", "target": f"({'ABCD'[i % 4]})", "subtask": name} for name in names for i in range(60)
    ]
    (tmp_path / "bbh/cot-prompts").mkdir(parents=True)
    (tmp_path / "bbh/validation.jsonl").write_text(jsonl(row | {"canary": "CANARY"} for row in rows))
    for name in names:
        (tmp_path / f"bbh/cot-prompts/{name}.txt").write_text(f"CANARY\n-----\n{name}.\n\nQ: 1\n\nA: 1\n\nQ: 2\n\nQ: 3")
    source = find_source(suite, tmp_path, True, None)
    taught = replace(suite, prompting=suite.spec.strategies[1])
    sample, trained = validation_sample(taught, source, "t5", 2000), training_inputs(suite, source, "t5", 999).rows
    assert list(Counter(example.slice for example in sample.examples).values()) == [50] * 27
    assert list(Counter(text.split()[1] for text in trained).values()) == [5] * 27
    assert not {text.partition("\n")[0] for text in trained} & {own.input.partition("\n")[0] for own in sample.examples}
    assert sample.preambles["snarks"] == Preamble(("Q: 1\n\nA: 1", "Q: 2", "Q: 3"), "snarks.")
    assert "CANARY" not in repr(sample)
    assert set(sample.chances.values()) == {0.25}


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ("(B)", "B"),
        ("B", "B"),
        ("(A) is out. So the answer is (C).", "C"),
        ("2 + 1 = 3. The final answer: -3.", "-3"),
        ("So the answer is ] ).", "] )"),
        ("Yes", "Yes"),
    ],
)
def test_answers_are_extracted(output, answer):
    assert load_suite(ROOT / "suites/bbh.yaml").answer(output) == answer


@pytest.mark.parametrize(
    ("room", "text", "dropped"), [(9, "h one two q", 0), (3, "h one q", 1), (2, "h q", 2), (1, "q", 2), (0, "q", 2)]
)
def test_shots_are_dropped_and_never_the_question(room, text, dropped):
    found = Preamble(("one", "two"), "h").before("q", lambda own: len(own.split()) <= room)
    assert found == (text.replace(" ", "\n\n"), dropped)


def test_each_slice_can_have_a_file_and_its_shots_come_from_its_own_training_rows(tmp_path):
    for name in "ab":
        rows = [{"text": f"{name}{i}", "target": "x"} for i in range(10)]
        (tmp_path / f"{name}.json").write_text(json.dumps({"note": "", "examples": rows}))
    text = SUITE.replace("rows.jsonl", '"{slice}.json", slices: [a, b], split: {validation: 3, per_slice: true}')
    (path := tmp_path / "own.yaml").write_text(text + "slice_by: part\nstrategies: {name: few, shots: 2}")
    sample = validation_sample(*opened(path), "t5", 99)
    assert sorted(example.slice for example in sample.examples) == [*"aaabbb"]
    for name, preamble in sample.preambles.items():
        assert [shot[0] + shot[2:] for shot in preamble.shots] == [f"{name} x"] * 2
        assert not {shot[:2] for shot in preamble.shots} & {example.input for example in sample.examples}
    path.write_text(path.read_text().replace("shots: 2", "shots: 8"))
    with pytest.raises(NashError, match=r"7 training row\(s\) in the slice 'a', too few for 8 shots"):
        validation_sample(*opened(path), "t5", 99)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("answer: '('", ":6: answer: give a regular expression"),
        ("clean: {text: {htlm: true}}", "Did you mean 'html'"),
        ("strategies: [{name: a, shot: 3}]", "Did you mean 'shots'"),
        ("strategies: [{name: a/b, shots: 3}]", "give a name of letters"),
        ("strategies: [{name: a, shots: 3}, {name: a, shots: 1}]", "have one name"),
        ("strategies: [{name: a, shots: {count: 1, start: Q}}]", "describe a `file`"),
        ('follow_up: {prompt: "{text}", reference: why, metrics: accuracy}', "others than the suite's"),
    ],
)
def test_mistakes_in_these_keys_are_explained(tmp_path, extra, message):
    (path := tmp_path / "own.yaml").write_text(SUITE + extra)
    with pytest.raises(NashError, match=message):
        load_suite(path)
