"""A `quality` item: read its baseline, have `quality` measure and `gate.looks` judge, and write up the result."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from statistics import fmean

from pytest_nash.core import units
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.metric import Metric
from pytest_nash.core.results import Check, ExampleJson, QualityFigures, QualityRow, Role, WorstExample
from pytest_nash.core.roles import NAMES, Mode
from pytest_nash.gate import baselines, intervals, looks, quality_baseline, quality_floor, slices, summaries
from pytest_nash.gate.looks import Judgement, LookPlan
from pytest_nash.gate.quality_baseline import QualityContext
from pytest_nash.gate.quality_record import Quality
from pytest_nash.gate.verdict import Evidence, ItemIdentity
from pytest_nash.inference.cache_keys import versions
from pytest_nash.measure.quality import QualityMeter, unknown_tokens
from pytest_nash.measure.usage import Usage
from pytest_nash.runner import corrections
from pytest_nash.runner.item import Item
from pytest_nash.runner.result import conclude
from pytest_nash.runner.signature import DECODING, STRATEGY, VOCABULARY_MAPS, identify

# The provenance that changes what a model is or is asked, as against where it ran.
INPUTS = {"weights", "prompt", "candidate_weights", "candidate_prompt", "metric_code", *STRATEGY, *DECODING}
OUTPUTS_OF = {"pruned": "dense model's", "candidate": "reference model's", "alone": "baseline's"}
CUT_TEXTS = "inputs were cut, at max_input_tokens or the model's limit"
WORST_NAMED = 3
WORST_SHOWN = 5


def run(item: Item) -> QualityRow:
    suite = item.job.suite
    first_look = item.data.sample(suite, item.first).examples
    metric = item.data.metrics(suite, first_look)[0]
    identity, first_keys = _identify(item, first_look, metric), [example.key for example in first_look]
    parse = partial(Quality.from_json, metric=metric, required=first_keys)
    old = baselines.read(identity.baseline_file, identity.signature, parse)
    changed = set(baselines.differences(old.provenance, identity.provenance)) if old else set()
    plan = _plan(item, old.measured if old else None, changed)

    references = old.measured.texts if old else None
    meter = QualityMeter(item.models, item.job.mode, suite, item.data, item.predictor, references)
    judgement = looks.judge(meter.measure, plan)
    outdated = corrections.to_scores(item, old, meter, judgement) if old else corrections.to_metric(identity, metric)
    if old and outdated:
        old = None
        plan = _plan(item, None, set())
        judgement = looks.judge(meter.measure, plan)

    now, examples = judgement.measured.run, meter.dense.examples
    figures, lines = _figures(meter, usage := meter.usage(), judgement, plan, first_keys)
    if not all(cost["calls"] for cost in figures["cost"].values()):
        raise NashError(f"the strategy '{suite.prompting.name}' never called the model. Make it yield a list of Call.")
    figures["unknown_tokens"], unspelled = unknown_tokens(item.first, examples)
    notices = [*meter.sample.notices, *(metric.notice for metric in meter.metrics), judgement.measured.weak]
    notices += [*quality_floor.flagged_defects(now).values(), *judgement.notices, quality_floor.too_few(now), unspelled]
    notices += _strategy_notices(usage, item.job.mode)
    if cut := figures["inputs_cut"]:
        what = "clips were cut, as they are longer than the model's window" if suite.spec.audio else CUT_TEXTS
        notices.append(f"{cut} of {len(examples)} {what}")
    if suite.spec.answer and (share := fmean(now.pruned.defects.get("cut_off") or [0])) > 0.5:
        notices.append(f"{share:.0%} of the outputs were cut off, perhaps before their answer: raise max_new_tokens")
    if not suite.spec.reference:
        notices.append(f"the suite has no `reference`, so the {OUTPUTS_OF[item.job.mode]} outputs serve")
    fallen = [row for row in figures["worst"] if row["since"] == "baseline"][:WORST_NAMED]
    evidence = Evidence(
        judgement.checks,
        old.provenance if old else None,
        partial(_advice, plan, len(examples), meter.sample.available),
        breakdown=now.breakdown,
        outdated=outdated,
        details={"worst": ", ".join(_fall(row, metric) for row in fallen)},
    )
    stored = (meter.as_references() if _refers_to_baseline(item) else now).to_json()
    return {**conclude(item, identity, evidence, stored, len(examples), notices), **figures, "examples": lines}


def _strategy_notices(usage: Mapping[Role, Usage], mode: Mode) -> Iterator[str]:
    if mode == "alone":
        return usage["pruned"].notices("")
    return chain(*(each.notices(f" of the {getattr(NAMES[mode], role)} model") for role, each in usage.items()))


def _fall(row: WorstExample, metric: Metric) -> str:
    before, after = (units.score(score, metric.style, digits=2) for score in (row["before"], row["after"]))
    return f"{row['id']} ({before} -> {after})"


def _refers_to_baseline(item: Item) -> bool:
    """Whether the baseline's outputs are the references. It then holds the texts of one look."""
    return item.job.mode == "alone" and not item.job.suite.spec.reference


def _identify(item: Item, examples: Sequence[Example], metric: Metric) -> ItemIdentity:
    """What a score means is a part of the signature."""
    suite = item.job.suite
    meaning = {
        "metric": metric.name,
        "corpus_metric": metric.aggregate is not None or None,
        "error_rate": metric.error_rate or None,
        "metric_settings": metric.signature,
        "answer": suite.spec.answer or None,
        "scoring": "likelihood" if suite.choices(item.first.info.family) else None,
    }
    provenance = {**item.environment.hardware, **versions(metric.libraries), "metric_code": metric.code_hash}
    return identify(item, examples, meaning, provenance)


def _plan(item: Item, old: Quality | None, changed: set[str]) -> LookPlan:
    settings, job = item.settings, item.job
    context = QualityContext(
        item.limits,
        job.peers,
        pruned_here=job.recipe is not None,
        same_decoding=not changed & {*DECODING, *VOCABULARY_MAPS},
        decisive=settings.decisive,
        other_hardware=not settings.strict and bool(changed & baselines.HARDWARE) and not changed & INPUTS,
        has_references=bool(job.suite.spec.reference),
    )
    planned = item.data.looks(job.suite, item.first)[: None if job.decides and not _refers_to_baseline(item) else 1]
    return LookPlan(planned, old, context, settings.strict, settings.may_store(old is None), settings.may_store(True))


def _figures(
    meter: QualityMeter, usage: Mapping[Role, Usage], judgement: Judgement, plan: LookPlan, first_keys: Sequence[str]
) -> tuple[QualityFigures, list[ExampleJson]]:
    now, examples, limits = judgement.measured.run, meter.dense.examples, plan.context.limits
    old, (metrics, lines) = judgement.compared[1] if judgement.compared else None, meter.report()
    texts = zip(meter.dense.outputs, meter.pruned.outputs, strict=True)
    alone, change = now.mode == "alone", None
    if judgement.compared:
        scores = [list(map(now.metric.flipped, run.pruned.score)) for run in judgement.compared]
        change = intervals.difference(*scores)(1).to_json()
    figures: QualityFigures = {
        "metrics": metrics,
        "looks": list(plan.looks),
        "tracked": {  # on the rows that every run scores
            "title": now.title,
            "value": fmean(now.only(first_keys).pruned.score),
            "baseline": fmean(plan.old.only(first_keys).pruned.score) if plan.old else None,
            "tolerance": limits.max_quality_drop,
        },
        "held_to": {
            "baseline": now.metric.flipped(fmean(old.pruned.score)) if old else None,
            "examples": len(old.keys) if old else None,
            "floor": limits.min_retention,
        },
        "change": change,
        "limits": {limit.check.gate: limit.to_json() for limit in judgement.limits},
        "majority": judgement.measured.majority,
        "chance": meter.chance if now.metric.exact_match else None,
        "slices": summaries.of_slices(now, old, slices.of([row.slice for row in examples]), meter.sample.chances),
        "losses": {name: intervals.mean(values).to_json() for name, values in now.losses.known.items()},
        "agreement": None if alone else fmean(dense.text == pruned.text for dense, pruned in texts),
        "defects": {
            name: {"dense": fmean(flags), "pruned": fmean(now.pruned.defects[name])}
            for name, flags in now.dense.defects.items()
            if name in now.pruned.defects
        },
        "length_ratio": None if alone else now.length_ratio,
        "inputs_cut": max((count for each in usage.values() if (count := each.rows_cut) is not None), default=None),
        "shots_dropped": sum(example.shots_dropped for example in examples),
        "cost": {role: each.cost for role, each in usage.items()},
        "worst": _worst(judgement, lines),
        "flags": [*quality_floor.flagged_defects(now), *(["weak_dense"] if judgement.measured.weak else [])],
    }
    if meter.dense.answers:
        figures["strategy_notes"] = {role: each.notes for role, each in usage.items()}
    return figures, lines


def _worst(judgement: Judgement, lines: Sequence[ExampleJson]) -> list[WorstExample]:
    """The examples that fell most since the baseline or, if none did, from dense to pruned."""
    since, (now, old) = "baseline", judgement.compared or (judgement.measured.run, None)
    if old is None or not (fallen := quality_baseline.worst_rows(now, old)):
        since, fallen = "dense", quality_baseline.worst_rows(now, None)
    by_key = {line["key"]: line for line in lines}
    return [
        {**by_key[now.keys[row]], "since": since, "before": before, "after": after}
        for row, before, after in fallen[:WORST_SHOWN]
    ]


def _advice(plan: LookPlan, scored: int, available: int, undecided: list[Check]) -> str:
    needs = max(check.needs or 0 for check in undecided)
    if needs <= plan.looks[-1] and plan.old and len(plan.old.keys) < plan.looks[-1]:
        return f"store the last good model's baseline again on {plan.looks[-1]:,} rows, with --nash-update=all"
    if available < needs:
        return f"add about {needs - available:,} validation rows"
    return f"score about {max(needs, scored + 1):,} rows, with --nash-limit, and store a baseline for them"
