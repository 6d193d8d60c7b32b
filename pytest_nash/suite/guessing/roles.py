"""Guessing, by names and content, which columns are the inputs and which is the reference (the column of targets)."""

import re
import shlex
from collections.abc import Collection, Sequence

from pytest_nash.core.errors import NashError
from pytest_nash.suite.columns import folded
from pytest_nash.suite.guessing.table import Table

SUMMARIES = ("summary", "summaries", "highlights", "abstract", "tldr", "headline")
# Words for a right output.
EXPECTED = ("reference", "references", "target", "targets", "expected", "ideal", "gold", "golden", "truth", "truths")
# Words for an output that may be the right one or a model's.
OUTPUTS = (*SUMMARIES, "answer", "answers", "output", "outputs", "response", "completion", "label", "labels")
GROUPS = ("class", "category", "sentiment")  # the reference only if no other column is named like one
# The usual names for inputs, in the order in which a prompt shows them.
INPUTS = (
    "instruction", "prompt", "question", "userinput", "query", "input", "source", "premise", "hypothesis",
    "sentence", "sentence1", "sentence2", "context", "passage", "text", "dialogue", "article", "document",
    "body", "review",
)  # fmt: skip
# What deepeval and ragas retrieved for a question. A prompt takes the first of these that the file has.
CONTEXTS = ("retrievalcontext", "retrievedcontexts", "contexts", "referencecontexts")
DEEPEVAL_OTHERS = ("actualoutput", "sourcefile")  # never the reference
# For each of ragas's names for the reference, the name under which it keeps a model's output.
RAGAS_OUTPUTS = {"groundtruth": "answer", "groundtruths": "answer", "reference": "response"}
# A column with one of these words in its name holds what a model wrote.
MODEL_OUTPUT_WORDS = {"actual", "pred", "predicted", "prediction", "predictions", "generated", "model"}
# A column with one of these words in its name says something about another column.
METADATA_WORDS = {
    "context", "contexts", "tools", "type", "start", "end", "lang", "language", "locale", "time", "tokens",
    "score", "length", "count", "format", "file", "metadata", "comments", "choices", "options",
}  # fmt: skip
IDENTIFIER = re.compile(r"(?i:(?:.*[\W_])?(?:id|ids|idx|qid|uuid|index|url))|.*[a-z]I[dD]|Unnamed: \d+|__index.*")
DOCUMENT_SHARE = 0.7  # a column with at least this share of a row's tokens is the input


def words(name: str) -> set[str]:
    """Split a name such as `expectedOutput_v2` into its words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return set(re.findall(r"[^\W\d_]+", spaced.lower()))


def free_columns(table: Table, taken: Collection[str]) -> list[str]:
    """List the columns that could still be an input or the reference.

    That leaves out the `taken` ones, those that the user named, ids, and names with a brace.
    """
    untaken = (name for name in table.texts if name not in taken and name not in table.named)
    return [name for name in untaken if not IDENTIFIER.fullmatch(name) and "{" not in name]


def named_references(columns: Sequence[str], vocabulary: Collection[str] = (*EXPECTED, *OUTPUTS)) -> list[str]:
    """List the columns whose names say that they could hold the right outputs."""
    names = {folded(column) for column in columns}
    model_outputs = {output for reference, output in RAGAS_OUTPUTS.items() if reference in names}
    found = []
    for column in columns:
        parts = words(column)
        is_named = folded(column) in RAGAS_OUTPUTS or not parts.isdisjoint(vocabulary)
        is_ruled_out = not parts.isdisjoint(MODEL_OUTPUT_WORDS | METADATA_WORDS) or folded(column) in model_outputs
        if is_named and not is_ruled_out:
            found.append(column)
    return found


def reference(table: Table, free: Sequence[str], has_inputs: bool) -> str | None:
    """Choose the one column that can be the reference. Return None for a file of inputs alone.

    `has_inputs` says that the inputs are already known, and are not among the `free` columns.
    Raise NashError if several columns could be it, as a wrong reference becomes a wrong baseline.
    """
    named = named_references(free)
    is_retrieval = any(folded(name) in CONTEXTS for name in free)
    if is_retrieval and len(named) == 1 and words(named[0]).isdisjoint(EXPECTED):
        raise NashError(
            f"{table}: '{named[0]}' may hold a model's outputs, as it does for ragas. "
            f"If they are the right ones, add --reference={shlex.quote(named[0])}, and otherwise --no-reference."
        )
    if not named:
        named = [name for name in free if folded(name) in GROUPS]
    if named:
        return sole_candidate(table, named)
    rest = [name for name in free if folded(name) not in (*CONTEXTS, *DEEPEVAL_OTHERS)]
    return _unnamed_reference(table, rest, has_inputs)


def _unnamed_reference(table: Table, rest: Sequence[str], has_inputs: bool) -> str | None:
    """Choose the reference when no column is named like one: it is the one column that is not an input.

    Return None if there are only inputs. Raise NashError if the choice is unclear.
    """
    inputs = [] if has_inputs else known_inputs(rest)
    others = [name for name in rest if name not in inputs]
    if any(not words(name).isdisjoint(MODEL_OUTPUT_WORDS | METADATA_WORDS) for name in others):
        raise _undecided_error(table, others)
    if has_inputs:
        return sole_candidate(table, rest) if rest else None
    if inputs and not others:
        if len(rest) > 1:
            raise _undecided_error(table, rest)
        return None
    if not inputs and len(others) < 2:
        raise NashError(
            f"{table} needs a header, and columns for an input and a reference. Found: {', '.join(table.texts)}. "
            "If it has only inputs, add --no-reference."
        )
    if not inputs:
        row_length = sum(table.mean_tokens(name) for name in others)
        others = [name for name in others if table.mean_tokens(name) < DOCUMENT_SHARE * row_length]
    return sole_candidate(table, others)


def sole_candidate(table: Table, candidates: Sequence[str]) -> str:
    """Return the lone candidate for the reference. Raise NashError if there are several."""
    if len(candidates) > 1:
        raise _undecided_error(table, candidates)
    return candidates[0]


def _undecided_error(table: Table, candidates: Sequence[str]) -> NashError:
    """Return the error that asks the user to name the reference."""
    return NashError(
        f"{table}: the reference could be among these columns: {', '.join(candidates)}. "
        "Name the one with the right outputs by --reference=COLUMN, or add --no-reference. Nothing was written."
    )


def inputs(table: Table, free: Sequence[str]) -> list[str]:
    """Choose the columns with the usual names for inputs, or else the longest that holds no outputs.

    A column of retrieved contexts is added after them.
    """
    if not free:
        found = ", ".join(table.texts) or "none"
        raise NashError(f"{table} needs a header, and a column of inputs. Found: {found}.")
    outputs = named_references(free)
    contexts = [name for context in CONTEXTS for name in free if folded(name) == context]
    plain = [name for name in free if name not in (*outputs, *contexts) and words(name).isdisjoint(MODEL_OUTPUT_WORDS)]
    chosen = known_inputs(plain)
    if not chosen:
        longest = max(plain or free, key=table.mean_tokens)
        chosen = [longest]
    if contexts and contexts[0] not in chosen:
        # The retrieved context takes the place of any column that is named `context`.
        chosen = [name for name in chosen if folded(name) != "context"]
        chosen.append(contexts[0])
    return chosen


def known_inputs(columns: Sequence[str]) -> list[str]:
    """List the columns with the usual names for inputs, in those names' order. `input.text` counts as `input`."""
    ranked = []
    for column in columns:
        parts = [folded(part) for part in column.split(".")]
        ranks = [INPUTS.index(part) for part in parts if part in INPUTS]
        if ranks and "metadata" not in words(column) and not named_references([column]):
            tie_break = 0 if "text" in column else 1
            ranked.append((ranks[0], tie_break, column))
    return [column for _, _, column in sorted(ranked)]
