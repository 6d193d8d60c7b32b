"""What `nash init` writes: the shipped suites, or one for a data file. Nothing is ever overwritten."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_nash.core.errors import NashError
from pytest_nash.core.settings import slug
from pytest_nash.store.atomic import replacing, write_text
from pytest_nash.suite.examples import validation_sample
from pytest_nash.suite.guessing import Guess, guess
from pytest_nash.suite.parsing import load_suite
from pytest_nash.suite.sources import Source, folder_splits

PACKAGE = Path(__file__).parents[1]


def shipped(folder: Path) -> Iterator[str]:
    source = next(own for own in (PACKAGE / "suites", PACKAGE.parent / "suites") if own.is_dir())
    for file in sorted(file for file in source.rglob("*") if file.is_file()):
        if not (kept := (target := folder / file.relative_to(source)).exists()):
            with replacing(target) as draft:
                draft.write_bytes(file.read_bytes())
        if file.parent == source:
            yield f"{'kept ' if kept else 'wrote'}  {target}"


def for_data(
    data: Path, validation: Path | None, folder: Path, name: str | None, inputs: Sequence[str], reference: str | None
) -> list[str]:
    """Returns the lines that say what was guessed."""
    stem = data.resolve().name if data.is_dir() else data.stem
    if (target := folder / f"{slug(name or stem)}.yaml").exists():
        raise NashError(f"{target} exists, and nothing is overwritten. Edit it, or choose another --name.")
    files = folder_splits(data) if data.is_dir() and not validation else {"train": data}
    files |= {"validation": validation} if validation else {}
    guessed = guess(files.get("train") or files["validation"], inputs, reference)

    def relative(path: Path) -> str:
        return _quoted(Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix())

    where = f"{{train: {relative(data)}, validation: {relative(validation)}}}" if validation else relative(data)
    write_text(target, _text(where, guessed))
    try:  # so that a bad row is met now, and not after a model has loaded
        suite, source = load_suite(target), Source("files", str(data), files)
        sample = validation_sample(suite, source, "t5", 1)
    except NashError:
        target.unlink()
        raise
    lines = {
        "input": ", ".join(guessed.inputs) + ("" if inputs else "   (a guess; --input sets it)"),
        "reference": guessed.reference + ("" if reference else "   (a guess; --reference sets it)"),
        "unused": ", ".join(guessed.unused),
        "prompt": f"{_quoted(guessed.prompt)}   (a guess; edit it to the one that your model was trained on)",
        "metric": f"{guessed.metric}, on up to {guessed.max_new_tokens} new tokens   (from the references)",
        "labels": ", ".join(guessed.labels),
    }
    notes = [f"note: {notice}" for notice in sample.notices]
    return [f"wrote {target}", *(f"  {key:<10} {text}" for key, text in lines.items() if text), *notes]


def _text(files: str, guessed: Guess) -> str:
    labels = f"labels: {_quoted(guessed.labels)}\n" if guessed.labels else ""
    return f"""\
nash: 1
data:
  files: {files}
prompt: {_quoted(guessed.prompt)}
reference: {_quoted(guessed.reference)}
{labels}metrics: [{guessed.metric}]
generation: {{max_new_tokens: {guessed.max_new_tokens}}}
# Floors, which hold besides the baselines:
# gates: {{min_retention: 0.9, min_speedup: 1.5}}
"""


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
