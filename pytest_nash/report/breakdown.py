"""Tables that take a suite apart: its slices, and its prompting strategies side by side."""

from collections.abc import Sequence
from statistics import fmean

from pytest_nash.report.run import Row

Table = tuple[str, list[tuple[str, ...]]]  # a caption, and cells below a header
SIDES = ("dense", "pruned")


def slices(results: Sequence[Row]) -> list[Table]:
    def table(result: Row) -> Table:
        lines: list[tuple[str, ...]] = [("slice", "examples", "chance", *SIDES, "baseline")]
        for name, own in result["slices"].items():
            scores = ("{:.3f} ({:.2f}-{:.2f})".format(own[side], *own[f"{side}_interval"]) for side in SIDES)
            lines.append((name, str(own["examples"]), _shown(own["chance"]), *scores, _shown(own["baseline"])))
        return f"{result['suite']}, {result['variant']}: {next(iter(result['metrics']))} by slice", lines

    return [table(result) for result in results if result.get("slices")]


def strategies(results: Sequence[Row]) -> list[Table]:
    models: dict[tuple[str, str], list[Row]] = {}
    for result in results:
        if result.get("metrics"):
            strategy = result.get("strategy")
            variant = result["variant"].removesuffix(f"-{strategy}") if strategy else result["variant"]
            models.setdefault((result["suite"], variant), []).append(result)
    return [(f"{suite}, {variant}: strategies", _compared(own)) for (suite, variant), own in models.items() if own[1:]]


def _compared(results: Sequence[Row]) -> list[tuple[str, ...]]:
    lines: list[tuple[str, ...]] = [("model", "strategy", "mean", "gain", "mean rank")]
    wholes = [next(iter(result["metrics"].values())) for result in results]
    parts = [
        list(result["slices"].values()) if result.get("slices") else [whole]
        for result, whole in zip(results, wholes, strict=True)
    ]
    for side in SIDES:
        ranks = [_ranks([own[side] for own in rivals]) for rivals in zip(*parts, strict=False)]
        for place, (result, whole) in enumerate(zip(results, wholes, strict=True)):
            gain = f"{whole[side] - wholes[0][side]:+.3f}" if place else "-"
            rank = f"{fmean(own[place] for own in ranks):.2f}"
            lines.append((side, result.get("strategy") or "zero-shot", f"{whole[side]:.3f}", gain, rank))
    return lines


def _ranks(scores: Sequence[float]) -> list[float]:
    """1 for the best. Equal scores share their places."""
    return [sum(other > score for other in scores) + (1 + scores.count(score)) / 2 for score in scores]


def _shown(score: float | None) -> str:
    return "-" if score is None else f"{score:.3f}"
