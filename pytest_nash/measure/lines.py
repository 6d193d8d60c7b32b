"""The scored rows as a report gives them: a summary of each metric, and a line for each example."""

from collections.abc import Sequence

from pytest_nash.core.metric import Metric
from pytest_nash.core.results import ExampleJson, MetricSummary
from pytest_nash.core.roles import by_role, stored_pair
from pytest_nash.gate import summaries
from pytest_nash.gate.measurement import Measurement
from pytest_nash.measure.scoring import Scored
from pytest_nash.measure.usage import steps
from pytest_nash.suite.known_rows import numbered
from pytest_nash.suite.schema.suite import Suite


def metric_summaries(metrics: Sequence[Metric], run: Measurement, scored: Scored) -> dict[str, MetricSummary]:
    """Summarise each metric, with the signature to publish beside it if it has one."""
    target_counts = {len(example.targets) for example in scored.examples}
    # A signature cites the number of targets a row, which is None if the rows differ in it.
    common_count = min(target_counts) if len(target_counts) == 1 else None
    by_metric = {}
    for metric in metrics:
        by_metric[metric.name] = summaries.of_metric(run.on(metric))
        signature = metric.cite(common_count) if metric.cite else metric.signature
        if signature:
            by_metric[metric.name]["signature"] = signature
    return by_metric


def example_lines(
    suite: Suite, metrics: Sequence[Metric], candidate: Scored, reference: Scored | None
) -> list[ExampleJson]:
    """Return a line of the report's `examples/` for each scored example."""
    lines = [_line(suite, metrics, candidate, reference, row) for row in range(len(candidate.examples))]
    identities = numbered(example.identity for example in (reference or candidate).examples)
    for line, identity in zip(lines, identities, strict=True):
        line["identity"] = identity
    return lines


def _line(
    suite: Suite, metrics: Sequence[Metric], candidate: Scored, reference: Scored | None, row: int
) -> ExampleJson:
    """Return the line of the example at index `row`, without its identity."""
    example = (reference or candidate).examples[row]
    pair = stored_pair(reference, candidate)
    texts = {role: scored.predictions[row].output.written for role, scored in pair.items()}
    line: ExampleJson = {
        "id": example.id,
        "key": example.key,
        "input": example.input,
        "references": list(example.targets),
        "dense": texts["dense"],
        "pruned": texts["pruned"],
        "scores": {},
    }
    for metric in metrics:
        stats_by_role = {role: scored.rows[metric.name][row].stats for role, scored in pair.items()}
        line["scores"][metric.name] = {role: metric.row_score(stats) for role, stats in stats_by_role.items()}
    candidate_scores = {name: rows[row] for name, rows in candidate.rows.items()}
    corpus_stats = {metric.name: list(candidate_scores[metric.name].stats) for metric in metrics if metric.aggregate}
    if corpus_stats:
        line["stats"] = corpus_stats
    explanations = {name: score.explanation for name, score in candidate_scores.items() if score.explanation}
    if explanations:
        line["explanations"] = explanations
    quotes = {name: score.quote for name, score in candidate_scores.items() if score.quote}
    if quotes:
        line["quotes"] = quotes
    evidence = {name: score.evidence for name, score in candidate_scores.items() if score.evidence}
    if evidence:
        line["evidence"] = evidence
    if example.audio:
        clip = f"[{example.audio.name}]"
        line["input"] = f"{clip} {example.input}" if example.input else clip
    if example.slice:
        line["slice"] = example.slice
    if suite.spec.answer:
        line["answers"] = {role: suite.answer(text) for role, text in texts.items()}
    outputs = {role: scored.predictions[row].output for role, scored in by_role(reference, candidate).items()}
    reasoning = {role: output.reasoning for role, output in outputs.items() if output.reasoning}
    if reasoning:
        line["reasoning"] = reasoning
    finish_reasons = {role: output.finish_reason for role, output in outputs.items() if output.finish_reason}
    if finish_reasons:
        line["finish_reasons"] = finish_reasons
    traces = {role: output.trace for role, output in outputs.items() if output.trace}
    if traces:
        line["steps"] = {role: steps(trace) for role, trace in traces.items()}
        line["notes"] = {role: list(trace.notes) for role, trace in traces.items()}
    return line
