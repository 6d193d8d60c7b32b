"""A `quality` item: read its baseline, have `measure.quality` measure and `gate.looks` judge, and write the result."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean

from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.metric import Metric
from pytest_nash.core.results import Check, QualityFigures, QualityRow
from pytest_nash.core.roles import NAMES, Mode, Role
from pytest_nash.gate import baselines, looks, quality_floor
from pytest_nash.gate.baselines import Baseline
from pytest_nash.gate.evidence import Evidence, ItemIdentity
from pytest_nash.gate.looks import Judgement, LookPlan
from pytest_nash.gate.measurement import Measurement
from pytest_nash.gate.quality_baseline import QualityContext
from pytest_nash.inference.cache_keys import versions
from pytest_nash.measure.quality import QualityMeter
from pytest_nash.measure.usage import Usage, unknown_tokens
from pytest_nash.runner import corrections, quality_figures
from pytest_nash.runner.item import Item
from pytest_nash.runner.result import conclude
from pytest_nash.runner.signature import DECODING, STRATEGY, VOCABULARY_MAPS, identify

# The provenance that changes what a model is or is asked, as against where it ran.
INPUTS = {"weights", "prompt", "candidate_weights", "candidate_prompt", "metric_code", *STRATEGY, *DECODING}
OUTPUTS_OF = {"pruned": "dense model's", "candidate": "reference model's", "alone": "baseline's"}


def run(item: Item) -> QualityRow:
    suite = item.job.suite
    first_look = item.data.sample(suite, item.first).examples
    first_keys = [example.key for example in first_look]
    metric = item.data.metrics(suite, first_look)[0]
    identity = _identify(item, first_look, metric)
    parse = partial(Measurement.from_json, metric=metric, required=first_keys)
    old = baselines.read(identity.baseline_file, identity.signature, parse)

    stored_targets = old.measured.texts if old else None
    meter = QualityMeter(
        item.candidate, item.reference, item.job.mode, suite, item.data, item.predictor, stored_targets
    )
    plan = _plan(item, identity, old)
    judgement = looks.judge(meter.measure, plan)
    outdated = corrections.to_scores(item, old, meter, judgement) if old else corrections.to_metric(identity, metric)
    if old and outdated:
        old = None
        plan = _plan(item, identity, old)
        judgement = looks.judge(meter.measure, plan)

    usage = meter.usage()
    figures, lines = quality_figures.figures(meter, usage, judgement, plan, first_keys)
    if not all(cost["calls"] for cost in figures["cost"].values()):
        raise NashError(f"the strategy '{suite.prompting.name}' never called the model. Make it yield a list of Call.")
    figures["unknown_tokens"], unknown_notice = unknown_tokens(item.first, meter.examples)
    notices = [
        *_score_notices(meter, judgement),
        unknown_notice,
        *_strategy_notices(usage, item.job.mode),
        *_row_notices(item, judgement.look.run, figures),
    ]

    now = judgement.look.run
    evidence = Evidence(
        judgement.checks,
        old.provenance if old else None,
        partial(_advice, plan, len(now.keys), meter.sample.available),
        breakdown=now.breakdown,
        outdated=outdated,
        details={"worst": quality_figures.worst_since_baseline(figures, metric)},
    )
    stored = meter.against_own_outputs() if _targets_are_the_baselines(item) else now
    result = conclude(item, identity, evidence, stored.to_json(), len(now.keys), notices)
    return {**result, **figures, "examples": lines}


def _targets_are_the_baselines(item: Item) -> bool:
    """Tell whether the baseline's outputs serve as the targets. It then holds the texts of one look."""
    return item.job.mode == "alone" and not item.job.suite.spec.reference


def _identify(item: Item, examples: Sequence[Example], metric: Metric) -> ItemIdentity:
    """Return the item's identity. What a score means is a part of its signature."""
    suite = item.job.suite
    meaning = {
        "metric": metric.name,
        "corpus_metric": True if metric.aggregate else None,
        "error_rate": metric.error_rate or None,
        "metric_settings": metric.signature,
        "answer": suite.spec.answer or None,
        "scoring": "likelihood" if suite.choices(item.first.info.family) else None,
    }
    provenance = {**item.environment.hardware, **versions(metric.libraries), "metric_code": metric.code_hash}
    return identify(item, examples, meaning, provenance)


def _plan(item: Item, identity: ItemIdentity, old: Baseline[Measurement] | None) -> LookPlan:
    settings = item.settings
    job = item.job
    changed = set(baselines.differences(old.provenance, identity.provenance)) if old else set()
    only_hardware_changed = bool(changed & baselines.HARDWARE) and not changed & INPUTS
    context = QualityContext(
        item.limits,
        job.peers,
        pruned_here=job.recipe is not None,
        same_decoding=not changed & {*DECODING, *VOCABULARY_MAPS},
        decisive=settings.decisive,
        other_hardware=only_hardware_changed and not settings.strict,
        has_targets=bool(job.suite.spec.reference),
    )
    planned = item.data.looks(job.suite, item.first)
    if not job.decides or _targets_are_the_baselines(item):
        planned = planned[:1]
    return LookPlan(
        planned,
        old.measured if old else None,
        context,
        settings.strict,
        for_baseline=settings.may_store(new_or_failing=old is None),
        failure_is_stored=settings.may_store(new_or_failing=True),
    )


def _score_notices(meter: QualityMeter, judgement: Judgement) -> list[str | None]:
    """Return what a reader should know of the rows and their scores."""
    now = judgement.look.run
    return [
        *meter.sample.notices,
        *(metric.notice for metric in meter.metrics),
        judgement.look.weak,
        *quality_floor.flagged_defects(now).values(),
        *judgement.notices,
        quality_floor.too_few(now),
    ]


def _strategy_notices(usage: Mapping[Role, Usage], mode: Mode) -> Iterator[str]:
    for role, of_model in usage.items():
        whose = "" if mode == "alone" else f" of the {NAMES[mode].of(role)} model"
        yield from of_model.notices(whose)


def _row_notices(item: Item, now: Measurement, figures: QualityFigures) -> Iterator[str]:
    """Yield a notice for inputs or outputs that were cut, and for a suite with no targets."""
    spec = item.job.suite.spec
    cut = figures["inputs_cut"]
    if cut and spec.audio:
        yield f"{cut} of {len(now.keys)} clips were cut, as they are longer than the model's window"
    elif cut:
        yield f"{cut} of {len(now.keys)} inputs were cut, at max_input_tokens or the model's limit"
    cut_off = fmean(now.candidate.defects.get("cut_off") or [0])
    if spec.answer and cut_off > 0.5:
        yield f"{cut_off:.0%} of the outputs were cut off, perhaps before their answer: raise max_new_tokens"
    if not spec.reference:
        yield f"the suite has no `reference`, so the {OUTPUTS_OF[item.job.mode]} outputs serve"


def _advice(plan: LookPlan, scored: int, available: int, undecided: list[Check]) -> str:
    """Say how to get the rows that these undecided gates need."""
    needs = max(check.needs or 0 for check in undecided)
    if needs <= plan.looks[-1] and plan.old and len(plan.old.keys) < plan.looks[-1]:
        return f"store the last good model's baseline again on {plan.looks[-1]:,} rows, with --nash-update=all"
    if available < needs:
        return f"add about {needs - available:,} validation rows"
    return f"score about {max(needs, scored + 1):,} rows, with --nash-limit, and store a baseline for them"
