"""Random tables give the same examples in every form, and folders give their splits."""

import random

import pandas
import pytest

from pytest_nash.core.errors import NashError
from pytest_nash.suite.examples import validation_sample
from pytest_nash.suite.loader import load_suite
from pytest_nash.suite.sources import find_source
from pytest_nash.suite.training_rows import training_inputs
from tests.project import SUITE, jsonl
from tests.suite.forms import FORMS, parallel_text

PIECES = [*"ab,;|'\"\\[]{}é天😀", " c", "NA", "007", "\t", "\n"]


def text(rng, pieces=PIECES):
    return f"x{''.join(rng.choices(pieces, k=rng.randint(0, 8)))}y"


# For each kind of reference: the path to it, a random value, and the references that this stands for.
KINDS = {
    "text": ("target", text, lambda value: [value]),
    "whole numbers": ("target", lambda rng: rng.randrange(9), lambda value: [str(value)]),
    "fractions": ("target", lambda rng: rng.randrange(50) / 10, lambda value: [f"{value:g}"]),
    "lists": ("target", lambda rng: [text(rng) for _ in range(rng.randint(1, 12))], list),
    "mappings": (
        "target.text",
        lambda rng: {"text": [text(rng), text(rng)], "at": [1, 2]},
        lambda value: value["text"],
    ),
}


def source_of(folder, files, reference="target", mode="auto"):
    keys = SUITE.replace("{train: train.jsonl, validation: validation.jsonl}", files).replace("{text}", ">{text}")
    (folder / "toy.yaml").write_text(keys.replace("reference: target", f"reference: {reference}"))
    return (suite := load_suite(folder / "toy.yaml")), find_source(suite, mode, True, None)


def sample_of(*arguments, **options):
    return validation_sample(*source_of(*arguments, **options), "t5", 99)


@pytest.mark.parametrize("form", FORMS)
def test_a_random_table_gives_the_same_examples_in_every_form(tmp_path, form):
    for seed, (reference, value, meaning) in enumerate([*KINDS.values()] * 2):
        (folder := tmp_path / str(seed)).mkdir()
        rng = random.Random(seed)
        rows = [{"text": " " * rng.choice([0, 0, 1, 4]) + text(rng), "target": value(rng)} for _ in range(7)]
        rows[rng.randrange(7)]["target"] = None
        sample = sample_of(folder, f"{{validation: {FORMS[form](folder, rows)}}}", reference)
        expected = sorted((f">{row['text']}", *meaning(row["target"])) for row in rows if row["target"] is not None)
        assert sorted((example.input, *example.targets) for example in sample.examples) == expected
        assert any(notice.startswith("left out 1 row(s)") for notice in sample.notices)
        if reference == "target":
            (folder / "clean.jsonl").write_text(jsonl(rows))
            assert sample.examples == sample_of(folder, "{validation: clean.jsonl}").examples


def test_parallel_text_gives_them_too(tmp_path):
    rng, pieces = random.Random(0), [*PIECES[:-1], "\u2028"]
    rows = [{"text": text(rng, pieces), "target": text(rng, pieces)} for _ in range(9)]
    (tmp_path / "clean.jsonl").write_text(jsonl(rows))
    assert sample_of(tmp_path, f"{{validation: {parallel_text(tmp_path, rows)}}}") == sample_of(
        tmp_path, "{validation: clean.jsonl}"
    )
    (tmp_path / "val.target").write_text("one\n")
    with pytest.raises(NashError, match=r"val\.target ends at line 1"):
        sample_of(tmp_path, "{validation: val.source}")


@pytest.mark.parametrize("form", [*FORMS, "parallel"])
def test_init_takes_every_form(empty_project, form):
    rows = [{"text": f"question {row}", "target": [f"answer {row}", "other"]} for row in range(9)]
    name = FORMS.get(form, parallel_text)(empty_project.path, rows)
    assert "reference  target" in empty_project.nash("init", name).output


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(jsonl({"text": f"{name} {row}", "target": "a"} for row in range(5)))


@pytest.mark.parametrize("named", [True, False], ids=["files", "--nash-data"])
@pytest.mark.parametrize(
    ("names", "scored", "unread"),
    [
        (["train.jsonl", "eval.jsonl"], ["eval.jsonl"], None),
        (["train.jsonl", "dev.jsonl", "test.jsonl"], ["dev.jsonl"], "test.jsonl"),
        (["train.jsonl", "validation.jsonl", "validation_old.jsonl"], ["validation.jsonl"], "validation_old.jsonl"),
        (["qa_train.jsonl", "qa_val.jsonl", "README.txt"], ["qa_val.jsonl"], None),
        (["train/part-0.json", "val/part-0.json", "val/part-1.json"], ["val/part-0.json", "val/part-1.json"], None),
        (
            ["split=train/a=1/part-0.json", "split=test/a=1/part-0.json", "split=test/a=2/part-0.json"],
            ["split=test/a=1/part-0.json", "split=test/a=2/part-0.json"],
            None,
        ),
        (["train.jsonl", "test.jsonl", "old/validation.jsonl"], ["test.jsonl"], "old/validation.jsonl"),
        (["train.jsonl", "validation.jsonl", "validation.txt"], ["validation.jsonl"], "validation.txt"),
        (["train.jsonl", "validation.xml"], ["train.jsonl"], "validation.xml"),
        (["train.jsonl", "extra.jsonl"], ["train.jsonl"], "extra.jsonl"),
    ],
)
def test_a_folder_gives_its_splits_and_names_what_is_not_read(tmp_path, names, scored, unread, named):
    write(tmp_path / "toy", *names)
    suite, source = source_of(tmp_path, "toy", mode="auto" if named else tmp_path)
    sample = validation_sample(suite, source, "t5", 99)
    assert sorted({example.input[1:].split()[0] for example in sample.examples}) == scored
    assert all("train" in row for row in training_inputs(suite, source, "t5", 99).rows)
    assert [notice.rpartition("and not ")[2] for notice in sample.notices if "and not" in notice] == [unread] * bool(
        unread
    )


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["val-00000-of-00003.jsonl", "val-00002-of-00003.jsonl"], r"2 shard\(s\) of val\*.jsonl, whose names say 3"),
        (["en/val.jsonl", "de/val.jsonl"], "has both de/val.jsonl and en/val.jsonl"),
        (["val_2023.jsonl", "val_2024.jsonl"], "has both"),
        (["notes.txt"], "has no train or validation split"),
    ],
)
def test_a_folder_that_is_not_whole_or_not_clear_is_an_error(tmp_path, names, message):
    write(tmp_path / "set", *names)
    with pytest.raises(NashError, match=message):
        sample_of(tmp_path, "set")


def test_a_pattern_names_shards_and_a_folders_name_gives_a_column(tmp_path):
    write(tmp_path / "set", "lang=en/part-0.json", "lang=de/part-0.json")
    assert sample_of(tmp_path, '{validation: "set/*/part-*.json"}').available == 10
    assert {example.targets for example in sample_of(tmp_path, "{validation: set}", "lang").examples} == {
        ("en",),
        ("de",),
    }


def test_a_workbooks_column_that_is_named_by_a_number_keeps_its_digits(tmp_path):
    columns = {"text": ["a"], "target": ["b"], 20240101: ["c"], 20240102: ["d"]}
    pandas.DataFrame(columns).to_excel(tmp_path / "book.xlsx", index=False)
    [example] = sample_of(tmp_path, "{validation: book.xlsx}").examples
    assert (example.row["20240101"], example.row["20240102"]) == ("c", "d")


def test_a_workbooks_sheets_are_told_by_their_names_and_columns(tmp_path):
    def book(**sheets):
        with pandas.ExcelWriter(tmp_path / "book.xlsx") as writer:
            for name, columns in sheets.items():
                pandas.DataFrame({column: [name] * 3 for column in columns}).to_excel(
                    writer, sheet_name=name, index=False
                )

    book(Notes=["about"], Rows=["Text", "Target"])
    assert sample_of(tmp_path, "{validation: book.xlsx}").notices == [
        "read the sheet 'Rows' of book.xlsx, and not: Notes"
    ]
    book(Train=["text", "target"], Test=["text", "target"])
    assert {example.input for example in sample_of(tmp_path, "book.xlsx").examples} == {">Test"}
    book(May=["text", "target"], June=["text", "target"])
    assert {example.input for example in sample_of(tmp_path, '{validation: "book.xlsx#June"}').examples} == {">June"}
    with pytest.raises(NashError, match="has such rows in 'May' and 'June'"):
        sample_of(tmp_path, "book.xlsx")
