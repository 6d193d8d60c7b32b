"""A small file that expands to a great deal, and a pointer in place of a file, are refused with the true cause."""

import datetime
import gzip
from functools import partial

import datasets
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from benchmarks import hostile_files as hostile
from benchmarks.hostile_files import CSV, JSON, MB, TSV, of
from pytest_nash.core.errors import NashError
from pytest_nash.suite import layout
from pytest_nash.suite.files import arrow, arrow_sizes, child_process, json_cursor, limits, literals
from pytest_nash.suite.files.arrow_sizes import Size
from pytest_nash.suite.files.readers import read_rows

LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def rows_of(path):
    return [row for table in layout.tables(path) for _, row in read_rows(table.parts[0], ("text", "target"))]


@pytest.fixture
def low_limits(monkeypatch):
    lowered = {"BYTES": MB, "ROWS": 500, "VALUES": 20_000, "EMPTY_ROWS": 1000}
    for name, limit in lowered.items():
        monkeypatch.setattr(limits, name, limit)
    monkeypatch.setattr(child_process, "MEMORY", 200 * MB)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv.gz", CSV + b"\n" * 2 * MB, "a.csv.gz: the file expands to more than 1MB, .* Remove what is empty"),
        ("a.csv.gz", CSV + b"\n" * 2000, "a.csv.gz:1023: the file has more than 1,000 empty rows .* Remove them"),
        ("a.csv.gz", CSV + b", ,,\n" * 2000, "a.csv.gz:1023: .* empty rows"),
        ("a.tsv.gz", TSV + b"\t\n" * 2000, "a.tsv.gz:1023: .* empty rows"),
        ("a.jsonl.gz", JSON + b"{}\n" * 2000, "a.jsonl.gz:1012: .* empty rows"),
        ("a.jsonl.gz", JSON + b"[]\n" * 2000, "a.jsonl.gz:1012: .* empty rows"),
        ("a.json.gz", b"[" + b"null," * 2000, "row 1000: .* empty rows"),
        ("a.jsonl.gz", JSON * 600, "a.jsonl.gz:501: .* more than 500 rows"),
        ("a.csv.gz", CSV + b"text,target\n" * 600, "a.csv.gz:501: .* more than 500 rows"),
        ("a.csv.gz", CSV + b'a,"' + b"\n" * 30_000 + b'"', "a.csv.gz:3: .* more than 20,000 values"),
        ("a.csv.gz", CSV[:12] + b"a,[" + b"'b' " * 2000 + b"]", "a.csv.gz:2: .* more than 20,000 values"),
        ("a.jsonl.gz", JSON + b'{"text": [' + b"[]," * 2000 + b"1]}", "a.jsonl.gz:2: .* more than 20,000 values"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_compressed_text_is_refused_where_it_passes_a_limit(low_limits, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(gzip.compress(content))
    with pytest.raises(NashError, match=message):
        rows_of(tmp_path / name)


def test_values_that_are_no_rows_count_too(low_limits, tmp_path, monkeypatch):
    monkeypatch.setattr(json_cursor, "MAX_ROW", 100)
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(b'{"data": [' + b"null," * 2000 + b"null]}"))
    with pytest.raises(NashError, match="more than 500 rows"):
        rows_of(tmp_path / "a.json.gz")


def test_a_list_in_a_cell_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(literals, "MAX_TOKENS", 3)
    (tmp_path / "a.csv").write_text("text,target\na,['b' 'c' 'd']")
    with pytest.raises(NashError, match=r"a\.csv:2: .* limit of 3 entries"):
        rows_of(tmp_path / "a.csv")


def test_a_file_that_is_not_compressed_may_hold_as_much_as_it_has_room_for(low_limits, tmp_path):
    (tmp_path / "a.csv").write_bytes(CSV + b"a,b\n\n\n" * 3000)
    assert len(rows_of(tmp_path / "a.csv")) == 3001


def test_the_limit_on_empty_rows_allows_a_whole_sheet_of_them():
    assert limits.EMPTY_ROWS > 2**20


STRAY = r"reading it needs .* memory.* A stray cell .* save it as CSV"
BYTES = "the file expands to more than 1MB"
EXPANDING = [
    ("a.csv.bz2", partial(hostile.repeated, CSV, b"\n", 10), BYTES),
    ("a.csv.zst", partial(hostile.repeated, CSV, b"\n", 10), BYTES),
    ("a.csv.zip", partial(hostile.repeated, CSV, b"\n", 10), "the file expands to more than"),
    ("a.source.gz", partial(hostile.parallel_text, 10), "the file expands to more than"),
    ("a.xlsx", partial(hostile.xlsx, (1048575, 94)), f"#Sheet: {STRAY}"),
    ("a.xlsx", partial(hostile.xlsx, (1048575, 16383)), f"#Sheet: {STRAY}"),
    ("a.xls", partial(hostile.xls, (65535, 255)), STRAY),
    ("a.xlsx", partial(hostile.shared_string, 30_000, 100), BYTES),
    ("a.ods", partial(hostile.ods, [(900, [(2, "a")])]), r"#Sheet, row \d+: .* more than \d+ rows"),
    ("a.parquet", of(lambda: hostile.dictionary(15 * MB, 2000)), "expands so far that reading it needs .* memory"),
    ("a.parquet", of(lambda: hostile.dictionary(4000, 400)), BYTES),
    ("a.parquet", of(lambda: pyarrow.nulls(2000, pyarrow.string())), "row 1001: .* empty rows"),
    ("a.feather", of(lambda: hostile.repeats(MB, 2).combine_chunks()), BYTES),
    ("a.arrow", of(lambda: hostile.dictionary(9000, 400)), r"expands to more than [\d.]+MB"),
    ("a.arrow", of(lambda: hostile.run("a", 2000 * MB)), r"row \d+: .* more than [\d,]+ rows"),
    ("a.arrow", of(lambda: hostile.one_list(hostile.no_values(2000 * MB))), "row 1: a row is longer than the limit"),
]


@pytest.mark.parametrize(("name", "write", "message"), EXPANDING, ids=[case[0] for case in EXPANDING])
def test_a_file_that_expands_too_far_is_refused(low_limits, tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(NashError, match=message):
        list(read_rows(tmp_path / name, ("text", "target")))


@pytest.mark.parametrize(("name", "write"), [("a.xlsb", hostile.xlsb), ("a.xls", hostile.xls)])
def test_a_stray_cell_near_the_table_is_passed_over(tmp_path, name, write):
    write((5000, 9), tmp_path / name)
    assert rows_of(tmp_path / name) == [{"text": "a", "target": "b"}]


def test_a_workbooks_cells_keep_their_types_and_rows(tmp_path):
    cells = {
        "text": " é\u2028\n",
        "target": 1.5,
        "flag": True,
        "day": datetime.date(2024, 2, 1),
        "moment": datetime.datetime(2024, 2, 1, 3, 4, 5),
        "time": datetime.time(3, 4),
        "span": datetime.timedelta(days=2, seconds=7),
    }
    workbook = openpyxl.Workbook()
    for row in ([], [None, *cells], [], [None, *cells.values()]):
        workbook.active.append(row)
    workbook.save(tmp_path / "a.xlsx")
    assert list(read_rows(tmp_path / "a.xlsx")) == [(f"{tmp_path / 'a.xlsx'}#Sheet, row 4", cells)]


TEXT = "x" * 1000
TEXTS = pyarrow.array([TEXT] * 4)
INT8, INT32 = (partial(pyarrow.array, type=kind) for kind in ("int8", "int32"))


@pytest.mark.parametrize(
    "array",
    [
        TEXTS,
        hostile.dictionary(1000, 4),
        hostile.run(TEXT, 4),
        hostile.views(1000, 4),
        pyarrow.ListArray.from_arrays(range(5), hostile.dictionary(1000, 4)),
        pyarrow.FixedSizeListArray.from_arrays(hostile.dictionary(500, 8), 2),
        pyarrow.ListViewArray.from_arrays([0] * 4, [1] * 4, [TEXT]),
        pyarrow.MapArray.from_arrays(range(5), INT8(range(4)), hostile.dictionary(1000, 4)),
        pyarrow.StructArray.from_arrays([hostile.dictionary(1000, 4)], ["a"]),
        pyarrow.UnionArray.from_dense(INT8([0, 1, 1, 1]), INT32([0] * 4), [INT8([1]), TEXTS]),
        pyarrow.UnionArray.from_sparse(INT8([0] * 4), [TEXTS]),
    ],
    ids=lambda array: str(array.type).partition("<")[0],
)
def test_a_text_counts_for_each_row_that_refers_to_it(array):
    batch = pyarrow.record_batch([array], ["text"]).slice(1, 2)
    assert 2000 <= arrow_sizes.expanded(batch, Size(MB, MB)).bytes < 2100


def test_large_rows_come_whole_and_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(arrow, "AT_ONCE", Size(9, 99))
    rows = [{"text": "x" * 20 * number, "target": [number] * number} for number in range(1, 12)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert rows_of(tmp_path / "a.parquet") == rows


@pytest.mark.parametrize("error", [MemoryError(), pyarrow.ArrowMemoryError("malloc"), OSError("std::bad_alloc")])
def test_a_lack_of_memory_is_not_blamed_on_the_file(tmp_path, monkeypatch, error):
    def fail(*arguments):
        raise error

    hostile.columnar(lambda: TEXTS, tmp_path / "a.parquet")
    monkeypatch.setattr(arrow, "batches", fail)
    with pytest.raises(NashError, match=r"a\.parquet: the memory ran out"):
        rows_of(tmp_path / "a.parquet")


def test_a_reader_that_takes_too_long_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(child_process, "SECONDS", 0)
    hostile.ods([(10**6, [(2, "a")])], tmp_path / "a.ods")
    with pytest.raises(NashError, match="reading it needs more than 0 seconds"):
        rows_of(tmp_path / "a.ods")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "csv.gz", "zip", "parquet", "arrow", "xlsx", "bin", "target"])
@pytest.mark.parametrize(
    ("pointer", "command"), [(LFS, "git lfs pull"), ("/annex/objects/MD5E-s9--4d7a\n", "git annex get")]
)
def test_a_pointer_names_the_command_that_fetches_the_file(tmp_path, suffix, pointer, command):
    (tmp_path / "a.source").write_text("a\nb\nc\n")
    (tmp_path / f"a.{suffix}").write_text(pointer)
    with pytest.raises(NashError, match=rf"a\.{suffix} is a .* pointer.* `{command}`"):
        rows_of(tmp_path / ("a.source" if suffix == "target" else f"a.{suffix}"))


def test_a_pointer_is_found_in_a_saved_data_set_and_as_a_link(tmp_path):
    datasets.Dataset.from_list([{"text": "a"}]).save_to_disk(tmp_path / "saved")
    next((tmp_path / "saved").glob("*.arrow")).write_text(LFS)
    with pytest.raises(NashError, match=r"\.arrow is a Git LFS pointer"):
        rows_of(tmp_path / "saved")
    (tmp_path / "a.csv").symlink_to("../.git/annex/objects/4d/7a/MD5E-s9--4d7a")
    with pytest.raises(NashError, match="git annex get"):
        rows_of(tmp_path / "a.csv")
