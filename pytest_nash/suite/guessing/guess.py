"""A guess at a suite for a data file. Where a wrong guess would score the wrong thing, an error asks the user.

Here `reference` is the suite key of that name: the column that holds the targets.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_nash.core import tool_calls
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.suite import assertions
from pytest_nash.suite.chats import LOGGED_FIELDS
from pytest_nash.suite.columns import folded
from pytest_nash.suite.files import arrow
from pytest_nash.suite.files.readers import reader
from pytest_nash.suite.files.rows import Part, Reading, Row
from pytest_nash.suite.guessing import (
    chats,
    choices,
    outputs,
    promptfoo,
    roles,
    solutions,
    speech,
    structured,
    summaries,
)
from pytest_nash.suite.guessing.choices import Choices
from pytest_nash.suite.guessing.table import Table, likely_tokens, read

# References are taken for classes if they have few distinct values, and those are short.
MAX_CLASSES = 30
CLASS_WORDS = 4
CLASS_TOKENS = 32

LETTER_TOKENS = 32  # for a letter in a short sentence
WORKING_TOKENS = 512  # for a worked solution, as a chat model writes a longer one than the data has
CHARACTERS_PER_TOKEN = 2.5  # right for formulas, and so overestimates the tokens of other text
INPUT_STEP = 256  # tokens; the limit on a prompt is rounded up to a multiple of this
OUTPUT_STEP = 8  # the same for the limit on an output
BESIDE_A_CHAT = ("system", "tools", "functions", *LOGGED_FIELDS)  # which are sent with it
OBJECT_WORDS = (*roles.EXPECTED, "output", "json", "call", "calls")  # in the name of a reference that is an object
WRAPPED = ("text", "value", "content", "answer")  # fields that mark an object as a wrapper around one text
POSITION = re.compile(r"\.\d+(?=\.|$)")  # a list index in a path, such as the .1 of messages.1.content


@dataclass(frozen=True)
class Guess:
    """The settings that `nash init` proposes for a suite, and what it tells the user about them."""

    inputs: list[str]
    reference: str | None
    prompt: str = ""
    messages: str | None = None  # the column of chats, in place of a prompt
    metric: str = "rougeL"
    further_metrics: list[str] = field(default_factory=list)
    max_new_tokens: int = Decoding.max_new_tokens
    max_input_tokens: int = Decoding.max_input_tokens
    labels: list[str] | dict[str, str] = field(default_factory=list)
    answer: list[str] = field(default_factory=list)
    lettered: str | None = None  # a column of lists, whose entries get letters
    literals: list[str] = field(default_factory=list)  # columns that hold lists as text
    header: list[str] = field(default_factory=list)  # for files that have none
    audio: str | None = None
    language: str | None = None
    language_reason: str = ""
    assertion_columns: list[str] = field(default_factory=list)  # `reference` is the first of them
    must_pass: bool | str = False
    id: str | None = None
    outputs: list[str] = field(default_factory=list)  # the columns of an old and a new model's, if there are two
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def has_replies(self) -> bool:
        """Whether the chats' last turns are the references."""
        return self.messages is not None and self.reference == self.messages

    @property
    def scores_every_row(self) -> bool:
        """Whether no row is kept for training: all must pass, or the task is not for a model that is pruned here."""
        return bool(self.must_pass or self.messages or self.outputs or self.metric in ("json_fields", "tool_calls"))

    @property
    def metrics(self) -> list[str]:
        return [self.metric, *self.further_metrics]


def guess(
    files: Sequence[Part] | Path,
    inputs: Sequence[str] = (),
    reference: str | None = None,
    has_reference: bool = True,
    reading: Reading | None = None,
    recorded: Sequence[str] | None = None,
) -> Guess:
    """Guess a suite from the first of the files. `inputs` and `reference`, if given, are used and not guessed.

    If `has_reference` is false, no column is guessed to be the reference.
    `recorded`, if given, has the columns of an old and a new model's outputs, or none.
    """
    parts = [Part(files)] if isinstance(files, Path) else files
    named = (*inputs, reference) if reference else tuple(inputs)
    table = read(parts, (*named, *(recorded or ())), reading or Reading())
    recorded = outputs.pair(table) if recorded is None else list(recorded)
    table = replace(table, texts={name: texts for name, texts in table.texts.items() if name not in recorded})
    must_guess_reference = has_reference and reference is None
    audio = _clip_column(table, inputs)
    chat = chats.column(table)
    is_chat_named = any(chat in (name, name.partition(".")[0]) for name in inputs)
    assertion_columns = promptfoo.assertion_columns(table)
    if assertion_columns and (must_guess_reference or reference in assertion_columns):
        found = _guess_assertions(table, inputs, assertion_columns)
    elif audio:
        found = _guess_audio(table, audio, reference, must_guess_reference)
    elif chat and is_chat_named and len(inputs) > 1:
        raise NashError(
            f"{table}: '{chat}' holds whole chats. Give it as the only --input, and name others in `system`."
        )
    elif chat and (not inputs or is_chat_named):
        found = _guess_chat(table, chat, reference, must_guess_reference)
    else:
        found = _guess_text(table, inputs, reference, must_guess_reference, chat)
    return replace(found, header=table.header, outputs=recorded, unused=_unused_columns(table, found))


def _unused_columns(table: Table, found: Guess) -> list[str]:
    """List the columns that the guess takes neither as an input nor as the reference."""
    paths = [*found.inputs, *found.assertion_columns]
    if found.id:
        paths.append(found.id)
    if found.reference:
        paths.append(found.reference)
    without_positions = [POSITION.sub("", path) for path in paths]
    used = {name for path in (*paths, *without_positions) for name in _column_and_paths(table, path)}
    return [name for name in table.texts if name not in used]


def _clip_column(table: Table, inputs: Sequence[str]) -> str | None:
    """Find the column of clips, preferring one named `audio`. Return None if the task looks like one of text."""
    clip_columns = [name for name in inputs or table.texts if table.holds_clips(name)]
    if not clip_columns:
        return None
    texts = [name for name in table.texts if name not in clip_columns]
    outputs = roles.named_references(texts, (*roles.EXPECTED, *roles.OUTPUTS, *roles.GROUPS))
    has_plain_output = any(len(roles.words(name)) == 1 for name in outputs)  # named by one word, such as `answer`
    is_text_task = roles.known_inputs(texts) and has_plain_output
    if is_text_task and not inputs:
        return None
    for name in clip_columns:
        if folded(name) == "audio":
            return name
    return clip_columns[0]


def _guess_assertions(table: Table, inputs: Sequence[str], columns: list[str]) -> Guess:
    """Guess a suite for promptfoo's tests, in which every row must meet the assertions in these columns."""
    variables = promptfoo.variables(table, columns)
    free = [name for name in roles.free_columns(table, columns) if name in variables]
    outputs = roles.named_references(free)
    non_outputs = [name for name in free if name not in outputs]
    chosen = list(inputs) or non_outputs or roles.inputs(table, free)
    wrapping = [name for name in (promptfoo.PREFIX, promptfoo.SUFFIX) if name in table.texts]
    found = Guess(
        [*chosen, *wrapping],
        columns[0],
        promptfoo.wrapped(table, _prompt(chosen, None)),
        metric=assertions.METRIC,
        max_new_tokens=WORKING_TOKENS,  # an assertion says nothing of an output's length
        assertion_columns=columns,
        must_pass=promptfoo.must_pass(table, columns),
        id=promptfoo.DESCRIPTION if promptfoo.DESCRIPTION in table.texts else None,
        notes=promptfoo.notes(table),
    )
    return _fit_input_limit(table, found)


def _guess_audio(table: Table, audio: str, reference: str | None, must_guess_reference: bool) -> Guess:
    """Guess a suite that transcribes the clips in the column `audio`."""
    if must_guess_reference:
        reference = speech.transcripts(table, roles.free_columns(table, [audio]))
    language, reason = speech.language(table, reference)
    return Guess([audio], reference, metric="wer", audio=audio, language=language, language_reason=reason)


def _guess_chat(table: Table, column: str, reference: str | None, must_guess_reference: bool) -> Guess:
    """Guess a suite that sends each row's chat as it was logged."""
    beside = [f"{column.removesuffix('messages')}{key}" if "." in column else key for key in BESIDE_A_CHAT]
    taken = [name for root in (column, *beside) for name in _column_and_paths(table, root)]
    free = roles.free_columns(table, taken)
    replies = chats.replies(table, column)
    if must_guess_reference and replies:
        others = [name for name in free if name.partition(".")[0] != replies.partition(".")[0]]
        reference = roles.sole_candidate(table, [replies, *roles.named_references(others, roles.EXPECTED)])
    elif must_guess_reference:
        reference = _object_reference(table, taken) or roles.reference(table, free, has_inputs=True)
    if replies == column and reference and reference.partition(".")[0] == column:
        reference = column
    inputs = [column, *(name for name in beside if _column_and_paths(table, name))]
    found = Guess(inputs, reference, messages=column)
    if reference and reference == replies:
        found = _with_metrics(table, found, chats.reply_texts(table, reference))
    else:
        found = _add_scoring(table, found)
    found = replace(found, max_new_tokens=max(WORKING_TOKENS, 2 * found.max_new_tokens))
    return _fit_input_limit(table, found)


def _object_reference(table: Table, taken: Sequence[str]) -> str | None:
    """Find a column of JSON objects or tool calls that is named like the reference.

    An object that holds a single text, such as `{"text": ...}`, is a wrapper around the reference, and is not it.
    """
    roots = dict.fromkeys(name.partition(".")[0] for name in table.texts if "." in name and name not in taken)
    found = []
    for root in roles.named_references(list(roots), OBJECT_WORDS):
        fields = [name.rpartition(".")[2] for name in _column_and_paths(table, root)]
        is_wrapper = len(fields) < 2 or not set(fields).isdisjoint(WRAPPED)
        has_calls = any(map(tool_calls.are_in, structured.references(table, root)))
        if has_calls or not is_wrapper:
            found.append(root)
    return roles.sole_candidate(table, found) if found else None


def _guess_text(
    table: Table, inputs: Sequence[str], reference: str | None, must_guess_reference: bool, chat: str | None
) -> Guess:
    """Guess a suite for columns of plain text, which may be multiple-choice questions. Skip the column `chat`."""
    chat_columns = _column_and_paths(table, chat) if chat else []
    free = roles.free_columns(table, chat_columns)
    if must_guess_reference:
        reference = _object_reference(table, chat_columns) or roles.reference(table, free, has_inputs=bool(inputs))
    reference_columns = _column_and_paths(table, reference) if reference else []
    free = [name for name in free if name not in reference_columns]

    offered = choices.find(table)
    if offered and reference not in offered.columns:
        question = [name for name in inputs or free if name not in offered.columns]
        if question:
            if not inputs:
                question = roles.inputs(table, question)
            found = _guess_choices(table, offered, question, reference)
            if found:
                return _fit_input_limit(table, found)

    chosen = list(inputs) or roles.inputs(table, free)
    found = _add_scoring(table, Guess(chosen, reference, _prompt(chosen, reference)))
    has_contexts = any(folded(name) in (*roles.CONTEXTS, "context") for name in chosen)
    return _fit_input_limit(table, found) if has_contexts else found


def _guess_choices(table: Table, offered: Choices, question: list[str], reference: str | None) -> Guess | None:
    """Guess a suite that shows the choices after the question. Return None if the references are not among them.

    Without a reference, only a column of lists is taken for choices.
    """
    labels = None
    if reference:
        labels = choices.labels(table, offered, reference, _class_names(table, reference))
    is_quoted = reference is not None and choices.are_quoted(table, offered, reference)
    is_list_without_reference = offered.is_list and not reference
    if not (labels or is_quoted or is_list_without_reference):
        return None

    asked = _prompt(question, None)
    literals = table.columns_to_parse(offered.columns[0]) if offered.is_list else []
    found = Guess([*question, *offered.columns], reference, metric="accuracy", literals=literals)
    if is_quoted and not labels:
        listed = "\n".join(_placeholder(column) for column in offered.columns)
        prompt = f"{asked}\n\nAnswer with one of these, word for word:\n{listed}"
        return replace(_add_scoring(table, found), prompt=prompt, metric="accuracy")
    return replace(
        found,
        prompt=f"{asked}\n{_lettered_choices(offered)}\nAnswer with the letter of the right choice.",
        max_new_tokens=LETTER_TOKENS,
        labels=labels or {},
        answer=choices.letter_patterns(offered.letters),
        lettered=offered.columns[0] if offered.is_list else None,
    )


def _lettered_choices(offered: Choices) -> str:
    """Return the part of a prompt that shows the choices with their letters. A list gets its letters when read."""
    if offered.is_list:
        return _placeholder(offered.columns[0])
    pairs = zip(offered.letters, offered.columns, strict=True)
    return "\n".join(f"{letter}. {_placeholder(column)}" for letter, column in pairs)


def _add_scoring(table: Table, found: Guess) -> Guess:
    """Return the guess with the metrics, the labels and the output limit that the references suggest."""
    if not found.reference:
        return found
    return _with_metrics(table, found, structured.references(table, found.reference) or table.column(found.reference))


def _with_metrics(table: Table, found: Guess, answers: Sequence[str]) -> Guess:
    """Do the work of `_add_scoring`, given the texts of the references."""
    assert found.reference is not None
    if not answers:
        return found
    first, *further = structured.metrics(answers, for_text="rougeL")
    if further or first != "rougeL":
        longest = max(len(answer) for answer in answers)
        # A model may indent its JSON, and put it in a code fence.
        room = max(Decoding.max_new_tokens, _rounded_up(2 * longest / CHARACTERS_PER_TOKEN, OUTPUT_STEP))
        return replace(found, metric=first, further_metrics=further, max_new_tokens=room)
    patterns = None if found.has_replies else solutions.answer_patterns(answers)
    if patterns:
        return _add_solution_scoring(found, answers, patterns)
    # Lengths are taken at the 95th percentile, so that a few long references decide nothing.
    p95_index = int(0.95 * len(answers))
    tokens = sorted(likely_tokens(answer) for answer in answers)[p95_index]
    words = sorted(len(answer.split()) for answer in answers)[p95_index]
    is_short = words <= CLASS_WORDS and tokens <= CLASS_TOKENS
    has_few_values = len(set(answers)) <= min(MAX_CLASSES, len(answers) / 3)
    is_class = is_short and (has_few_values or (bool(found.messages) and words == 1))
    may_be_summary = not is_class and not found.messages
    is_summary = may_be_summary and summaries.are_english_summaries(table, found.inputs, found.reference)
    return replace(
        found,
        metric="accuracy" if is_class else "rougeL",
        further_metrics=["faithfulness"] if is_summary else [],
        max_new_tokens=_rounded_up(tokens + 2, OUTPUT_STEP),
        labels=_class_names(table, found.reference),
    )


def _add_solution_scoring(found: Guess, answers: Sequence[str], patterns: list[str]) -> Guess:
    """Score only the final answer of each worked solution, and give the model room for its working."""
    longest = max(len(answer) for answer in answers)
    tokens = max(WORKING_TOKENS, _rounded_up(longest / CHARACTERS_PER_TOKEN, OUTPUT_STEP))
    prompt = found.prompt
    if patterns == solutions.TEXT_PATTERNS and not found.messages:
        prompt += f"\n\n{solutions.INSTRUCTION}"
    return replace(found, prompt=prompt, metric="accuracy", answer=patterns, max_new_tokens=tokens)


def _fit_input_limit(table: Table, found: Guess) -> Guess:
    """Increase `max_input_tokens` to fit the longest prompt, as a cut would lose its question or its choices."""
    longest = max(_input_characters(table, row, found.inputs) for row in table.head)
    tokens = _rounded_up((longest + len(found.prompt)) / CHARACTERS_PER_TOKEN, INPUT_STEP)
    return replace(found, max_input_tokens=max(found.max_input_tokens, tokens))


def _input_characters(table: Table, row: Row, inputs: Sequence[str]) -> int:
    """Return the total length of a row's inputs."""
    return sum(len(text) for name in inputs for text in table.cell(row, name))


def _column_and_paths(table: Table, column: str) -> list[str]:
    """List a column and the paths inside it, such as `messages.content` for `messages`."""
    return [name for name in table.texts if name == column or name.startswith(f"{column}.")]


def _class_names(table: Table, column: str) -> list[str]:
    """Return the names that the first file stores for a column's class numbers. Only Parquet and Arrow have any."""
    file = table.parts[0].path
    return arrow.class_names(file, column) if reader(file) is arrow.read else []


def _prompt(inputs: Sequence[str], reference: str | None) -> str:
    """Return a prompt that shows the inputs, each after its name if there are several.

    It asks for a summary if the reference is named like one.
    """
    if len(inputs) > 1:
        parts = []
        for name in inputs:
            label = name.split(".")[-1].lower()
            parts.append(f"{label}: {_placeholder(name)}")
        body = " ".join(parts)
    else:
        body = _placeholder(inputs[0])
    if folded(reference or "") in roles.SUMMARIES:
        return f"summarize: {body}"
    return body


def _placeholder(column: str) -> str:
    """Return the text that stands for a column in a prompt, such as `{question}`."""
    return "{" + column + "}"


def _rounded_up(value: float, step: int) -> int:
    return step * math.ceil(value / step)
