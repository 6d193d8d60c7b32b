"""What `nash init` writes: the shipped suites, or one guessed from a data file. Nothing is ever overwritten."""

import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.text import slug
from pytest_nash.store.atomic import replacing, write_text
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network
from pytest_nash.suite import cells, clips
from pytest_nash.suite.columns import folded
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.examples import validation_sample
from pytest_nash.suite.files import arrow, compression
from pytest_nash.suite.files.readers import read_rows, reader
from pytest_nash.suite.files.rows import Part, Reading
from pytest_nash.suite.loader import load_suite
from pytest_nash.suite.sources import declared_source, files_by_split

ROWS = 2000
SUMMARIES = ("summary", "summaries", "highlights", "abstract", "tldr", "headline")
REFERENCES = (
    *("reference", "references", "target", *SUMMARIES, "answer", "answers", "output", "response", "completion"),
    *("label", "labels", "class", "category", "sentiment"),
)
INPUTS = (
    *("instruction", "prompt", "question", "query", "input", "source", "premise", "hypothesis", "sentence"),
    *("sentence1", "sentence2", "context", "passage", "text", "dialogue", "article", "document", "body", "review"),
)
IDENTIFIER = re.compile(r"(?i:(?:.*[\W_])?(?:id|idx|qid|uuid|index|url))|.*[a-z]I[dD]|Unnamed: \d+|__index.*")
MAX_CLASSES, CLASS_WORDS = 30, 4
TOKENS_PER_WORD = 1.6
PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Columns:
    """What the user has said of a file."""

    inputs: Sequence[str] = ()
    reference: str | None = None
    has_reference: bool = True
    encoding: str | None = None


@dataclass(frozen=True)
class Guess:
    inputs: list[str]
    reference: str | None
    prompt: str
    metric: str
    max_new_tokens: int
    labels: list[str]
    unused: list[str]
    audio: str | None = None


def guess(
    path: Part | Path,
    inputs: Sequence[str] = (),
    reference: str | None = None,
    has_reference: bool = True,
    reading: Reading | None = None,
) -> Guess:
    """Whichever of `inputs` and `reference` is given is taken as it is."""
    file = path.path if isinstance(path, Part) else path
    named = (*inputs, *filter(None, [reference]))
    columns: dict[str, list[str]] = {}
    for _, row in islice(read_rows(path, named, reading), ROWS):
        for name, text in _leaves(row):
            columns.setdefault(name, []).append(text)
    if missing := [name for name in named if name not in columns]:
        raise NashError(f"{path} has no column '{missing[0]}' with anything in it. {suggest(missing[0], columns)}")
    heard = [name for name in inputs or columns if all(map(_is_clip, columns[name]))]
    texts = [name for name in columns if name not in heard]
    if heard and (inputs or not (_known(texts, INPUTS) and _known(texts, REFERENCES))):  # or else it is a task of text
        return _for_audio(min(heard, key=lambda name: folded(name) != "audio"), columns, reference, has_reference)
    length = {name: fmean(len(text.split()) for text in texts) for name, texts in columns.items()}
    free = [name for name in columns if name not in named and not IDENTIFIER.fullmatch(name) and "{" not in name]
    if reference is None and not inputs and len(free) == 1 and not _known(free, INPUTS) and has_reference:
        raise NashError(
            f"{path} needs a header, and columns for an input and a reference. Found: {', '.join(columns)}. "
            "If it has only inputs, add --no-reference."
        )
    if not inputs and not free:
        raise NashError(f"{path} needs a header, and a column of inputs. Found: {', '.join(columns) or 'none'}.")
    if reference is None and (not has_reference or len(free) == (not inputs)):
        chosen = list(inputs) or _known(free, INPUTS) or [max(free, key=length.__getitem__)]
        unused = [name for name in columns if name not in chosen]
        return Guess(chosen, None, _prompt(chosen, ""), "rougeL", Decoding.max_new_tokens, [], unused)

    if reference is None:
        # Failing a known name, the last column, unless that is far the longest, and so the document.
        others = [name for name in free if length[name] < 0.7 * sum(length[column] for column in free)] or free
        reference = next(iter(_known(free, REFERENCES)), others[-1])
    free = [name for name in free if name != reference]
    chosen = list(inputs) or _known(free, INPUTS) or [max(free, key=length.__getitem__)]
    answers = columns[reference]
    longest = sorted(len(text.split()) for text in answers)[int(0.95 * len(answers))]
    is_class = len(set(answers)) <= min(MAX_CLASSES, len(answers) / 3) and longest <= CLASS_WORDS
    return Guess(
        chosen,
        reference,
        _prompt(chosen, reference),
        "accuracy" if is_class else "rougeL",
        8 * math.ceil((TOKENS_PER_WORD * longest + 2) / 8),
        arrow.class_names(file, reference) if reader(file) is arrow.read else [],
        [name for name in columns if name != reference and name not in chosen],
    )


def _is_clip(text: str) -> bool:
    return text.lower().endswith(clips.SUFFIXES)


def _for_audio(audio: str, columns: dict[str, list[str]], reference: str | None, has_reference: bool) -> Guess:
    texts = [name for name in columns if name != audio and not IDENTIFIER.fullmatch(name)]
    texts = [name for name in texts if not all(map(_is_clip, columns[name]))]
    if reference is None and has_reference and texts:
        reference = max(texts, key=lambda name: sum(len(text.split()) for text in columns[name]))
    unused = [name for name in columns if name not in (audio, reference)]
    return Guess([audio], reference, "", "wer", Decoding.max_new_tokens, [], unused, audio)


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Each text in a row, under the name that a suite would give it."""
    if isinstance(value, dict) and set(value) == {"bytes", "path"}:  # the Hub's form of a file
        yield path, value["path"] or clips.SUFFIXES[0]
    elif isinstance(value, dict):
        for key, entry in value.items():
            yield from _leaves(entry, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for entry in value:
            yield from _leaves(entry, path)
    elif text := cells.text(value).strip():
        yield path, text


def _known(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    """In the order of the names. `answers.text` goes by its first part, unless that is unknown."""

    def name(column: str) -> str | None:
        return next((part for part in map(folded, column.split(".")) if part in (*REFERENCES, *INPUTS)), None)

    found = [
        (names.index(known), "text" not in column, column) for column in columns if (known := name(column)) in names
    ]
    return [column for *_, column in sorted(found)]


def _prompt(inputs: Sequence[str], reference: str) -> str:
    body = " ".join(f"{name.split('.')[-1].lower()}: {{{name}}}" for name in inputs)
    body = body if len(inputs) > 1 else f"{{{inputs[0]}}}"
    return f"summarize: {body}" if folded(reference) in SUMMARIES else body


def shipped_folder(name: str = "suites") -> Path:
    return next(candidate for candidate in (PACKAGE / name, PACKAGE.parent / name) if candidate.is_dir())


def example(name: str, folder: Path) -> list[str]:
    known = {file.stem: file for file in sorted(shipped_folder("examples").glob("*.yaml"))}
    if name not in known:
        raise NashError(f"There is no example '{name}'. {suggest(name, known)}")
    if (target := folder / known[name].name).exists():
        raise NashError(f"{target} exists, and nothing is overwritten. Edit it, or choose another --out.")
    write_text(target, known[name].read_text(encoding="utf-8"))
    return [f"wrote {target}"]


def shipped(folder: Path) -> Iterator[str]:
    source = shipped_folder()
    for file in sorted(file for file in source.rglob("*") if file.is_file()):
        if not (kept := (target := folder / file.relative_to(source)).exists()):
            with replacing(target) as draft:
                draft.write_bytes(file.read_bytes())
        if file.parent == source:
            yield f"{'kept ' if kept else 'wrote'}  {target}"


def for_data(given: dict[str, Path], folder: Path, name: str | None, columns: Columns) -> list[str]:
    """`given` are the files by split; a lone `train` is to be divided. Returns the lines that say what was guessed."""
    data, validation = next(iter(given.values())), given.get("validation")
    stem = data.resolve().name if data.is_dir() else compression.bare(data).stem.replace("*", "")
    if (target := folder / f"{slug(name or stem)}.yaml").exists():
        raise NashError(f"{target} exists, and nothing is overwritten. Edit it, or choose another --name.")
    files = files_by_split(given, reading := Reading(columns.encoding))
    inputs, reference = columns.inputs, columns.reference
    guessed = guess((files.get("train") or files["validation"])[0], inputs, reference, columns.has_reference, reading)

    def relative(path: Path) -> str:
        return _quoted(Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix())

    by_split = ", ".join(f"{split}: {relative(file)}" for split, file in given.items())
    write_text(target, _text(f"{{{by_split}}}" if validation else relative(data), columns.encoding, guessed))
    try:  # so that a bad row is met now, and not after a model has loaded
        suite = load_suite(target)
        sample = validation_sample(suite, declared_source(suite, Downloads(Cache(folder), Network())), "t5", 1)
    except NashError:
        target.unlink()
        raise
    lines = {
        "input": ", ".join(guessed.inputs) + ("" if inputs else "   (a guess; --input sets it)"),
        "reference": (guessed.reference or "none, so the first model's outputs serve")
        + ("" if reference or not columns.has_reference else "   (a guess; --reference sets it)"),
        "unused": ", ".join(guessed.unused),
        "prompt": guessed.prompt
        and f"{_quoted(guessed.prompt)}   (a guess; edit it to the one that your model was trained on)",
        "language": "en   (a guess; edit `languages`)" * bool(guessed.audio),
        "metric": f"{guessed.metric}, on up to {guessed.max_new_tokens} new tokens"
        + "   (from the references)" * bool(guessed.reference and not guessed.audio),
        "labels": ", ".join(guessed.labels),
    }
    notes = [f"note: {notice}" for notice in sample.notices]
    if "validation" not in files:
        notes.append(f"note: to score every row, write `files: {{validation: {relative(data)}}}` in the suite")
    return [f"wrote {target}", *(f"  {key:<10} {text}" for key, text in lines.items() if text), *notes]


def _text(files: str, encoding: str | None, guessed: Guess) -> str:
    labels = f"labels: {_quoted(guessed.labels)}\n" if guessed.labels else ""
    encoded = f"  encoding: {_quoted(encoding)}\n" if encoding else ""
    reference = f"reference: {_quoted(guessed.reference)}\n" if guessed.reference else ""
    asked = f"prompt: {_quoted(guessed.prompt)}"
    if guessed.audio:
        asked = f"audio: {_quoted(guessed.audio)}\nlanguages: {{source: en}}"
    limit = "max_error_rate: 0.08" if guessed.audio else "min_score: 0.3"
    return f"""\
nash: 1
data:
  files: {files}
{encoded}{asked}
{reference}{labels}metrics: [{guessed.metric}]
generation: {{max_new_tokens: {guessed.max_new_tokens}}}
# Limits, which hold besides the baselines:
# gates: {{{limit}, max_p95_latency: 500ms, min_throughput: 10, max_memory: 2GB}}
# And for a second model, against the first: min_retention: 0.95, min_speedup: 1.5
"""


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
