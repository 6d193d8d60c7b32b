"""What `nash init` writes: the shipped suites, or one guessed from a data file. Nothing is ever overwritten."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.text import slug
from pytest_nash.store.atomic import replacing, write_text
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.examples import validation_sample
from pytest_nash.suite.files import compression
from pytest_nash.suite.files.rows import Reading
from pytest_nash.suite.guessing.guess import Guess, guess
from pytest_nash.suite.loader import load_suite
from pytest_nash.suite.sources import SPLITS, declared_source, files_by_split

PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Columns:
    """What the user has said of a file."""

    inputs: Sequence[str] = ()
    reference: str | None = None
    has_reference: bool = True
    encoding: str | None = None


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
    """Write a suite for the files, which are by split, and say what was guessed. A lone `train` is to be divided."""
    data = next(iter(given.values()))
    stem = data.resolve().name if data.is_dir() else compression.bare(data).stem.replace("*", "")
    target = folder / f"{slug(name or stem)}.yaml"
    if target.exists():
        raise NashError(f"{target} exists, and nothing is overwritten. Edit it, or choose another --name.")
    reading = Reading(columns.encoding)
    files = files_by_split(given, reading)
    parts = [part for split in SPLITS for part in files.get(split, ())]
    guessed = guess(parts, columns.inputs, columns.reference, columns.has_reference, reading)

    def relative(path: Path) -> str:
        return _quoted(Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix())

    by_split = ", ".join(f"{split}: {relative(file)}" for split, file in given.items())
    write_text(target, _text(f"{{{by_split}}}" if "validation" in given else relative(data), columns.encoding, guessed))
    try:  # so that a bad row is met now, and not after a model has loaded
        suite = load_suite(target)
        sample = validation_sample(suite, declared_source(suite, Downloads(Cache(folder), Network())), "t5", 1)
    except NashError:
        target.unlink()
        raise
    notes = [*guessed.notes, *sample.notices]
    if "validation" not in files:
        notes.append(f"to score every row, write `files: {{validation: {relative(data)}}}` in the suite")
    lines = [f"  {key:<10} {text}" for key, text in _summary(guessed, columns).items() if text]
    return [f"wrote {target}", *lines, *(f"note: {note}" for note in notes)]


def _summary(guessed: Guess, columns: Columns) -> dict[str, str]:
    """Describe each part of the guess, with how to change it. A part that does not apply is empty."""
    lines = {
        "input": ", ".join(guessed.inputs),
        "reference": guessed.reference or "none, so the first model's outputs serve",
        "unused": ", ".join(guessed.unused),
        "header": ", ".join(guessed.header),
    }
    if not columns.inputs:
        lines["input"] += "   (a guess; --input sets it)"
    if columns.has_reference and not columns.reference:
        lines["reference"] += "   (a guess; --reference sets it)"
    if guessed.header:
        lines["header"] += "   (as the file has none)"
    if guessed.prompt:
        lines["prompt"] = f"{_quoted(guessed.prompt)}   (a guess; edit it to the one that your model was trained on)"
    if guessed.language:
        lines["language"] = f"{guessed.language}   ({guessed.language_reason})"
    elif guessed.audio:
        lines["language"] = (
            f"left out, as {guessed.language_reason}. Whisper needs it: add `languages: {{source: CODE}}`"
        )
    lines["metric"] = f"{guessed.metric}, on up to {guessed.max_new_tokens} new tokens"
    if guessed.reference and not guessed.audio:
        lines["metric"] += "   (from the references)"
    if guessed.answer:
        lines["answer"] = "only the final answer is scored   (`answer` finds it)"
    if isinstance(guessed.labels, dict):
        lines["labels"] = ", ".join(f"{name} is {word}" for name, word in guessed.labels.items() if name != word)
    else:
        lines["labels"] = ", ".join(guessed.labels)
    return lines


def _text(files: str, encoding: str | None, guessed: Guess) -> str:
    """Return the suite file's content. A key with no value is left out."""
    data = {
        "encoding": encoding,
        "header": guessed.header,
        "literals": dict.fromkeys(guessed.literals, True),
    }
    keys = {
        "audio": guessed.audio,
        "languages": guessed.language and {"source": guessed.language},
        "prompt": guessed.prompt,
        "clean": guessed.lettered and {guessed.lettered: {"lettered": True}},
        "reference": guessed.reference,
        "labels": guessed.labels,
    }
    lines = ["nash: 1", "data:", f"  files: {files}"]
    lines += [f"  {key}: {_quoted(value)}" for key, value in data.items() if value]
    lines += [f"{key}: {_quoted(value)}" for key, value in keys.items() if value]
    if guessed.answer:
        lines += ["answer:", *(f"  - {_verbatim(pattern)}" for pattern in guessed.answer)]
    lengths = f"max_new_tokens: {guessed.max_new_tokens}"
    if guessed.max_input_tokens != Decoding.max_input_tokens:
        lengths = f"max_input_tokens: {guessed.max_input_tokens}, {lengths}"
    limit = "max_error_rate: 0.08" if guessed.audio else "min_score: 0.3"
    lines += [
        f"metrics: [{guessed.metric}]",
        f"generation: {{{lengths}}}",
        "# Limits, which hold besides the baselines:",
        f"# gates: {{{limit}, max_p95_latency: 500ms, min_throughput: 10, max_memory: 2GB}}",
        "# And for a second model, against the first: min_retention: 0.95, min_speedup: 1.5",
    ]
    return "\n".join(lines) + "\n"


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _verbatim(pattern: str) -> str:
    """Quote a pattern for YAML so that its backslashes stay single."""
    return "'" + pattern.replace("'", "''") + "'"
