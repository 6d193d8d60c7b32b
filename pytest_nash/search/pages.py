"""What a search shows: its lines on the terminal, its report, and its model's card."""

from pytest_nash.core.estimate import Estimate
from pytest_nash.core.text import shown_size
from pytest_nash.report import charts, html, markdown
from pytest_nash.search.makers.maker import Usage
from pytest_nash.search.record import Search, Trial
from pytest_nash.suite.schema.suite import Suite

Table = tuple[str, list[list[str]]]  # a caption, and rows of which the first is the header
OUTCOMES = {"pass": "Confirmed", "fail": "Failed", "inconclusive": "Undecided"}
BETTER = {"latency": "faster", "size": "smaller"}
VERBS = {"pass": "keeps", "fail": "does not keep", "inconclusive": "may not keep"}


def progress(trial: Trial, keep: float) -> str:
    """Return the line that is printed once a trial has been timed or scored."""
    parts = []
    if trial.size:
        parts.append(_format_size(trial.size))
    if trial.divergence is not None:
        parts.append(f"diverges by {_format_divergence(trial.divergence)}")
    if trial.speedup:
        parts.append(_format_speedup(trial.speedup))
    if trial.retention:
        parts.append(f"keeps {_format_share(trial.retention)}")
    parts.append(_outcome(trial, keep))
    return f"{trial.name}: {', '.join(parts)}"


def headline(search: Search) -> str:
    """Return a finished search's verdict, with the chosen model and its speed on the first suite."""
    if search.choice is None:
        unless = ", other than any that is ruled out" if any(trial.problem for trial in search.trials) else ""
        return f"Failed: no form of {search.model} that was tried is {BETTER[search.minimize]}{unless}"
    chosen = search.trials[search.choice]
    size = ""
    if search.minimize == "size":
        size = f", has {_format_size(chosen.size)}"
        size += f" in place of {_format_size(search.size)}" if search.size else ""
    on_first_suite = [timing for timing in search.timings if timing.suite == search.timings[0].suite]
    speed = " and ".join(f"{timing.speedup.value:.2f}x at batch {timing.batch_size}" for timing in on_first_suite)
    outcome = OUTCOMES[str(search.verdict)]
    return f"{outcome}: {chosen.name} {_claim(search)}{size}, and runs {speed}"


def _claim(search: Search) -> str:
    """Return what the verdict says of the chosen model's quality, such as "keeps 97%"."""
    with_verdict = [confirmation for confirmation in search.confirmations if confirmation.verdict == search.verdict]
    deciding = with_verdict[0] if with_verdict else None
    if deciding and deciding.limit:
        verb = "misses" if search.verdict == "fail" else "may miss"
        return f"{verb} the {deciding.limit} of {deciding.suite}"
    claim = f"{VERBS[str(search.verdict)]} {100 * search.keep:g}%"
    if deciding and deciding.held_back_by:
        claim += f" of {deciding.held_back_by}"
    return claim


def terminal(search: Search) -> list[str]:
    """Return the lines that are printed at the end of a search."""
    lines = []
    for caption, rows in _tables(search):
        lines.append(caption)
        lines += _align_columns(rows)
        lines.append("")
    return [*lines, *_remarks(search), headline(search)]


def _align_columns(rows: list[list[str]]) -> list[str]:
    """Return a table's rows as indented lines, with each column padded to one width."""
    columns = zip(*rows, strict=True)
    widths = [max(len(cell) for cell in column) for column in columns]
    lines = []
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  " + "  ".join(cells).rstrip())
    return lines


def report(search: Search) -> str:
    """Return the content of report.html."""
    introduction = f"Speedups are over {search.model}, on {search.device}. Brackets hold 95% intervals."
    return html.template("search").render(
        title=headline(search),
        verdict=search.verdict,
        lines=[introduction, *_remarks(search)],
        chart=_chart(search),
        tables=_tables(search),
        command=search.command,
    )


def _chart(search: Search) -> str | None:
    """Draw the trials' retention against their speedup or size. Return None if none has one."""
    points: list[tuple[str, Estimate, Estimate | None]] = []
    chosen_point = None
    for index, trial in enumerate(search.trials):
        megabytes = Estimate(*[trial.size / 1e6] * 3) if trial.size else None
        place = trial.speedup if search.minimize == "latency" else megabytes
        is_screened_out = trial.divergence is not None and trial.retention is None  # so many would hide the rest
        if place is None or is_screened_out:
            continue
        if index == search.choice:
            chosen_point = len(points)
        points.append((_label(trial), place, trial.retention))
    return charts.frontier(points, search.keep, chosen_point, search.minimize == "size") if points else None


def _label(trial: Trial) -> str:
    """Return a trial's label in the chart. Pruned trials lie close together, so only the table names their form."""
    return f"pruned to {trial.sparsity:.2f}" if trial.gain else trial.name


def card(search: Search, usage: Usage) -> str:
    """Return the text of the chosen model's README.md."""
    lines = [
        "---",
        f"library_name: {usage.library}",
        "tags: [pytest-nash]",
        "---",
        f"\n# {markdown.escape(headline(search))}\n",
        markdown.escape(f"A {BETTER[search.minimize]} form of {search.model}, whose licence applies."),
        markdown.escape(f"It was measured on {search.device}."),
    ]
    for caption, rows in _tables(search)[1:]:  # all but the table of trials
        lines.append(f"\n{caption}:\n\n{markdown.table(rows)}")
    lines.append("\nRetention is its score over that model's. Brackets hold 95% intervals.\n")
    for remark in _remarks(search):
        lines.append(f"- {markdown.escape(remark)}")
    return "\n".join([*lines, *usage.lines]) + "\n"


def title(suite: Suite) -> str:
    """Return a suite's name, followed by that of its strategy if it has one."""
    return f"{suite.name}-{suite.strategy_name}" if suite.strategy_name else suite.name


def _tables(search: Search) -> list[Table]:
    """Return the tables of the trials, the confirmations and the timings. What is empty is left out."""
    tables = [_trials_table(search), _confirmations_table(search), _timings_table(search)]
    return [(caption, _without_empty_columns(rows)) for caption, rows in tables if len(rows) > 1]


def _without_empty_columns(rows: list[list[str]]) -> list[list[str]]:
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]


def _trials_table(search: Search) -> Table:
    rows = [["model", "size", "divergence", "speedup", "retention", "outcome"]]
    for index, trial in enumerate(search.trials):
        outcome = _outcome(trial, search.keep)
        if index == search.choice:
            outcome += ", chosen"
        figures = [_format_size(trial.size), _format_divergence(trial.divergence)]
        rows.append([trial.name, *figures, _format_speedup(trial.speedup), _format_share(trial.retention), outcome])
    return "Trials, on held-out training rows", rows


def _confirmations_table(search: Search) -> Table:
    rows = [["suite", "rows", "metric", "retention", "verdict"]]
    for confirmation in search.confirmations:
        retention = _format_share(confirmation.retention)
        verdict = f"fail, on {confirmation.held_back_by}" if confirmation.held_back_by else confirmation.verdict
        rows.append([confirmation.suite, f"{confirmation.rows:,}", confirmation.metric, retention, verdict])
        for other in confirmation.other_metrics:
            verdict = "pass" if other.retention.value >= search.keep else "fail"
            rows.append(["", "", other.metric, _format_share(other.retention), verdict])
    return "The choice, on validation rows", rows


def _timings_table(search: Search) -> Table:
    plain_form = None if search.choice is None else search.trials[search.choice].form.plain
    rows = [["suite", "batch", "speedup", "over its form unpruned", f"over plain {plain_form}"]]
    for timing in search.timings:
        estimates = (timing.speedup, timing.over_unpruned, timing.over_plain)
        speedups = [_format_speedup(estimate) for estimate in estimates]
        rows.append([timing.suite, str(timing.batch_size), *speedups])
    return "Its speed", rows


def _outcome(trial: Trial, keep: float) -> str:
    """Return whether a trial qualifies, or why it does not, in words."""
    if trial.problem or trial.missed:
        return f"ruled out: {trial.problem or trial.missed}"
    if trial.outlook is None:
        return "not scored"
    if trial.qualifies(keep):
        return "qualifies"
    other = trial.lowest_other
    if other and other.retention.value < trial.outlook:
        return f"held back by {other.metric} on {other.suite}, of which it keeps {other.retention.value:.1%}"
    return f"too risky: its interval would start at {trial.outlook:.1%}"


def _remarks(search: Search) -> list[str]:
    """Return the search's notices, and the message of each suite that did not confirm the choice."""
    remarks = list(search.notices)
    for confirmation in search.confirmations:
        if confirmation.verdict != "pass":
            remarks.append(f"{confirmation.suite}: {confirmation.message}")
    return remarks


def _format_speedup(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    return f"{estimate.value:.2f}x ({estimate.low:.2f}-{estimate.high:.2f})"


def _format_share(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    return f"{estimate.value:.1%} ({100 * estimate.low:.1f}-{100 * estimate.high:.1f})"


def _format_size(size: int | None) -> str:
    return "" if size is None else shown_size(size)


def _format_divergence(divergence: float | None) -> str:
    return "" if divergence is None else f"{divergence:.4f}"
