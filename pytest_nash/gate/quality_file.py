"""A quality baseline's content: a summary, and then a line for each row under the names in `columns`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from statistics import fmean
from typing import Any

from pytest_nash.core.digest import digest
from pytest_nash.core.example import Example
from pytest_nash.core.metric import MetricScale, Stats
from pytest_nash.core.roles import Role, mode_of_signature
from pytest_nash.core.text import clipped
from pytest_nash.gate.measurement import (
    DEFECTS,
    DIGITS,
    FirstLook,
    Losses,
    Measurement,
    MetricRows,
    Repeat,
    Scores,
    output_hash,
)
from pytest_nash.suite.known_rows import KnownRows, numbered, short_hash

PREFIXES: dict[Role, str] = {"pruned": "", "dense": "reference_"}  # of each model's columns
ID_LENGTH = 60
HASHES_PER_LINE = 100

Columns = dict[str, list[Any]]


def summary(run: Measurement) -> dict[str, Any]:
    """Return the figures that a reviewer reads in a diff.

    The hash changes whenever a row's key or output does, so two branches that store different runs conflict in git.
    """
    figures: dict[str, Any] = {"metric": run.metric.name}
    for role in reversed(run.models):
        figures[f"{PREFIXES[role]}score"] = _mean_score(run, role)
    others = {metric.name: _mean_score(run.on(metric), "pruned") for metric in run.metrics[1:]}
    if others:
        figures["other_scores"] = others
    figures["rows"] = len(run.keys)
    figures["hash"] = digest([run.keys, [scores.outputs for scores in run.models.values()]], 8)
    return figures


def _mean_score(run: Measurement, role: Role) -> float:
    return round(run.metric.flipped(fmean(run.models[role].score)), 4)


def to_json(
    run: Measurement, examples: Sequence[Example], all_rows: Iterable[int] | None, with_texts: bool
) -> dict[str, Any]:
    """Return a run's figures on these examples, as a baseline stores them.

    `all_rows` has the short hash of each row of the data. With `with_texts`, outputs are stored as text, not hashes.
    """
    columns: Columns = {"id": [_shown_id(example) for example in examples]}
    for role in reversed(run.models):
        columns |= _columns_of(run.models[role], PREFIXES[role], with_texts or run.texts_are_targets)
    if run.losses.target:
        columns["loss"] = run.losses.target
    if run.losses.divergence:
        columns["divergence"] = run.losses.divergence
    keys = numbered(example.identity for example in examples)
    lines = zip(*columns.values(), strict=True)
    stored: dict[str, Any] = {}
    if run.repeats:
        stored["repeats"] = {role: _repeat_to_json(repeat) for role, repeat in run.repeats.items()}
    if run.texts_are_targets:
        stored["texts_are_targets"] = True
    stored["columns"] = list(columns)
    stored["rows"] = {key: list(line) for key, line in zip(keys, lines, strict=True)}
    stored["unscored"] = None if all_rows is None else _unscored(all_rows, examples)
    return stored


def from_json(baseline: dict[str, Any], metrics: Sequence[MetricScale] = ()) -> Measurement:
    """Read every row of a baseline that has passed through `migrate.load`, on these metrics or on its first."""
    metrics = metrics or [MetricScale(baseline["summary"]["metric"])]
    mode = mode_of_signature(baseline["signature"])
    keys = list(baseline["rows"])
    columns = _read_columns(baseline)
    first_look = baseline.get("first_look")
    repeats = baseline.get("repeats", {})
    return Measurement(
        metrics=tuple(metrics),
        keys=keys,
        candidate=_read_scores(columns, PREFIXES["pruned"], metrics),
        reference=None if mode == "alone" else _read_scores(columns, PREFIXES["dense"], metrics),
        losses=Losses(_read_losses(columns, "loss"), _read_losses(columns, "divergence")),
        mode=mode,
        texts_are_targets=bool(baseline.get("texts_are_targets")),
        repeats={role: _read_repeat(stored) for role, stored in repeats.items()},
        first_look=FirstLook(keys[: first_look["examples"]], dict(first_look["outputs"])) if first_look else None,
    )


def known_rows(baseline: dict[str, Any], planned: Sequence[int]) -> KnownRows:
    """Return a baseline's rows, for a run with looks of the `planned` sizes. New rows get up to half the last look."""
    keys = list(baseline["rows"])
    ids = {key: str(row_id) for key, row_id in zip(keys, _read_columns(baseline)["id"], strict=True) if row_id}
    is_format_1 = "first_look" in baseline
    unscored = None  # stays None if the baseline does not say which other rows the data had
    if baseline["unscored"] is not None:
        unscored = frozenset(int(word, 16) for line in baseline["unscored"].values() for word in line.split())
    elif is_format_1 and len(keys) not in (*planned, baseline["first_look"]["examples"]):
        unscored = frozenset()  # the baseline's run stopped short of a look, so it scored every row
    elif is_format_1 and len(keys) < planned[0]:
        unscored = frozenset()
    asked = [str(column) for column in baseline["asked"]] if "asked" in baseline else None
    return KnownRows(keys, ids, unscored, asked, "whole row" if is_format_1 else "identity", planned[-1])


def _shown_id(example: Example) -> str | None:
    """Return the row's id, or None if it is known only by a hash."""
    unnumbered_key = example.key.partition("-")[0]  # a repeated row's key is KEY-2
    return None if example.id == unnumbered_key else clipped(example.id, ID_LENGTH)


def _columns_of(scores: Scores, prefix: str, with_texts: bool) -> Columns:
    """Return one model's columns, each with `prefix` before its name."""
    rows = range(len(scores.tokens))
    columns: Columns = {
        "score": [round(score, DIGITS) for score in scores.score] if scores.first.stats else scores.score,
        "tokens": scores.tokens,
        "defects": [" ".join(name for name, flags in scores.defects.items() if flags[row]) for row in rows],
    }
    if scores.first.stats:
        columns["stats"] = scores.first.stats
    for name, other in list(scores.metrics.items())[1:]:
        if other.stats:
            columns[f"stats:{name}"] = other.stats
        else:
            columns[f"score:{name}"] = other.score
    for name, of_metric in scores.metrics.items():
        if of_metric.faults:
            columns[f"faults:{name}"] = of_metric.faults
    if scores.calls:
        columns["calls"] = scores.calls
    if with_texts and scores.texts:
        columns["text"] = scores.texts
    else:
        columns["output"] = scores.outputs
    return {prefix + name: cells for name, cells in columns.items()}


def _unscored(all_rows: Iterable[int], examples: Sequence[Example]) -> dict[str, str]:
    """Return the short hashes of the rows that were not scored, in numbered lines."""
    scored = Counter(short_hash(example.identity) for example in examples)
    left = Counter(all_rows) - scored  # a row may have a twin that was scored
    words = [f"{row:08x}" for row in sorted(left)]
    starts = range(0, len(words), HASHES_PER_LINE)
    return {str(start): " ".join(words[start : start + HASHES_PER_LINE]) for start in starts}


def _read_columns(baseline: dict[str, Any]) -> Columns:
    if not baseline["rows"]:
        raise ValueError("it has no rows")
    cells = zip(*baseline["rows"].values(), strict=True)
    return {name: list(column) for name, column in zip(baseline["columns"], cells, strict=True)}


def _read_scores(columns: Columns, prefix: str, metrics: Sequence[MetricScale]) -> Scores:
    first, *others = metrics
    first_stats = _read_stats(columns[f"{prefix}stats"]) if first.aggregate else None
    by_metric = {first.name: MetricRows([float(score) for score in columns[f"{prefix}score"]], first_stats)}
    for metric in others:
        if metric.aggregate:
            by_metric[metric.name] = MetricRows.of(metric, _read_stats(columns[f"{prefix}stats:{metric.name}"]))
        else:
            by_metric[metric.name] = MetricRows([float(score) for score in columns[f"{prefix}score:{metric.name}"]])
    for name, rows in by_metric.items():
        by_metric[name] = replace(rows, faults=_read_names(columns, f"{prefix}faults:{name}"))
    texts = [str(text) for text in columns[f"{prefix}text"]] if f"{prefix}text" in columns else None
    defect_cells = columns[f"{prefix}defects"]
    return Scores(
        metrics=by_metric,
        tokens=[int(count) for count in columns[f"{prefix}tokens"]],
        defects={defect: [int(defect in cell.split()) for cell in defect_cells] for defect in DEFECTS},
        outputs=[output_hash(text) for text in texts] if texts else [str(cell) for cell in columns[f"{prefix}output"]],
        texts=texts,
        calls=_read_names(columns, f"{prefix}calls"),
    )


def _read_names(columns: Columns, name: str) -> list[list[str]] | None:
    """Return a column that has a list of names for each row, or None if there is no such column."""
    return [[str(entry) for entry in cell] for cell in columns[name]] if name in columns else None


def _read_stats(column: list[Any]) -> list[Stats]:
    return [[float(value) for value in row] for row in column]


def _repeat_to_json(repeat: Repeat) -> dict[str, Any]:
    stored = asdict(repeat)
    for optional in ("other_spreads", "changed_calls", "changed_tools"):
        if not stored[optional]:
            del stored[optional]
    return stored


def _read_repeat(stored: dict[str, Any]) -> Repeat:
    others = {str(name): float(spread) for name, spread in stored.get("other_spreads", {}).items()}
    changed_calls = int(stored.get("changed_calls", 0))
    changed_tools = int(stored.get("changed_tools", 0))
    return Repeat(
        int(stored["rows"]), int(stored["changed"]), float(stored["spread"]), others, changed_calls, changed_tools
    )


def _read_losses(columns: Columns, name: str) -> list[float] | None:
    """Return a column of losses, or None if the column or any of its values is missing."""
    values = columns.get(name)
    return None if values is None or None in values else [float(value) for value in values]
