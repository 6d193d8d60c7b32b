"""`nash init` on files as other tools publish them."""

import csv
import io
import json

import datasets
import pytest

from pytest_nash.commands import scaffold
from pytest_nash.core.errors import NashError
from pytest_nash.suite.examples import validation_sample
from pytest_nash.suite.loader import load_suite
from pytest_nash.suite.sources import find_source
from tests.project import jsonl
from tests.tiny_families import tones, wav

ASK_LETTER = "\nAnswer with the letter of the right choice."


def as_csv(records):
    content = io.StringIO()
    csv.writer(content).writerows(records)
    return content.getvalue()


def table(header, rows=12):
    """Each cell is its column's name and its row's number."""
    names = header.split(",")
    return as_csv([names, *([f"{name} {row}" for name in names] for row in range(rows))])


def chat(*messages):
    return [{"role": role, "content": text} for role, text in (message.split(": ") for message in messages)]


@pytest.fixture
def init(tmp_path):
    """Gives the suite, its examples as inputs with references, and what was said."""

    def run(content, name="rows.jsonl", **columns):
        if content is not None:
            (tmp_path / name).write_text(content if isinstance(content, str) else jsonl(content), encoding="utf-8")
        said = scaffold.for_data({"validation": tmp_path / name}, tmp_path / "suites", "s", scaffold.Columns(**columns))
        suite = load_suite(tmp_path / "suites/s.yaml")
        examples = validation_sample(suite, find_source(suite, "auto", True, None), "t5", 99).examples
        return suite, sorted((example.input, *example.targets) for example in examples), "\n".join(said)

    return run


@pytest.mark.parametrize(
    ("header", "inputs", "reference"),
    [
        ("input,actual_output,expected_output,context", "input,context", "expected_output"),
        (
            "input,actual_output,expected_output,retrieval_context,context,source_file,expected_tools",
            "input,retrieval_context",
            "expected_output",
        ),
        ("question,notes,expected_answer,category", "question", "expected_answer"),
        ("question,answer,ground_truth,contexts", "question,contexts", "ground_truth"),
        (
            "user_input,retrieved_contexts,reference_contexts,response,reference",
            "user_input,retrieved_contexts",
            "reference",
        ),
        ("input,ideal", "input", "ideal"),
        ("instruction,context,response,category", "instruction,context", "response"),
        ("source_text,target_lang,targetText,pred_output", "source_text", "targetText"),
    ],
)
def test_the_reference_is_chosen_where_its_name_leaves_no_doubt(init, header, inputs, reference):
    suite, _, _ = init(table(header), "rows.csv")
    assert suite.columns == (*inputs.split(","), reference)


@pytest.mark.parametrize(
    ("header", "candidates"),
    [
        ("question,expected,output_v2", "expected, output_v2"),
        ("text,summary,headline", "summary, headline"),
        ("question,first,second", "first, second"),
        ("question,notes,model_answer", "notes, model_answer"),
        ("de,en", "de, en"),
        ("sentence1,sentence2", "sentence1, sentence2"),
    ],
)
def test_a_doubtful_reference_is_asked_for(init, tmp_path, header, candidates):
    with pytest.raises(NashError, match=f"columns: {candidates}\\. .*--reference"):
        init(table(header), "rows.csv")
    assert not (tmp_path / "suites").exists()
    first, *_, last = header.split(",")
    assert init(None, "rows.csv", reference=last)[0].columns == (first, last)


def test_a_models_outputs_are_never_taken_for_the_reference(init):
    with pytest.raises(NashError, match="'response' may hold a model's outputs"):
        init(table("user_input,retrieved_contexts,response"), "rows.csv")
    assert init(table("input,actual_output"), "rows.csv")[0].columns == ("input",)


def test_openai_evals_give_prompts_without_role_names(init):
    rows = [
        {"input": chat("system: Be brief.", "user: Twice 2?"), "ideal": ["4", "four"]},
        {"input": chat("user: Twice 3?"), "ideal": "6"},
        {"input": chat("system: Twice 4?"), "ideal": "8"},
    ]
    _, examples, _ = init(rows)
    assert examples == [("Be brief.\n\nTwice 2?", "4", "four"), ("Twice 3?", "6"), ("Twice 4?", "8")]


@pytest.mark.parametrize("form", ["jsonl", "csv", "sharegpt", "named"])
def test_a_last_reply_is_the_reference(init, form):
    messages = chat("system: Be brief.", "user: Twice 2?", "assistant: Four.")
    if form == "csv":
        found = init(as_csv([["id", "messages"], [1, json.dumps(messages)]]), "rows.csv")
    elif form == "sharegpt":
        turns = zip(("system", "human", "gpt"), messages, strict=True)
        found = init([{"conversations": [{"from": who, "value": turn["content"]} for who, turn in turns]}] * 2)
    else:
        found = init([{"messages": messages}] * 2, reference="messages.2.content" if form == "named" else None)
    assert set(found[1]) == {("Be brief.\n\nTwice 2?", "Four.")}


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ([{"role": "user", "content": [{"type": "image_url"}]}], "only text can be sent"),
        (chat("narrator: Hi"), "the role 'narrator' is none of"),
        (["Hi"], "it holds 'Hi'"),
    ],
)
def test_a_chat_that_cannot_be_sent_is_refused_wherever_it_stands(init, monkeypatch, messages, problem):
    monkeypatch.setattr("pytest_nash.suite.guessing.table.ROWS", 2)
    with pytest.raises(NashError, match=f"rows.jsonl:3: .*{problem}"):
        init([{"input": turns, "ideal": "4"} for turns in (chat("user: One?"), chat("user: Two?"), messages)])


ORDER = {"item": "rake", "count": 2}
LOOKUP = {"name": "get_order", "arguments": {"id": "A1"}}
CALLING = {"role": "assistant", "content": None, "tool_calls": [{"function": LOOKUP}]}


@pytest.mark.parametrize(
    ("rows", "metrics"),
    [
        ([{"text": "two rakes", "expected": ORDER}], ["json_fields", "json"]),
        ([{"text": "two rakes", "output": json.dumps(ORDER)}], ["json_fields", "json"]),
        ([{"text": "two rakes", "output": f"```json\n{json.dumps([ORDER])}\n```"}], ["json_fields", "json"]),
        (
            [{"messages": [*chat("user: Hi"), {"role": "assistant", "content": json.dumps(ORDER)}]}],
            ["json_fields", "json"],
        ),
        ([{"query": "A1?", "expected_calls": [LOOKUP]}, {"query": "Hi", "expected_calls": []}], ["tool_calls"]),
        ([{"query": "A1?", "answers": json.dumps([LOOKUP])}], ["tool_calls"]),
        ([{"messages": [*chat("user: A1?"), CALLING]}], ["tool_calls"]),
        (
            [{"messages": [*chat("user: A1?"), CALLING]}, *[{"messages": chat("user: Hi", "assistant: Hello")}] * 2],
            ["rougeL", "tool_calls"],
        ),
        (
            [{"request": {"messages": chat("user: A1?")}, "response": {"choices": [{"message": CALLING}]}}],
            ["tool_calls"],
        ),
        ([{"question": "Who?", "answers": {"text": ["Ana"], "answer_start": [3]}}], ["rougeL"]),
    ],
)
def test_the_metrics_follow_the_references(init, rows, metrics):
    suite, examples, _ = init(rows * 2)
    assert (suite.spec.metric_names, len(examples)) == (metrics, 2 * len(rows))


QUESTIONS = [[f"Q{row}, then?", "None", "1.50", "1.50", "a\nb", "ABCD"[row]] for row in range(4)]
LISTED = [{"question": row[0], "subject": "sums", "choices": row[1:5], "answer": n} for n, row in enumerate(QUESTIONS)]


@pytest.mark.parametrize("form", ["hub", "saved", "from one", "json in csv", "lettered", "headerless"])
def test_every_form_of_mmlu_gives_the_same_examples(init, tmp_path, form):
    if form == "saved":
        rows = datasets.Dataset.from_list(LISTED).cast_column("answer", datasets.ClassLabel(names=list("ABCD")))
        rows.to_parquet(tmp_path / "rows.parquet")
    in_csv = [[row["question"], json.dumps(row["choices"]), row["answer"]] for row in LISTED]
    content, name = {
        "hub": (LISTED, "rows.jsonl"),
        "saved": (None, "rows.parquet"),
        "from one": ([row | {"answer": row["answer"] + 1} for row in LISTED], "rows.jsonl"),
        "json in csv": (as_csv([["question", "options", "label"], *in_csv]), "rows.csv"),
        "lettered": (as_csv([["Question", *"ABCD", "Answer"], *QUESTIONS]), "rows.csv"),
        "headerless": (as_csv(QUESTIONS), "anatomy_test.csv"),
    }[form]
    suite, examples, _ = init(content, name)
    assert examples == [(f"{row[0]}\nA. None\nB. 1.50\nC. 1.50\nD. a\nb{ASK_LETTER}", row[-1]) for row in QUESTIONS]
    assert suite.spec.metric_names == ["accuracy"]


def test_rows_may_differ_in_their_number_of_choices(init):
    rows = [
        {"question": "One?", "choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "2"},
        {"question": "Two?", "choices": {"text": ["x", "y", "z"], "label": ["A", "B", "C"]}, "answerKey": "C"},
    ]
    assert init(rows)[1] == [(f"One?\nA. x\nB. y{ASK_LETTER}", "B"), (f"Two?\nA. x\nB. y\nC. z{ASK_LETTER}", "C")]


def test_a_reference_may_quote_its_choice(init):
    _, examples, _ = init([{"question": "Sky?", "options": ["red", "blue"], "answer": "blue"}] * 2)
    assert examples[0] == ("Sky?\n\nAnswer with one of these, word for word:\nred\nblue", "blue")


def test_a_letter_is_found_in_a_reply_and_long_choices_are_not_cut(init):
    suite, _, _ = init([row | {"question": "word " * 600} for row in LISTED])
    replies = ["B", "B. A cell wall", "(B)", "**B**", "A hard one. The answer is B.", "Answer: B", "I would say B."]
    assert set(map(suite.answer, replies)) == {"B"}
    assert suite.answer("A cell wall") != "A"
    assert suite.decoding.max_input_tokens > 700


def test_the_final_answer_of_a_worked_solution_is_scored(init):
    finals = ["18", "12,000", "-3", "2.5"]
    suite, examples, _ = init([{"question": f"Q{n}", "answer": f"2+2=<<2+2=4>>4 eggs\n#### {n}"} for n in finals])
    assert sorted(suite.answer(reference) for _, reference in examples) == sorted(finals)
    assert suite.spec.metric_names == ["accuracy"]
    assert suite.decoding.max_new_tokens >= 512
    replies = {
        "She has 3 left, so she makes $1,250.50.": "1,250.50",
        "It falls by 8, to -3 degrees.": "-3",
        "That is 10-4": "4",
        "The sides are 3,4,5": "5",
        "It weighs .5 kg": ".5",
        "#### 1. Add them\n2 + 5 = **7**": "7",
        "#### 18\n\nQuestion: Tom has 4": "18",
        "So \\boxed{1,200} in 3 days": "1,200",
    }
    assert {reply: suite.answer(reply) for reply in replies} == replies


def test_a_final_answer_in_words_is_asked_for_in_the_prompt(init):
    suite, examples, _ = init([{"question": "Who?", "answer": "Ann is 3 years older.\n#### Ann Lee"}] * 2)
    assert examples[0][0] == "Who?\n\nEnd your reply with #### and the answer."
    assert suite.answer(examples[0][1]) == "Ann Lee"


@pytest.mark.parametrize(
    ("text", "more", "language"),
    [
        ("The ferry leaves from the pier", {"pred_text": "a ferry leaves from a pier today"}, "en"),
        ("Die Fähre war also in Kiel", {}, None),
        ("De veerboot is al in de haven", {}, None),
        ("नाव घाट से चलती है", {}, None),
        ("Fergen går nå", {"locale": "no", "sentence_domain": "travel"}, "no"),
        ("Stop", {"language": "English", "speaker": "Ann"}, "en"),
    ],
)
def test_the_language_of_clips_is_written_only_where_it_shows(init, tmp_path, text, more, language):
    (tmp_path / "a.wav").write_bytes(wav(tones(0)))
    suite, _, said = init([{"path": "a.wav", "sentence": text, **more}] * 2)
    assert (suite.spec.reference, suite.spec.languages.source) == (["sentence"], language)
    assert ("language   left out" in said) == (language is None)


def test_clips_of_two_languages_and_with_two_transcripts_are_not_guessed_at(init, tmp_path):
    (tmp_path / "a.wav").write_bytes(wav(tones(0)))
    rows = [
        {"path": "a.wav", "raw_text": "The end", "normalized_text": "the end", "lang": lang} for lang in ("en", "de")
    ]
    with pytest.raises(NashError, match="columns: raw_text, normalized_text"):
        init(rows)
    assert "left out, as 'lang' names several" in init(rows, reference="raw_text")[2]
