"""Files as people save them. Each must give what a clean one does, or an error that names the place."""

import csv
import gzip
import io
import json
import random
import tracemalloc
from functools import partial

import datasets
import pyarrow
import pyarrow.parquet
import pytest

from pytest_nash.core.errors import NashError
from pytest_nash.suite import cells
from pytest_nash.suite.examples import validation_sample
from pytest_nash.suite.files import json_cursor, readers, rows
from pytest_nash.suite.loader import load_suite
from pytest_nash.suite.sources import declared_source, find_source
from pytest_nash.suite.training_rows import training_inputs
from tests.project import SUITE, jsonl

TARGETS = ["NA", "007", "null", "None", "1.50", "café “crème”"]
ROWS = [{"id": i, "text": f'a, b; "c"\nschön {i}', "target": target} for i, target in enumerate(TARGETS)]


def table(rows=ROWS, header=None, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header or rows[0], *map(dict.values, rows)])
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def sample(name, content=None, suite=SUITE):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        files = f"{{validation: {name}}}"
        (tmp_path / "toy.yaml").write_text(suite.replace("{train: train.jsonl, validation: validation.jsonl}", files))
        loaded = load_suite(tmp_path / "toy.yaml")
        return validation_sample(loaded, declared_source(loaded, None), "t5", 99)

    return sample


FORMS = {
    "plain.csv": table(),
    "upper.CSV": table(),
    "bom.csv": table().encode("utf-8-sig"),
    "utf16.csv": table().encode("utf-16"),
    "utf16-unmarked.csv": table().encode("utf-16-le"),
    "excel-unicode.tsv": table(delimiter="\t").replace("\n", "\r\n").encode("utf-16"),
    "utf32.csv": table().encode("utf-32"),
    "crlf.csv": table().replace("\n", "\r\n"),
    "semicolons.csv": table(delimiter=";"),
    "semicolons-named.csv": "sep=;\n" + table(delimiter=";"),
    "pipes.csv": table(delimiter="|"),
    "tabs.tsv": table(delimiter="\t"),
    "tabs.csv": table(delimiter="\t"),
    "all-quoted.csv": table(quoting=csv.QUOTE_ALL),
    "empty-rows.csv": "\n" + table(lineterminator="\n\n,,\n"),
    "no-last-line-end.csv": table().rstrip(),
    "title.csv": "Evaluation rows\nExported 3 May, by the team\n\n" + table(),
    "title-padded.csv": "Evaluation rows;;\n;;\n" + table(delimiter=";"),
    "header-case.csv": table(header=["ID", "Text", "TARGET"]),
    "header-spaces.csv": table(header=["id ", " text", " Target "]),
    "pandas-index.csv": table([{"": 9 - row["id"], **row} for row in ROWS]),
    "trailing-comma.csv": table(lineterminator=",\n"),
    "joined.csv": table(ROWS[:2]) + table(ROWS[2:]),
    "column-order.csv": table([dict(reversed(row.items())) for row in ROWS]),
    "list.json": json.dumps(ROWS, indent=1),
    "list.jsonl": json.dumps(ROWS),
    "lines.json": jsonl(ROWS),
    "bom-crlf-blank.jsonl": jsonl(ROWS).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "utf16.json": json.dumps(ROWS, ensure_ascii=False).encode("utf-16"),
    "raw-line-breaks.json": json.dumps(ROWS).replace("\\n", "\n"),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "by-id.json": json.dumps({f"row{row['id']}": row for row in ROWS}),
    "by-column.json": json.dumps({name: [row[name] for row in ROWS] for name in ROWS[0]}),
    "pandas.json": json.dumps({name: {str(row["id"]): row[name] for row in ROWS} for name in ROWS[0]}),
    "key-case.jsonl": jsonl({key.title(): value for key, value in row.items()} for row in ROWS),
    "empty-rows.jsonl": jsonl([{}, *ROWS, {"id": None, "text": "", "target": None}]),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_text_file_gives_the_examples_of_a_clean_one(read, name):
    sample = read(name, FORMS[name])
    assert sample.examples == read("clean.jsonl", jsonl(ROWS)).examples
    assert {(e.input, *e.targets) for e in sample.examples} == {(row["text"], row["target"]) for row in ROWS}
    assert sample.notices == []


def test_parquet_and_a_saved_data_set_do_too(read, tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "rows.parquet")
    datasets.Dataset.from_list(ROWS).save_to_disk(tmp_path / "saved", num_shards=2)
    assert read("rows.parquet") == read("saved") == read("clean.jsonl", jsonl(ROWS))


@pytest.mark.parametrize("split", ["validation", "test"])
def test_a_saved_data_set_keeps_its_splits(tmp_path, split):
    splits = {"train": ROWS[:4], split: ROWS[4:]}
    saved = datasets.DatasetDict({name: datasets.Dataset.from_list(own) for name, own in splits.items()})
    saved.save_to_disk(tmp_path / "saved")
    (tmp_path / "toy.yaml").write_text(SUITE.replace("{train: train.jsonl, validation: validation.jsonl}", "saved"))
    source = find_source(suite := load_suite(tmp_path / "toy.yaml"), "auto", True, None)
    assert {example.id for example in validation_sample(suite, source, "t5", 9).examples} == {"4", "5"}
    assert len(training_inputs(suite, source, "t5", 9).rows) == 4


def test_nested_fields_are_named_by_their_path(read):
    row = {"doc": {"text": "a"}, "answers": [{"text": "b"}, {"text": "c"}]}
    suite = SUITE.replace("{text}", "{doc.text}").replace("target", "answers.text")
    assert [(e.input, e.targets) for e in read("a.jsonl", jsonl([row]), suite).examples] == [("a", ("b", "c"))]


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("a.csv", 'text, target\n"a, b", "c"\n', "a, b"),
        ("a.tsv", 'text\ttarget\n"Yes," she said\tc\n', '"Yes," she said'),
        ("a.csv", 'text,target\na 12" record,c\n', 'a 12" record'),
        ("a.csv", f"text,target\n{'long ' * 50_000}row,c\n", f"{'long ' * 50_000}row"),
        ("a.jsonl", '{"text": "half \\ud83d", "target": "c", "score": NaN}', "half \ufffd"),
        ("a.jsonl", '{"text": "a\u2028b", "target": "c"}\n', "a\u2028b"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_odd_text_stays_text(read, name, content, text):
    assert [(e.input, e.targets) for e in read(name, content).examples] == [(text, ("c",))]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a", "target": "b"}\n{"text": ', "a.jsonl:2: not valid JSON"),
        ("a.json", '[{"text": "a", "target": "b"},\n', "a.json:1: what opens here never closes"),
        ("a.json", json.dumps({"train": ROWS, "test": ROWS}), "rows under both 'train' and 'test'"),
        ("a.json", "[" * 100_000, "a.json:1: a value is too deep"),
        ("a.jsonl", "[1]", "a.jsonl:1, row 1: a row must be an object"),
        ("a.jsonl", '{"text": {"a": 1}, "target": "b"}', "column 'text' is nested. Name the text inside it"),
        ("a.jsonl", "", "no validation row"),
        ("a.csv", "text,target\na,b\na,b,c", "a.csv:3: 3 cells under a header of 2"),
        ("a.csv", 'text,target\n"a\nb",c\nd', "a.csv:4: 1 cells under a header of 2"),
        ("a.csv", 'text,target\n"a,b\nc,d\n', "a.csv:2: unexpected end of data"),
        ("a.csv", "text,text\na,b", "a.csv:1: two columns are named 'text'"),
        ("a.csv", "Text,TEXT,target\na,b,c", "both 'Text' and 'TEXT' could be the column 'text'"),
        ("a.csv", "txt,target\na,b", "a.csv:2: no column 'text', which the suite names. Did you mean 'txt'"),
        ("a.csv", "text,target\né,ü\nö,".encode() + b"\xf6", "a.csv:3: this line is not UTF-8"),
        ("a.parquet", "text", "not valid Parquet"),
        ("a.xlsx", "", "no workbook that can be read"),
        ("a.tar", "", "unknown kind of file"),
        ("a.csv.gz", gzip.compress(table().encode(), mtime=0)[:-20], "cannot be decompressed"),
        ("a.csv", "text,target\na,\"['x' 'y' ... 'z']\"", "saved with '...' in place of its middle"),
        ("a.json", '{"columns": ["text", "target"], "data": [["a"]]}', "as long as its 'columns'"),
        ("absent.csv", None, "Cannot read"),
    ],
    ids=lambda text: ascii(text)[:30],
)
def test_a_bad_file_is_an_error_that_names_the_place(read, name, content, message):
    with pytest.raises(NashError, match=message):
        read(name, content)


def test_a_header_of_blank_names_is_an_error(read):
    with pytest.raises(NashError, match="the header names no column"):
        read("a.csv", "a,b\n", SUITE.replace("data:\n", "data:\n  header: ['']\n"))


@pytest.mark.parametrize("start", ["a.csv text,target\n", 'a.csv text,target\n"\n', 'a.jsonl {"text": "'])
def test_a_row_past_the_limit_is_refused(read, start):
    name, text = start.split(" ", 1)
    with pytest.raises(NashError, match=r"longer than the limit of 16,000,000 characters"):
        read(name, text + "x" * (rows.MAX_ROW + 2**20))


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(rows, "MAX_FILE", 1000)
    for name, content in (("a.csv", table() * 9), ("a.csv.gz", gzip.compress(table().encode() * 9))):
        with pytest.raises(NashError, match="the limit is 1kB, once decompressed"):
            read(name, content)


def test_any_text_comes_back_wherever_a_block_ends(tmp_path, monkeypatch):
    rng = random.Random(0)
    pieces = [*'ab ,;|\t"\\{}[]:é😀', "\n", "12", "-1e5", "null"]
    for _ in range(60):
        monkeypatch.setattr(json_cursor, "BLOCK", rng.randint(1, 40))
        wanted = [{key: "x" + "".join(rng.choices(pieces, k=9)) for key in ("text", "target")} for _ in range(4)]
        forms = {"csv": table(wanted, delimiter=rng.choice(",;\t")), "json": json.dumps(wanted), "jsonl": jsonl(wanted)}
        for suffix, content in forms.items():
            (path := tmp_path / f"a.{suffix}").write_bytes(content.encode(rng.choice(["utf-8", "utf-16"])))
            assert [row for _, row in readers.read_rows(path, ("text", "target"))] == wanted


@pytest.mark.parametrize(
    ("name", "form"), [("a.csv", table), ("a.json", jsonl), ("a.json", json.dumps), ("a.csv.gz", table)]
)
def test_a_file_is_never_held_whole(read, tmp_path, name, form):
    content = form([{"text": f"{i} " * 1000, "target": "b"} for i in range(3000)]).encode()
    (tmp_path / name).write_bytes(gzip.compress(content, 1) if name.endswith(".gz") else content)
    tracemalloc.start()
    try:
        read(name)
        assert tracemalloc.get_traced_memory()[1] < len(content) / 4
    finally:
        tracemalloc.stop()


def with_data(keys):
    return SUITE.replace("data:\n", f"data:\n  {keys}\n")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Вчера вечером шёл сильный дождь, и мы остались дома"),
        ("shift_jis", "昨日の夜は雨が強かったので、家で本を読みました"),
        ("shift_jis", "Please write the name of this city as it is written there, for the customer: 東京"),
        ("cp1250", "Wczoraj padało, więc zostaliśmy w domu"),
        ("cp1250", "Az idő szép, és a fű zöld"),
        ("cp1253", "Χθες έβρεχε πολύ"),
        ("cp1252", "Schöne Grüße aus dem “Café”"),
        ("mac_roman", "“Déjà vu”, dit-elle au café, très étonnée"),
    ],
)
def test_another_encoding_is_refused_until_it_is_named(read, encoding, text):
    content = table([{"text": f"{text} {row}", "target": "a"} for row in range(9)]).encode(encoding)
    with pytest.raises(NashError, match=r"a\.csv:2: this line is not UTF-8. Save .* `data.encoding`") as refusal:
        read("a.csv", content)
    assert str(refusal.value).endswith("--encoding) to the encoding that it is in.")
    stated = read("a.csv", content, with_data(f"encoding: {encoding}"))
    assert ({example.input[:-2] for example in stated.examples}, stated.notices) == ({text}, [])


@pytest.mark.parametrize(("name", "form"), [("a.csv", table), ("a.json", partial(json.dumps, ensure_ascii=False))])
def test_a_named_code_page_gives_the_examples_of_a_clean_file(read, name, form):
    named = read(name, form(ROWS).encode("cp1252"), with_data("encoding: cp1252"))
    assert named == read(name, form(ROWS))


def test_the_first_letter_outside_ascii_may_come_late(read):
    content = "text,target\n" + f"{'a' * 999},b\n" * 300 + "żółć,late\n"
    assert "żółć" in {example.input for example in read("a.csv", content.replace(",b\n", ",\n")).examples}
    with pytest.raises(NashError, match=r"a\.csv:302: this line is not UTF-8"):
        read("a.csv", content.encode("cp1250"))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_parallel_text_in_unmarked_utf16_is_not_taken_for_utf8(read, tmp_path, encoding):
    (tmp_path / "a.target").write_bytes("дождь\nснег\n".encode(encoding))
    with pytest.raises(NashError, match=r"a\.target:\d: .* zero byte.* `data.encoding`"):
        read("a.source", "rain\nsnow\n")


@pytest.mark.parametrize(
    ("cell", "keys", "references"),
    [
        ("['a b', \"it's\"]", "", ("a b", "it's")),
        ("['a b' 'c'\n 'd']", "", ("a b", "c", "d")),
        ("[np.str_('a'), None]", "", ("a",)),
        ("['a', 'b']", "literals: {target: false}", ("['a', 'b']",)),
        ('["a", "b"]', "", ('["a", "b"]',)),
        ('["a", "b"]', "literals: {target: true}", ("a", "b")),
        ("[1, 2]", "", ("[1, 2]",)),
        ("{'a': 'b'}", "", ("{'a': 'b'}",)),
        ("['a'] + ['b']", "", ("['a'] + ['b']",)),
        ("[open('made', 'w')]", "", ("[open('made', 'w')]",)),
        ("2.0", "", ("2",)),
        ("2.0", "literals: {target: false}", ("2.0",)),
    ],
)
def test_a_cell_is_parsed_only_if_python_wrote_a_value_there(read, cell, keys, references):
    assert read("a.csv", table([{"text": "q", "target": cell}]), with_data(keys)).examples[0].targets == references


def test_a_column_that_the_suite_does_not_name_keeps_the_key_of_earlier_releases(read):
    row = {"text": "a", "target": "b", "tags": "['x']", "weight": "1.0"}
    assert read("a.csv", table([row])).examples[0].key == cells.key(row)


def test_without_references_a_row_with_no_input_is_left_out(read):
    sample = read("a.csv", "id,text\n1,a\nTotal,\n", SUITE.replace("reference: target\n", ""))
    assert (len(sample.examples), sample.notices[0].startswith("left out 1 row(s) with no input")) == (1, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    [
        '<meta charset="windows-1252"> é',
        "é" + "\x01\x02\x03" * 40,
        "x" + "😀天" * 30_000,
        "天" * 70_000,
        "\x1b$B é +AGE-",
    ],
    ids=["a page", "control characters", "emoji", "Chinese", "escapes"],
)
def test_unicode_is_never_taken_for_anything_else(read, text, encoding):
    assert read("a.csv", table([{"text": text, "target": "b"}]).encode(encoding)).examples[0].input == text
