import datasets
import pytest

from pytest_nash.suite.guessing.guess import guess
from pytest_nash.suite.loader import load_suite
from tests.project import ROOT, jsonl

LONG = "many words that stand for a document"


@pytest.mark.parametrize(
    ("row", "prompt", "reference", "metric"),
    [
        (lambda i: {"id": i, "Summary": f"s {i}", "Chat Log": LONG}, "summarize: {Chat Log}", "Summary", "rougeL"),
        (lambda i: {"de": f"{LONG} {i}", "en": f"e {i}", "row_id": i}, "{de}", "en", "rougeL"),
        (lambda i: {"label": i % 2, "sentence": LONG}, "{sentence}", "label", "accuracy"),
        (
            lambda i: {"context": LONG, "question": "q", "answers": {"start": [3], "text": [f"a {i}"]}},
            "question: {question} context: {context}",
            "answers.text",
            "rougeL",
        ),
        (lambda i: {"translation": {"de": LONG, "en": f"e {i}"}}, "{translation.de}", "translation.en", "rougeL"),
    ],
)
def test_columns_are_guessed_from_their_names_and_content(tmp_path, row, prompt, reference, metric):
    (tmp_path / "a.jsonl").write_text(jsonl(map(row, range(30))))
    found = guess(tmp_path / "a.jsonl")
    assert (found.prompt, found.reference, found.metric) == (prompt, reference, metric)


def test_init_says_what_it_guessed_and_overwrites_nothing(empty_project):
    empty_project.write(
        "my data.csv", "Export\n\nId;Text;Notes;Gold\n" + "".join(f"{i};{LONG};n;g {i}\n" for i in range(9))
    )
    said = empty_project.nash("init", "my data.csv").output
    assert "reference  Gold   (a guess" in said and "unused     Id, Notes" in said and "2 rows for validation" in said
    written = (file := empty_project.path / "suites/my-data.yaml").read_text()
    again = empty_project.nash("init", "my data.csv", "--reference=Notes")
    assert (again.exit_code, "nothing is overwritten" in again.output, file.read_text()) == (2, True, written)
    empty_project.nash("init", "my data.csv", "--reference=notes", "--input=Gold", "--name=other")
    assert load_suite(file.with_stem("other")).columns == ("Gold", "notes")


def test_init_takes_the_class_names_of_a_saved_data_set(empty_project):
    rows = datasets.Dataset.from_list([{"text": f"t {i}", "label": i % 2} for i in range(12)])
    rows.cast_column("label", datasets.ClassLabel(names=["no", "yes"])).save_to_disk(empty_project.path / "saved")
    assert empty_project.nash("init", "saved").exit_code == 0
    assert load_suite(empty_project.path / "suites/saved.yaml").spec.labels.of("t5") == {"0": "no", "1": "yes"}


@pytest.mark.parametrize(
    ("content", "message"),
    [("words\na\n", "columns for an input and a reference"), ("text,target\n" + "a,b\n" * 2500 + "c", "a.csv:2502")],
    ids=["one column", "a late bad row"],
)
def test_a_file_that_gives_no_suite_leaves_none(empty_project, content, message):
    empty_project.write("a.csv", content)
    result = empty_project.nash("init", "a.csv")
    assert (result.exit_code, message in result.output) == (2, True)
    assert not list(empty_project.path.glob("suites/*"))


def test_init_writes_the_shipped_suites_and_keeps_edits(empty_project):
    empty_project.write("suites/rte.yaml", "mine")
    assert "kept   suites/rte.yaml" in empty_project.nash("init").output
    files = [{file.relative_to(root) for file in root.glob("suites/**/*")} for root in (ROOT, empty_project.path)]
    assert (files[0], (empty_project.path / "suites/rte.yaml").read_text()) == (files[1], "mine")


@pytest.mark.parametrize("turns", [12, 80])
def test_init_reads_cells_of_many_lines_that_hold_another_delimiter(empty_project, turns):
    dialogue = "A: hi ;-)\n" * turns
    empty_project.write("a.csv", "id,dialogue,summary\n" + "".join(f'{n},"{dialogue}",hi\n' for n in range(9)))
    assert "input      dialogue" in empty_project.nash("init", "a.csv").output


@pytest.mark.parametrize(
    "sentence", ["周一早上下雨，所以我们留在家里。", "วันจันทร์ฝนตกเราจึงอยู่บ้าน", "मेरा भाई सवेरे किताब लाया "]
)
def test_an_output_gets_room_for_its_reference_in_any_script(tmp_path, sentence):
    (tmp_path / "a.jsonl").write_text(jsonl({"text": f"{LONG} {row}", "summary": 4 * sentence} for row in range(30)))
    found = guess(tmp_path / "a.jsonl")
    assert (found.max_new_tokens > 4 * len(sentence), found.metric) == (True, "rougeL")
