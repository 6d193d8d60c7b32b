"""A quality item against its baseline: which changes are gated, and how the losses bear on the others."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean

from pytest_nash.core import units
from pytest_nash.core.check import Check
from pytest_nash.core.roles import Role
from pytest_nash.gate import changes, intervals, must_pass, slices
from pytest_nash.gate.changes import Change
from pytest_nash.gate.measurement import DEFECTS, RARE_DEFECTS, Measurement, Scores
from pytest_nash.gate.rules import FAR, TESTS_IN_A_RUN, against_baseline, critical, for_review, shifted
from pytest_nash.gate.slices import Slices
from pytest_nash.suite.schema.limits import Limits

LOSSES = 2  # on the targets, and the divergence from the reference model

# Ten quality items share this chance of a false alarm, and each item divides its part among its looks. A look spends
# half of its part on the candidate's score. Any slices get half of the rest, and any further metrics half of that.
FALSE_ALARMS = 0.02
# The 1 is the outputs' length. The rare defects are a server's, and take the part of the losses, which it lacks.
OTHER_GATES = LOSSES + len(DEFECTS) - len(RARE_DEFECTS) + 1
PLAIN_CHANCE = (1 - intervals.LEVEL) / 2  # one tail of a 95% interval, not divided among gates
# Two prunings by one recipe may differ, on average over all rows, by this share of what they differ on one row.
SCORE_SPREAD = 0.02  # for the score
OTHER_SPREAD = 0.10  # for the losses, the defects and the length
HARDWARE_SPREAD = 0.20  # for any figure, if the baseline is from other hardware
# A model that does not repeat itself may fall by so many standard errors of its difference from itself.
SELF_ERRORS = 2.3


@dataclass(frozen=True)
class QualityContext:
    """What a comparison with a baseline depends on, besides the two measurements."""

    limits: Limits
    other_limits: Mapping[str, Limits] = field(default_factory=dict)  # of each further gated metric, by its name
    pruned_here: bool = True
    same_decoding: bool = True
    slices: Slices = field(default_factory=dict)
    looks: int = 1  # how many looks the baseline has rows for
    last_look: bool = True
    last_rows: int | None = None  # the rows that the last look will compare; None at the last look
    decisive: bool = False  # a check that needs review fails
    other_hardware: bool = False  # if so, two prunings may differ by HARDWARE_SPREAD
    weak_reference: bool = False
    has_targets: bool = True  # if not, the reference model's outputs stand in
    metrics_without_targets: frozenset[str] = frozenset()  # whose scores do not depend on such stand-ins
    is_first_metric: bool = True
    every_row_must_pass: bool = False  # if so, that exact gate takes the place of the statistics on the first metric

    @property
    def half_chance(self) -> float:
        """Half of this look's chance of a false alarm."""
        return FALSE_ALARMS / TESTS_IN_A_RUN / self.looks / 2

    @property
    def score_chance(self) -> float:
        """The chance of a false alarm that this look spends on the candidate's score."""
        if self.is_first_metric:
            return self.half_chance
        return self.other_chance / 2 / len(self.other_limits)

    @property
    def other_chance(self) -> float:
        """The chance of a false alarm that the other gates share. The slices share as much again."""
        return self.half_chance / 2 if self.slices else self.half_chance

    @property
    def other_gate_chance(self) -> float:
        """The chance of a false alarm that a loss, a defect or the length has."""
        shared = self.other_chance / 2 if self.other_limits else self.other_chance
        return shared / OTHER_GATES

    def limits_of(self, metric_name: str) -> Limits:
        """Return the limits of a gated metric, whether it is the first or a further one."""
        return self.other_limits.get(metric_name, self.limits)

    def errors(self, chance: float, rows: int, spread: float) -> float:
        """Return the harm that noise may explain, in standard errors, at this `chance` of a false alarm.

        `spread` is how far two prunings may differ, as in SCORE_SPREAD. It is ignored unless the model is pruned here.
        """
        if not self.pruned_here:
            spread = 0
        elif spread and self.other_hardware:
            spread = HARDWARE_SPREAD
        return critical(chance) * math.sqrt(1 + rows * spread**2)


def compare(run: Measurement, old: Measurement, context: QualityContext) -> tuple[list[Check], list[str]]:
    """Return the gates' verdicts, and any notices. Both measurements have the same rows.

    The score, the defects and the length are each judged first by themselves. The losses are far less noisy than
    text, so they then settle what that leaves open, by the first row of this table that applies:

    | The losses              | The score                          | Then                                         |
    | ----------------------- | ---------------------------------- | -------------------------------------------- |
    | One rose past its limit | Its estimate is past its limit     | The score and that loss fail                 |
    | One rose past its limit | Did not pass, or the suite is weak | That loss is for review                      |
    | One rose past its limit | Passed                             | A notice                                     |
    | Both held, and the rest | Any                                | Undecided gates within their limits pass     |
    | Otherwise               | Any                                | Nothing changes                              |

    "The rest" means that the reference model passed, and that the decoding settings are the baseline's.
    What is still undecided at the last look is marked for review if it may hide a regression.
    Each further metric of the baseline is judged as the score is, except that a risen loss says nothing of it.
    """
    rows = len(run.keys)
    score = _score_change(run, old, context)
    output_changes = _output_changes(run, old, context)
    score_check = _unless_it_cannot_fail(score.check(rows), run, old, context)
    if context.every_row_must_pass:
        score_check = Check(score.gate, "pass", score.message)  # only for the table above; it is not returned
    output_checks = [change.check(rows) for change in output_changes]
    reference_checks = _reference_checks(run, old, context)
    loss_checks = _loss_checks(run, old, context)

    risen_losses = [check for check in loss_checks if check.verdict == "fail"]
    all_held = len(loss_checks) == LOSSES and all(check.verdict == "pass" for check in loss_checks + reference_checks)
    notices = []
    if risen_losses and score.harm.value > score.tolerance:
        score_check = Check(score.gate, "fail", score.message)
        other_checks = risen_losses + output_checks
    elif risen_losses and (score_check.verdict != "pass" or context.weak_reference):
        other_checks = output_checks + [_undecided_loss(check, run.title, context) for check in risen_losses]
    elif risen_losses:
        other_checks = output_checks
        notices = [f"{check.message}, though {run.title} did not fall past its limit" for check in risen_losses]
    elif all_held and context.same_decoding:
        score_check = _settled_by_losses(score, score_check, context)
        pairs = zip(output_changes, output_checks, strict=True)
        other_checks = [_settled_by_losses(change, check, context) for change, check in pairs] + loss_checks
    else:
        other_checks = output_checks

    by_gate = {change.gate: change for change in output_changes}
    other_checks = [_at_last_look(by_gate.get(check.gate), check, old, "pruned", context) for check in other_checks]
    score_check = _at_last_look(score, score_check, old, "pruned", context)
    if _has_improved(score):
        score_check = replace(score_check, improvement=_improvement(run, old))
    for metric in old.metrics[1:]:
        other_checks += _other_metric_checks(run.on(metric), old.on(metric), context, all_held)
    slice_checks = _slice_checks(run.on(run.metric), old.on(old.metric), context)
    score_checks = [] if context.every_row_must_pass else [score_check]
    return [*score_checks, *reference_checks, *other_checks, *slice_checks], notices


def _other_metric_checks(run: Measurement, old: Measurement, context: QualityContext, losses_held: bool) -> list[Check]:
    """Return the checks of each model's score on one further metric."""
    name = run.metric.name
    # Changed stand-ins for the targets are reported once, with the first metric.
    context = replace(context, limits=context.other_limits[name], is_first_metric=False, has_targets=True)
    change = _score_change(run, old, context)
    check = change.check(len(run.keys))
    if losses_held and context.same_decoding:
        check = _settled_by_losses(change, check, context)
    check = _at_last_look(change, check, old, "pruned", context)
    if _has_improved(change):
        check = replace(check, improvement=_improvement(run, old))
    return [replace(each, metric=name) for each in (check, *_reference_checks(run, old, context))]


def allowed_drop(limit: float, old: Measurement, role: Role, rows: int) -> float:
    """Return how far a model's score on this many rows may fall.

    That is `limit` or, if larger, the noise between two runs of a model that does not repeat itself.
    """
    if role not in old.repeats:
        return limit
    repeat = old.repeats[role]
    spread = repeat.spread
    if intervals.is_binary(old.models[role].score):
        # The next run may flip a row between 0 and 1, even if the baseline's second run flipped none.
        spread = max(spread, 1 / math.sqrt(repeat.rows))
    return max(limit, SELF_ERRORS * spread / math.sqrt(rows))


def _at_last_look(change: Change | None, check: Check, old: Measurement, role: Role, context: QualityContext) -> Check:
    """If a check is undecided at the last look, mark it for review, or add the smallest change its rows can show."""
    if change is None or check.verdict != "inconclusive" or not context.last_look:
        return check
    rows = len(old.keys)
    if change.needs_review(rows, repeats_itself=role not in old.repeats):
        return for_review(check, context.decisive)
    is_score_gate = change.gate.endswith("quality_drop")
    if check.remedy or rows < change.fewest_rows or not is_score_gate:
        return check
    smallest = units.change(change.smallest_detectable, old.metric.style).removeprefix("+")
    return replace(check, message=f"{check.message}; {rows:,} rows can show only a change of {smallest} or more")


def _score_change(run: Measurement, old: Measurement, context: QualityContext) -> Change:
    errors = context.errors(context.score_chance, len(run.keys), SCORE_SPREAD)
    drop = allowed_drop(context.limits.max_quality_drop, old, "pruned", context.last_rows or len(run.keys))
    return changes.of_score(
        "max_quality_drop", run.metric.label, run.metric, run.candidate, old.candidate, drop, errors
    )


def _other_errors(run: Measurement, context: QualityContext) -> float:
    """Return the harm that noise may explain in a loss, a defect or the length, in standard errors."""
    return context.errors(context.other_gate_chance, len(run.keys), OTHER_SPREAD)


def _output_changes(run: Measurement, old: Measurement, context: QualityContext) -> list[Change]:
    """Return the changes of the candidate's defects and length, or none if all its figures are the baseline's."""
    shared_defects = {name: old.candidate.defects[name] for name in run.candidate.defects}
    has_same_lengths = run.candidate.tokens == old.candidate.tokens
    if run.candidate.equals(old.candidate) and has_same_lengths and run.candidate.defects == shared_defects:
        return []
    limits = context.limits
    errors = _other_errors(run, context)
    defects = [changes.of_defect(name, run, old, limits.max_defect_increase, errors) for name in shared_defects]
    return [*defects, changes.of_length(run, old, limits.max_length_increase, errors)]


def _loss_checks(run: Measurement, old: Measurement, context: QualityContext) -> list[Check]:
    """Return a check for each loss that both runs measured."""
    share = context.limits.max_loss_increase
    errors = _other_errors(run, context)
    shared = [key for key in run.losses.known if key in old.losses.known]
    return [changes.of_loss(key, run, old, share, errors).check(len(run.keys)) for key in shared]


def _reference_checks(run: Measurement, old: Measurement, context: QualityContext) -> list[Check]:
    """Return the check of the reference model's own score, if there is such a model.

    The reference has no pruning noise, so this check tells a changed checkpoint from a changed recipe. Pruning again
    does not touch the reference, so this check adds no false alarms when only the pruning is repeated.
    """
    if run.reference is None or old.reference is None:
        return []
    title = f"{run.names.reference} {run.metric.label}"
    if context.every_row_must_pass and context.is_first_metric and must_pass.are_all_best(run.reference):
        return [Check("dense_quality_drop", "pass", f"{title} is the best possible on every row")]
    drop = allowed_drop(context.limits.max_quality_drop, old, "dense", context.last_rows or len(run.keys))
    errors = critical(context.score_chance)
    change = changes.of_score("dense_quality_drop", title, run.metric, run.reference, old.reference, drop, errors)
    check = _at_last_look(change, change.check(len(run.keys)), old, "dense", context)
    clearly_fell = check.verdict == "fail" and not check.review
    if context.has_targets or clearly_fell or not _targets_changed(run.reference, old):
        return [check]
    message = f"the {run.names.reference} model's outputs, which serve as the references, are not the baseline's"
    return [for_review(Check(check.gate, "inconclusive", message), context.decisive)]


def _targets_changed(reference: Scores, old: Measurement) -> bool:
    """Tell whether the reference model's outputs changed by more than between two of its runs.

    This matters where those outputs serve as the targets, as two models that break alike would still agree.
    """
    assert old.reference is not None
    changed = [int(new != stored) for new, stored in zip(reference.outputs, old.reference.outputs, strict=True)]
    if "dense" not in old.repeats:
        return any(changed)
    repeat = old.repeats["dense"]
    usual = intervals.share([1] * repeat.changed + [0] * (repeat.rows - repeat.changed))
    return intervals.share(changed).low > usual.high or reference.is_one_text


def _unless_it_cannot_fail(check: Check, run: Measurement, old: Measurement, context: QualityContext) -> Check:
    """Return the score's check, or an undecided one if the baseline is so low that no score could fail."""
    before = fmean(old.candidate.score)
    drop = context.limits.max_quality_drop
    if before > drop:
        return check
    score = units.score(before, run.metric.style)
    allowed = units.score(drop, run.metric.style)
    message = f"the baseline's {run.title} is {score} and may fall by {allowed}, so this gate cannot fail"
    remedy = "store a baseline that scores more, with --nash-update=all, or lower max_quality_drop"
    return Check(check.gate, "inconclusive", message, remedy=remedy)


def _undecided_loss(risen_loss: Check, title: str, context: QualityContext) -> Check:
    """Return the check of a loss that clearly rose, beside a score that cannot show the rise to be harmless."""
    message = f"{risen_loss.message}, and {title} cannot show that this does no harm"
    check = Check(risen_loss.gate, "inconclusive", message)
    return for_review(check, context.decisive) if context.last_look else check


def _settled_by_losses(change: Change, check: Check, context: QualityContext) -> Check:
    """Pass an undecided check whose estimate is within its limit, given that the losses held."""
    harm = change.harm
    if check.verdict != "inconclusive" or check.remedy or harm.value > change.tolerance:
        return check
    if not context.last_look and harm.high > FAR * change.tolerance:
        return check
    reason = "too noisy to decide alone; passed because the losses, which are less noisy, are within their limits"
    return Check(check.gate, "pass", f"{change.message}: {reason}")


def _slice_checks(run: Measurement, old: Measurement, context: QualityContext) -> list[Check]:
    """Gate each model on each slice. Only the slices where a score changed share the chance of a false alarm."""
    if not context.slices:
        return []
    parts = {name: (run.at(rows), old.at(rows)) for name, rows in context.slices.items()}
    found = []
    for role in reversed(run.models):  # the candidate first
        if role == "pruned" and context.every_row_must_pass:
            continue
        label = run.metric.label if role == "pruned" else f"{run.names.reference} {run.metric.label}"
        spread = SCORE_SPREAD if role == "pruned" else 0
        scores = {name: (now.models[role].score, then.models[role].score) for name, (now, then) in parts.items()}
        changed = {name: (new, stored) for name, (new, stored) in scores.items() if new != stored}
        for name, (new, stored) in changed.items():
            errors = context.errors(context.other_chance / len(changed), len(new), spread)
            drop = allowed_drop(context.limits.max_slice_drop, old, role, len(new))
            change = changes.of_rows("max_slice_drop", f"slice {name}: {label}", run.metric, new, stored, drop, errors)
            check = change.check(len(new))
            plain_errors = context.errors(PLAIN_CHANCE / len(changed), len(new), spread)
            with_plain_noise = replace(change, noise=change.noise * plain_errors / errors)
            likely_fell = with_plain_noise.check(len(new)).verdict == "fail"
            if check.verdict == "inconclusive" and likely_fell and context.last_look:
                check = for_review(check, context.decisive)
            if check.needs:  # rows are drawn evenly, so every slice grows by as many
                check = replace(check, needs=check.needs * len(parts))
            found.append((change.harm.value, check))
    found.sort(key=lambda harm_and_check: -harm_and_check[0])
    return slices.gathered([check for _, check in found], len(parts))


def _has_improved(score: Change) -> bool:
    """Tell whether the score rose by more than it may fall, with an interval that excludes no change."""
    gain = shifted(score.harm, by=0, sign=-1)
    return against_baseline(gain, score.tolerance) == "fail"


def _improvement(run: Measurement, old: Measurement) -> str:
    """Say how the candidate's score improved since the baseline."""
    metric = run.metric
    verb = "fell" if metric.error_rate else "rose"
    before = metric.shown(fmean(old.candidate.score))
    after = metric.shown(fmean(run.candidate.score))
    return f"{metric.label} {verb} from {before} to {after}"
