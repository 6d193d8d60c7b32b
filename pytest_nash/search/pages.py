"""What a search shows: its lines on the terminal, its report, and its model's card."""

from collections.abc import Sequence

from pytest_nash.core.results import Estimate
from pytest_nash.export import usage
from pytest_nash.report import charts, html, markdown
from pytest_nash.search.record import Search, Trial
from pytest_nash.suite.schema.suite import Suite

Table = tuple[str, list[list[str]]]  # a caption, and rows of which the first is the header
OUTCOMES = {"pass": "Confirmed", "fail": "Failed", "inconclusive": "Undecided"}
VERBS = {"pass": "keeps", "fail": "does not keep", "inconclusive": "may not keep"}


def progress(trial: Trial, keep: float) -> str:
    """Return the line that is printed once a trial has been timed or scored."""
    parts = []
    if trial.speedup:
        parts.append(_format_speedup(trial.speedup))
    if trial.retention:
        parts.append(f"keeps {_format_share(trial.retention)}")
    parts.append(_outcome(trial, keep))
    return f"{trial.name}: {', '.join(parts)}"


def headline(search: Search) -> str:
    """Return a finished search's verdict, with the chosen model and its speed on the first suite."""
    if search.choice is None:
        return f"Failed: no form of {search.model} that was tried is faster"
    name = search.trials[search.choice].name
    on_first_suite = [timing for timing in search.timings if timing.suite == search.timings[0].suite]
    speed = " and ".join(f"{timing.speedup.value:.2f}x at batch {timing.batch_size}" for timing in on_first_suite)
    outcome = OUTCOMES[str(search.verdict)]
    return f"{outcome}: {name} {_claim(search)}, and runs {speed}"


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
    """Draw the timed trials' retention against their speedup. Return None if no trial was timed."""
    points: list[tuple[str, Estimate, Estimate | None]] = []
    chosen_point = None
    for index, trial in enumerate(search.trials):
        if trial.speedup is None:
            continue
        if index == search.choice:
            chosen_point = len(points)
        points.append((_label(trial), trial.speedup, trial.retention))
    return charts.frontier(points, search.keep, chosen_point) if points else None


def _label(trial: Trial) -> str:
    """Return a trial's label in the chart. Pruned trials lie close together, so only the table names their form."""
    return f"pruned to {trial.sparsity:.2f}" if trial.gain else trial.name


def card(search: Search, loading: usage.Loading, suites: Sequence[Suite], family: str) -> str:
    """Return the text of the chosen model's README.md."""
    lines = [
        "---",
        f"library_name: {loading.form}",
        "tags: [pytest-nash]",
        "---",
        f"\n# {markdown.escape(headline(search))}\n",
        markdown.escape(f"A faster form of {search.model}, whose licence applies. It was measured on {search.device}."),
    ]
    for caption, rows in _tables(search)[1:]:  # all but the table of trials
        lines.append(f"\n{caption}:\n\n{markdown.table(rows)}")
    lines.append("\nRetention is its score over that model's. Brackets hold 95% intervals.\n")
    for remark in _remarks(search):
        lines.append(f"- {markdown.escape(remark)}")
    for suite in suites:
        prompt = suite.text_template(family)
        lines += usage.section(title(suite), loading, prompt, suite.decoding, suite.choices(family))
    return "\n".join(lines) + "\n"


def title(suite: Suite) -> str:
    """Return a suite's name, followed by that of its strategy if it has one."""
    return f"{suite.name}-{suite.strategy_name}" if suite.strategy_name else suite.name


def _tables(search: Search) -> list[Table]:
    """Return the tables of the trials, the confirmations and the timings. A table without rows is left out."""
    tables = [_trials_table(search), _confirmations_table(search), _timings_table(search)]
    return [(caption, rows) for caption, rows in tables if len(rows) > 1]


def _trials_table(search: Search) -> Table:
    rows = [["model", "speedup", "retention", "outcome"]]
    for index, trial in enumerate(search.trials):
        outcome = _outcome(trial, search.keep)
        if index == search.choice:
            outcome += ", chosen"
        rows.append([trial.name, _format_speedup(trial.speedup), _format_share(trial.retention), outcome])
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
    if trial.problem:
        return f"ruled out: {trial.problem}"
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
