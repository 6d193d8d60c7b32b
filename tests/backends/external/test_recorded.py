"""Outputs that were saved earlier, as a model."""

import shlex

import pandas as pd
import pytest

from tests.project import jsonl

ROWS = [{"id": n, "text": f"question {n}", "target": f"answer {n}"} for n in range(600)]


@pytest.fixture
def gate(scripted):
    scripted.write("suites/validation.jsonl", jsonl(ROWS))
    scripted.suite(metrics="[accuracy]")

    def run(rows, *options, file="saved.jsonl"):
        if file.endswith(".jsonl"):
            scripted.write(file, jsonl(rows))
        else:
            getattr(pd.DataFrame(rows), {"xlsx": "to_excel"}.get(file[6:], f"to_{file[6:]}"))(scripted.path / file)
        scripted.options = ["-p", "tests.scripted", f"--nash-model=recorded:{file}#out", "--nash-method=none"]
        return scripted.run(*options)

    return run


def saved(*columns, rows=ROWS):
    return [{name: row[name] for name in columns} | {"out": row["target"]} for row in reversed(rows)]


def score(run):
    [result] = run.results  # there is no speed test
    return result["data"]["examples"], result["metrics"]["accuracy"]["pruned"]


@pytest.mark.parametrize(
    ("columns", "file"), [(["id"], "saved.csv"), (["text"], "saved.parquet"), (["id", "text"], "saved.xlsx")]
)
def test_every_row_is_matched_and_scored(gate, columns, file):
    assert score(gate(saved(*columns), file=file)) == (600, 1)


def test_accents_match_however_they_are_composed(gate, scripted):
    scripted.write("suites/validation.jsonl", jsonl([row | {"text": f"caf\u00e9 {row['id']}"} for row in ROWS]))
    assert score(gate([{"text": f"cafe\u0301 {row['id']}", "out": row["target"]} for row in ROWS])) == (600, 1)


def test_it_has_baselines_like_any_model(gate):
    assert gate(saved("id"), "--nash-update").verdicts == ["new"]
    assert gate(saved("id"), "--nash-strict").verdicts == ["pass"]
    assert gate([row | {"out": "no"} if row["id"] < 30 else row for row in saved("id")]).verdicts == ["fail"]


def test_missing_extra_and_repeated_rows_are_named_and_a_missing_one_is_wrong(gate):
    run = gate([*saved("id", rows=ROWS[6:]), {"id": 999, "out": "x"}, {"id": 9, "out": "x"}])
    assert score(run) == (600, 0.99)
    for notice in ("no output for 6 row(s), which count as empty: 0; 1; 2; ...", "saved.jsonl:595", "repeats 1 row(s)"):
        assert notice in run.text


def test_rows_that_the_reference_lacks_do_not_flatter_the_candidate(gate, scripted):
    scripted.models["candidate"] = lambda text: text.replace("question", "answer")
    [result] = gate(saved("id", rows=ROWS[20:]), "--nash-candidate=script:candidate").results
    assert result["metrics"]["accuracy"]["retention"] == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (saved("id", rows=ROWS[100:]), "100 of the suite's rows have no output"),
        ([row | {"id": row["id"] + 1} for row in saved("id", "text")], "Rows are matched by id and text"),
        ([], "saved.jsonl has no rows"),
        (saved("id") * 2, "600 rows of"),
        (saved(), "has nothing to match its rows by. Give it the suite's id or text"),
        ([{"id": 1, "output": "a"}] * 2, "has no column 'out'"),
    ],
)
def test_a_table_that_does_not_fit_is_an_error(gate, rows, message):
    [result] = gate(rows).results
    assert (result["verdict"], message in result["message"]) == ("error", True)


def test_one_question_may_have_two_rows_but_one_id_may_not(gate, scripted):
    rows = [{"id": 1, "text": "again", "target": target} for target in "ab"]
    scripted.write("suites/validation.jsonl", jsonl(rows))
    assert score(gate([row | {"out": row["target"]} for row in rows])) == (2, 1)
    assert "cannot tell which output is whose" in gate(saved("id", rows=rows)).text


def test_the_training_rows_of_a_divided_file_are_not_extra(gate, scripted):
    scripted.suite(files="validation.jsonl", metrics="[accuracy]")
    run = gate(saved("id"))
    assert (score(run), "lacks" in run.text) == ((120, 1), False)


@pytest.mark.parametrize(("old", "new"), [("old", "new"), ("last_week", "this_week"), ("output_a", "output_b")])
@pytest.mark.parametrize(("wrong", "code"), [(0, 0), (60, 1)])
def test_init_prints_the_command_that_compares_two_columns(empty_project, old, new, wrong, code):
    rows = [
        {
            "question": row["text"],
            "expected": row["target"],
            old: row["target"],
            new: "no" if row["id"] < wrong else row["target"],
        }
        for row in ROWS
    ]
    pd.DataFrame(rows).to_csv(empty_project.path / "two weeks.csv", index=False)
    command = shlex.split(empty_project.nash("init", "two weeks.csv").output.splitlines()[-1])
    assert command[-2:] == [
        f"--nash-model=recorded:two weeks.csv#{old}",
        f"--nash-candidate=recorded:two weeks.csv#{new}",
    ]
    assert empty_project.run(*command[2:], "--nash-strict", model=None, suites=()).code == code


def test_blank_cells_of_the_old_column_do_not_flatter_the_new(gate):
    rows = [row | {"out": "", "new": row["out"]} if row["id"] < 300 else row for row in saved("id")]
    run = gate([{"new": "no"} | row for row in rows], "--nash-candidate=recorded:saved.jsonl#new")
    assert (run.code != 0, "300 of the suite's rows have no output" in run.text) == (True, True)


@pytest.mark.parametrize(
    ("header", "options", "outputs"),
    [
        ("question,expected,output_v10,output_v9", [], "old: output_v9, new: output_v10"),
        ("question,expected,last_run,previous_run", [], "old: previous_run, new: last_run"),
        ("question,expected,current,previous", [], "old: previous, new: current"),
        ("question,expected,gpt-4.1_output,gpt-4o_output", [], "old: gpt-4.1_output, new: gpt-4o_output"),
        ("question,expected,model_a,response_a,model_b,response_b", ["--reference=expected"], "old: response_a, new"),
        ("question,expected,a,b", ["--outputs=b,a"], "old: b, new: a"),
        ("question,expected,old,new", ["--no-outputs"], None),
        ("question,car_model,model_year,answer", [], None),
        ("previous,text,next,label", [], None),
        ("question,answer_a,answer_b,gold", ["--reference=gold"], None),
        ("before,after", ["--reference=after"], None),
    ],
)
def test_init_tells_two_models_outputs_from_other_columns(empty_project, header, options, outputs):
    rows = [",".join(f"cell{row}of{column}" for column, _ in enumerate(header.split(","))) for row in range(30)]
    empty_project.write("table.csv", "\n".join([header, *rows]))
    result = empty_project.nash("init", "table.csv", *options)
    assert (result.exit_code, "recorded:" in result.output) == (0, bool(outputs))
    assert (outputs or "") in result.output
