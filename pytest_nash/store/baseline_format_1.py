"""Convert a baseline of format 1 to the layout of format 2.

Its `format` stays 1, as the keys of its rows are still those of format 1.
"""

from statistics import fmean, median
from typing import Any

Document = dict[str, Any]

CLOCK = 2  # a speed baseline without this mark was timed by a clock that depended on the stack's depth
OLD_CLOCK_BIAS = 1.2  # the most by which that clock overstated a speedup
NOT_IN_SIGNATURE = ("name", "suite", "examples", "rows")  # the folders give the first two
# The cells of a row in format 1, in order.
CELLS = ("reference_score", "reference_tokens", "reference_defects", "score", "tokens", "defects", "loss", "divergence")


def upgraded(old: Document) -> Document:
    """Return the baseline in today's form. `first_look` keeps format 1's hashes of the rows and the outputs."""
    signature = old["signature"]
    default_revision = 1 if old.get("corrected") else 0
    common = {
        "format": 1,
        "signature": {key: value for key, value in signature.items() if key not in NOT_IN_SIGNATURE},
        "provenance": old["provenance"],
        "revision": old.get("revision", default_revision),
        "first_look": {"examples": signature["examples"], "rows": signature["rows"], "outputs": old.get("outputs")},
    }
    is_alone = signature["method"] == "none"
    if signature["kind"] == "speed":
        return common | _speed(old, is_alone)
    return common | _quality(old)


def _speed(old: Document, is_alone: bool) -> Document:
    reference = old["seconds"]["dense"]
    candidate = old["seconds"]["pruned"]
    if len(reference) != len(candidate) or min(reference + candidate) <= 0:
        raise ValueError("its rounds are not pairs of positive numbers")
    summary = {"latency_s": median(candidate), "rounds": len(candidate)}
    if not is_alone:
        rounds = zip(reference, candidate, strict=True)
        summary["speedup"] = median(reference_s / candidate_s for reference_s, candidate_s in rounds)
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
    # Format 1 has no id for a row, and no hash for each output.
    rows: dict[str, list[Any]] = {key: [None, *line, "", ""] for key, line in old["examples"].items()}
    if "stats" in old:
        columns += ["reference_stats", "stats"]
        rows = {key: line + old["stats"][key] for key, line in rows.items()}
    if "texts" in old:
        columns.append("text")
        rows = {key: [*line, old["texts"][key]] for key, line in rows.items()}
    score_column = columns.index("score")
    score = fmean(line[score_column] for line in rows.values())
    if old["signature"].get("error_rate"):
        score = 1 - score
    return {
        "summary": {"metric": old["metric"], "score": score, "rows": len(rows)},
        "texts_are_targets": "texts" in old,
        "columns": columns,
        "rows": rows,
        "unscored": None,
    }
