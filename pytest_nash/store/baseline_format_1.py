"""Reading a baseline of format 1 as one of format 2. It keeps its `format` number, as its rows have other keys."""

from statistics import fmean, median
from typing import Any

Document = dict[str, Any]

CLOCK = 2  # a speed baseline without this mark was timed by a clock that depended on the caller's depth
OLD_CLOCK_BIAS = 1.2  # the most by which that clock overstated a speedup
NOT_IN_SIGNATURE = ("name", "suite", "examples", "rows")  # the folders give the first two
CELLS = ("reference_score", "reference_tokens", "reference_defects", "score", "tokens", "defects", "loss", "divergence")


def upgraded(old: Document) -> Document:
    """Return the baseline in today's form. `first_look` keeps the hashes by which it knew its rows and outputs."""
    signature = old["signature"]
    common = {
        "format": 1,
        "signature": {key: value for key, value in signature.items() if key not in NOT_IN_SIGNATURE},
        "provenance": old["provenance"],
        "revision": old.get("revision", 1 if old.get("corrected") else 0),
        "first_look": {"examples": signature["examples"], "rows": signature["rows"], "outputs": old.get("outputs")},
    }
    is_alone = signature["method"] == "none"
    return common | (_speed(old, is_alone) if signature["kind"] == "speed" else _quality(old))


def _speed(old: Document, is_alone: bool) -> Document:
    reference = old["seconds"]["dense"]
    candidate = old["seconds"]["pruned"]
    if len(reference) != len(candidate) or min(reference + candidate) <= 0:
        raise ValueError("its rounds are not pairs of positive numbers")
    summary = {"latency_s": median(candidate), "rounds": len(candidate)}
    if not is_alone:
        summary["speedup"] = median(first / second for first, second in zip(reference, candidate, strict=True))
    return {
        "summary": summary,
        "speedup_bias": None if old.get("clock") == CLOCK else OLD_CLOCK_BIAS,
        "timed": [],
        "words": None,
        "lengths": old["lengths"],
        "seconds": {"pruned": candidate} if is_alone else old["seconds"],
    }


def _quality(old: Document) -> Document:
    columns = ["id", *CELLS, "reference_output", "output"]
    rows: dict[str, list[Any]] = {key: [None, *line, "", ""] for key, line in old["examples"].items()}
    if "stats" in old:
        columns += ["reference_stats", "stats"]
        rows = {key: line + old["stats"][key] for key, line in rows.items()}
    if "texts" in old:
        columns.append("text")
        rows = {key: [*line, old["texts"][key]] for key, line in rows.items()}
    score = fmean(line[columns.index("score")] for line in rows.values())
    if old["signature"].get("error_rate"):
        score = 1 - score
    return {
        "summary": {"metric": old["metric"], "score": score, "rows": len(rows)},
        "texts_are_targets": "texts" in old,
        "columns": columns,
        "rows": rows,
        "unscored": None,
    }
