"""The work of `nash init`: write the shipped suites, or one guessed from a data file. Nothing is overwritten."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.text import slug
from pytest_nash.store.atomic import replacing, write_text
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network
from pytest_nash.suite import marked_rows
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.examples import validation_sample
from pytest_nash.suite.files import compression
from pytest_nash.suite.files.rows import Reading
from pytest_nash.suite.guessing.guess import Guess, guess
from pytest_nash.suite.loader import load_suite
from pytest_nash.suite.sources import SPLITS, declared_source, files_by_split

PACKAGE = Path(__file__).parents[1]
NEXT = "next: "  # starts the line that gives the command to run
RECORDED_RETENTION = 0.98  # the floor that a suite gets if its table has an old and a new model's outputs


@dataclass(frozen=True)
class Columns:
    """What the user has said about a data file's columns and encoding."""

    inputs: Sequence[str] = ()
    reference: str | None = None  # the column of right outputs
    has_reference: bool = True
    encoding: str | None = None
    outputs: Sequence[str] | None = None  # the columns of an old and a new model's, or none


def shipped_folder(name: str = "suites") -> Path:
    """Return a folder that ships with the package: inside it in a wheel, and beside it in a checkout."""
    places = (PACKAGE / name, PACKAGE.parent / name)
    return next(place for place in places if place.is_dir())


def copy_example(name: str, folder: Path) -> list[str]:
    """Copy an example suite into the folder, and return the lines to print."""
    known = {file.stem: file for file in sorted(shipped_folder("examples").glob("*.yaml"))}
    if name not in known:
        raise NashError(f"There is no example '{name}'. {suggest(name, known)}")
    examples = known[name].parent
    files = [known[name], *sorted(examples.glob(f"{name}/*"))]  # the suite, and any rows and schemas of its own
    targets = [folder / file.relative_to(examples) for file in files]
    for target in targets:
        if target.exists():
            raise NashError(f"{target} exists, and nothing is overwritten. Edit it, or choose another --out.")
    for file, target in zip(files, targets, strict=True):
        write_text(target, file.read_text(encoding="utf-8"))
    return [f"wrote {target}" for target in targets]


def copy_shipped(folder: Path) -> Iterator[str]:
    """Copy the shipped suites and their subfolders, without overwriting. Yield a line to print for each suite."""
    source = shipped_folder()
    files = sorted(path for path in source.rglob("*") if path.is_file())
    for file in files:
        target = folder / file.relative_to(source)
        if target.exists():
            action = "kept "
        else:
            action = "wrote"
            with replacing(target) as draft:
                draft.write_bytes(file.read_bytes())
        if file.parent == source:  # the subfolders' files are copied silently
            yield f"{action}  {target}"


def for_data(paths_by_split: dict[str, Path], folder: Path, name: str | None, columns: Columns) -> list[str]:
    """Write a suite for the data, and return lines that say what was guessed.

    If only `train` has a path, the suite divides those rows into training and validation rows itself.
    """
    first_path = next(iter(paths_by_split.values()))
    if first_path.is_dir():
        stem = first_path.resolve().name
    else:
        uncompressed = compression.bare(first_path)
        stem = uncompressed.stem.replace("*", "")
    target = folder / f"{slug(name or stem)}.yaml"
    if target.exists():
        raise NashError(f"{target} exists, and nothing is overwritten. Edit it, or choose another --name.")

    reading = Reading(columns.encoding)
    files = files_by_split(paths_by_split, reading)
    parts = [part for split in SPLITS for part in files.get(split, ())]
    guessed = guess(parts, columns.inputs, columns.reference, columns.has_reference, reading, columns.outputs)

    if guessed.scores_every_row and "validation" not in files:
        paths_by_split = {"validation": first_path}
        files = {"validation": tuple(parts)}
    if "validation" in paths_by_split:
        entries = ", ".join(f"{split}: {_yaml_path(path, folder)}" for split, path in paths_by_split.items())
        files_yaml = "{" + entries + "}"
    else:
        files_yaml = _yaml_path(first_path, folder)
    write_text(target, _suite_text(files_yaml, columns.encoding, guessed))

    # Read the rows now, so that a bad row is reported here instead of after a model has loaded.
    try:
        suite = load_suite(target)
        source = declared_source(suite, Downloads(Cache(folder), Network()))
        sample = validation_sample(suite, source, family="t5", limit=1)
        if guessed.must_pass:
            marked_rows.read(suite, source, family="t5")
    except NashError:
        target.unlink()
        raise

    notes = [*guessed.notes, *sample.notices]
    if "validation" not in files:
        path_yaml = _yaml_path(first_path, folder)
        notes.append(f"to score every row, write `files: {{validation: {path_yaml}}}` in the suite")
    lines = [f"wrote {target}"]
    lines += [f"  {key:<10} {text}" for key, text in _summary(guessed, columns).items() if text]
    lines += [f"note: {note}" for note in notes]
    if guessed.outputs:
        old, new = (f"recorded:{paths_by_split['validation']}#{column}" for column in guessed.outputs)
        command = ["pytest", str(target), f"--nash-model={old}", f"--nash-candidate={new}"]
        lines.append(f"{NEXT}{shlex.join(command)}")
    return lines


def _summary(guessed: Guess, columns: Columns) -> dict[str, str]:
    """Describe each part of the guess, with how to change it. A part that does not apply is empty."""
    reference_columns = ", ".join(guessed.assertion_columns) or guessed.reference
    if guessed.has_replies:
        reference_columns = "each chat's last turn, which is not sent"
    lines = {
        "input": ", ".join(guessed.inputs),
        "reference": reference_columns or "none, so the first model's outputs serve",
        "outputs": "old: {}, new: {}".format(*guessed.outputs) if guessed.outputs else "",
        "unused": ", ".join(guessed.unused),
        "header": ", ".join(guessed.header),
    }
    if not columns.inputs:
        lines["input"] += "   (a guess; --input sets it)"
    if columns.has_reference and not columns.reference:
        lines["reference"] += "   (a guess; --reference sets it)"
    if guessed.outputs and columns.outputs is None:
        lines["outputs"] += "   (a guess; --outputs=OLD,NEW or --no-outputs sets it)"
    if guessed.outputs:
        lines["gate"] = f"the new must keep {RECORDED_RETENTION:.0%} of the old one's scores   (min_retention sets it)"
    if guessed.header:
        lines["header"] += "   (as the file has none)"
    if guessed.prompt:
        prompt = _yaml_value(guessed.prompt)
        lines["prompt"] = f"{prompt}   (a guess; edit it to the one that your model was trained on)"
    if guessed.prompt and guessed.metric in ("json_fields", "tool_calls"):
        lines["system"] = "none yet   (add `system` or `request`, as your service asks for this output)"
    if guessed.language:
        lines["language"] = f"{guessed.language}   ({guessed.language_reason})"
    elif guessed.audio:
        lines["language"] = (
            f"left out, as {guessed.language_reason}. Whisper needs it: add `languages: {{source: CODE}}`"
        )
    lines["metric"] = f"{' and '.join(guessed.metrics)}, on up to {guessed.max_new_tokens} new tokens"
    if guessed.must_pass:
        lines["must_pass"] = "every row's assertions must hold   (without this key, a baseline holds their share)"
    elif guessed.reference and not guessed.audio:
        lines["metric"] += "   (from the references)"
    if guessed.answer:
        lines["answer"] = "only the final answer is scored   (`answer` finds it)"
    if isinstance(guessed.labels, dict):
        lines["labels"] = ", ".join(f"{name} is {word}" for name, word in guessed.labels.items() if name != word)
    else:
        lines["labels"] = ", ".join(guessed.labels)
    return lines


def _suite_text(files_yaml: str, encoding: str | None, guessed: Guess) -> str:
    """Return the suite file's content. A key with no value is left out."""
    data_keys = {
        "encoding": encoding,
        "header": guessed.header,
        "literals": dict.fromkeys(guessed.literals, True),
    }
    suite_keys = {
        "audio": guessed.audio,
        "languages": {"source": guessed.language} if guessed.language else None,
        "prompt": guessed.prompt,
        "messages": guessed.messages,
        "clean": {guessed.lettered: {"lettered": True}} if guessed.lettered else None,
        "id": guessed.id,
        "reference": guessed.assertion_columns or (None if guessed.has_replies else guessed.reference),
        "must_pass": guessed.must_pass,
        "labels": guessed.labels,
    }
    lines = ["nash: 1", "data:", f"  files: {files_yaml}"]
    lines += [f"  {key}: {_yaml_value(value)}" for key, value in data_keys.items() if value]
    lines += [f"{key}: {_yaml_value(value)}" for key, value in suite_keys.items() if value]
    if guessed.messages and not guessed.reference:
        lines.append("reference: null")
    if guessed.answer:
        lines.append("answer:")
        lines += [f"  - {_yaml_pattern(pattern)}" for pattern in guessed.answer]
    lengths = f"max_new_tokens: {guessed.max_new_tokens}"
    if guessed.max_input_tokens != Decoding.max_input_tokens:
        lengths = f"max_input_tokens: {guessed.max_input_tokens}, {lengths}"
    limit = "max_error_rate: 0.08" if guessed.audio else "min_score: 0.3"
    if guessed.outputs:
        floor = f"{{min_retention: {RECORDED_RETENTION}}}"
        further = [f"{{name: {name}, gates: {floor}}}" for name in guessed.further_metrics]
        lines += [
            f"metrics: [{', '.join([guessed.metric, *further])}]",
            f"generation: {{{lengths}}}",
            f"gates: {floor}",
        ]
        return "\n".join(lines) + "\n"
    lines += [
        f"metrics: [{', '.join(guessed.metrics)}]",
        f"generation: {{{lengths}}}",
        "# Limits, which hold besides the baselines:",
        f"# gates: {{{limit}, max_p95_latency: 500ms, min_throughput: 10, max_memory: 2GB}}",
        "# And for a second model, against the first: min_retention: 0.95, min_speedup: 1.5",
    ]
    return "\n".join(lines) + "\n"


def _yaml_path(path: Path, folder: Path) -> str:
    """Return the path relative to the suite's folder, quoted for YAML."""
    relative = os.path.relpath(path.resolve(), folder.resolve())
    return _yaml_value(Path(relative).as_posix())


def _yaml_value(value: object) -> str:
    """Return the value as JSON, which is also YAML."""
    return json.dumps(value, ensure_ascii=False)


def _yaml_pattern(pattern: str) -> str:
    """Quote a pattern for YAML so that its backslashes stay single."""
    return "'" + pattern.replace("'", "''") + "'"
