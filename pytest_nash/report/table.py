"""The closing table and the notes below it."""

from collections.abc import Sequence

from pytest_nash.report import breakdown
from pytest_nash.report.run import Row, Run

HEADER = ("suite", "data", "sparsity", "metric", "dense", "pruned", "retention", "speedup", "verdict", "held to")
FLAGS = {"weak_dense": "weak dense", "cut_off": "cut off", "not_checked": "not checked"}
FORMS = {"quality": {"baseline": "{:.3f}", "floor": "{:.0%}"}, "speed": {"baseline": "{:.2f}x", "floor": "{:.2f}x"}}


def groups(results: Sequence[Row]) -> list[dict[str, Row]]:
    """For each suite and sparsity, its items by kind."""
    grouped: dict[tuple[str, str], dict[str, Row]] = {}
    for result in results:
        grouped.setdefault((result["suite"], result["variant"]), {})[result["kind"]] = result
    return list(grouped.values())


def rows(results: Sequence[Row]) -> list[tuple[str, ...]]:
    return list(map(_cells, groups(results)))


def closing(run: Run) -> list[str]:
    """What a terminal shows."""
    return [*table(run.results), "", *notes(run.results), run.headline] if run.results else [run.headline]


def table(results: Sequence[Row]) -> list[str]:
    lines = _aligned([HEADER, *rows(results)])
    for caption, own in comparisons(results):
        lines += ["", caption, *_aligned(own)]
    return lines


def comparisons(results: Sequence[Row]) -> list[tuple[str, list[tuple[str, ...]]]]:
    """Captions and tables: slices, strategies, and published figures below this run's."""
    suites: dict[str, list[dict[str, Row]]] = {}
    for items in groups(results):
        if any(item.get("published") for item in items.values()):
            suites.setdefault(next(iter(items.values()))["suite"], []).append(items)
    published = [_comparison(suite, own) for suite, own in suites.items()]
    return [*breakdown.slices(results), *breakdown.strategies(results), *published]


def _comparison(suite: str, variants: Sequence[dict[str, Row]]) -> tuple[str, list[tuple[str, ...]]]:
    published = next(item["published"] for item in variants[0].values() if item.get("published"))
    found: dict[str, tuple[float | None, float | None]] = {}
    for items in variants:
        scores = items.get("quality", {}).get("metrics", {}).get(published["metric"], {})
        speedup = items.get("speed", {}).get("speedup", {}).get("value")
        found |= {"dense": (scores["dense"], None)} if scores else {}
        found[next(iter(items.values()))["variant"]] = scores.get("pruned"), speedup
    figures = [("this run", name, *own) for name, own in found.items()]
    figures += [("published", own["model"], own["score"], own["speedup"]) for own in published["results"]]
    cells = [
        (origin, name, "-" if score is None else f"{score:.3f}", f"{speedup:.2f}x" if speedup else "-")
        for origin, name, score, speedup in figures
    ]
    return f"{suite}, beside {published['source']}", [("from", "model", published["metric"], "speedup"), *cells]


def _aligned(lines: Sequence[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in lines]


def _cells(items: dict[str, Row]) -> tuple[str, ...]:
    quality, speed = items.get("quality", {}), items.get("speed", {})
    either = speed | {key: value for key, value in quality.items() if value}
    data, sparsity = either.get("data"), either.get("sparsity")
    scores = ["-"] * 4
    if quality.get("metrics"):
        name, metric = next(iter(quality["metrics"].items()))
        kept = (
            "-"
            if metric["retention"] is None
            else "{:.0%} ({:.0%}-{:.0%})".format(metric["retention"], *metric["interval"])
        )
        name += f" (chance {quality['chance']:.2f})" if quality.get("slices") and quality["chance"] else ""
        scores = [name, f"{metric['dense']:.3f}", f"{metric['pruned']:.3f}", kept + _flags(quality)]
    verdicts = {kind: item["verdict"] for kind, item in items.items()}
    agreed = len(verdicts) == 2 and len(set(verdicts.values())) == 1
    return (
        _name(either),
        (data["source"] + (f" {data['examples']}" if quality.get("data") else "")) if data else "-",
        f"{sparsity['achieved']:.3f}" if sparsity and sparsity["achieved"] is not None else "-",
        *scores,
        f"{speed['speedup']['value']:.2f}x{_flags(speed)}" if speed.get("speedup") else "-",
        verdicts["quality"] if agreed else ", ".join(f"{kind} {verdict}" for kind, verdict in verdicts.items()),
        _held_to(items),
    )


def _held_to(items: dict[str, Row]) -> str:
    """What the verdicts rest on: the baselines' score and speedup, and the floors under retention and speedup."""
    limits = {kind: items[kind]["held_to"] for kind in FORMS if "held_to" in items.get(kind, {})}

    def shown(kind: str, name: str) -> str:
        rows = limits[kind].get("examples") if name == "baseline" else None
        fewer = f" ({rows} rows)" if rows and rows < items[kind]["data"]["examples"] else ""
        return FORMS[kind][name].format(limits[kind][name]) + fewer

    parts = [
        f"{name} {', '.join(values)}"
        for name in ("baseline", "floor")
        if (values := [shown(kind, name) for kind in limits if limits[kind][name] is not None])
    ]
    return "; ".join(parts) or ("nothing" if limits else "-")


def _name(result: Row) -> str:
    return " ".join(filter(None, [result["suite"], result.get("strategy")]))


def _flags(result: Row) -> str:
    return f" [{', '.join(FLAGS.get(flag, flag) for flag in result['flags'])}]" if result["flags"] else ""


def _follow_ups(result: Row) -> list[str]:
    return [
        f"{name} of {own['examples']} follow-up(s) is {own['dense']:.3f} dense, {own['pruned']:.3f} pruned"
        for name, own in result.get("metrics", {}).items()
        if "examples" in own
    ]


def notes(results: Sequence[Row]) -> list[str]:
    """The pruned shapes, the notices, and why each item that neither passed nor failed did not."""
    shapes: dict[str, list[float]] = {}
    notices: dict[str, dict[str, None]] = {}
    messages = []
    for result in results:
        if (sparsity := result.get("sparsity")) and sparsity["achieved"] is not None:
            layers = ", ".join(map(str, sparsity["decoder_layers"]))
            kept_width, width = sparsity.get("hidden", (0, 0))
            layers += f" and {kept_width} of {width} hidden dimensions" if kept_width < width else ""
            shapes.setdefault(f"{result['variant']} keeps decoder layers {layers}", []).append(sparsity["encoder"])
        for notice in (*result["notices"], *_follow_ups(result)):
            notices.setdefault(notice, {})[_name(result)] = None
        if result["verdict"] in ("new", "inconclusive", "skipped"):
            message = result["message"].replace(f"{result['suite']}: ", f"{_name(result)}: ", 1)
            messages.append(f"{result['verdict'].upper()} {result['kind']} {message}")
    kept = [f"{shape}, with encoder sparsity {sum(shares) / len(shares):.0%}" for shape, shares in shapes.items()]
    return [*kept, *(f"note: {', '.join(suites)}: {notice}" for notice, suites in notices.items()), *messages]
