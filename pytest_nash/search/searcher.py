"""Run a whole search: try models, choose one, confirm it once on the validation rows, and write the result."""

import json
import shlex
import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pytest_nash.config.settings import Settings
from pytest_nash.core import gates
from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Model
from pytest_nash.core.progress import say
from pytest_nash.core.results import Check, Verdict
from pytest_nash.core.text import slug
from pytest_nash.gate import absolute, quality_floor
from pytest_nash.inference.cache_keys import source_hash
from pytest_nash.runner import forecast
from pytest_nash.runner.run import working
from pytest_nash.runner.session import Session
from pytest_nash.search import other_metrics, pages, plan
from pytest_nash.search.forms import Forms
from pytest_nash.search.measuring import Meter
from pytest_nash.search.record import Confirmation, Form, Search, Timing, Trial, resumed
from pytest_nash.search.trials import Trials
from pytest_nash.store.atomic import replacing, write_text
from pytest_nash.suite.schema.limits import Limits
from pytest_nash.suite.schema.suite import Suite

ROUNDS = 20  # rounds of timing for each speedup of the chosen model
WORST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")


@dataclass(frozen=True)
class SearchRequest:
    """The options of `nash search`."""

    keep: float  # the share of the reference model's score that the choice must keep
    out: Path
    max_pruned: int  # the most pruned models to try
    arguments: Sequence[str]  # pytest's arguments, which are repeated in the command that gates the chosen model


def search(settings: Settings, suites: Sequence[Suite], request: SearchRequest) -> Search:
    """Run a search, or resume the one in `request.out`, and return its finished record."""
    for suite in suites:
        if suite.is_multi_call:
            name = suite.prompting.name
            raise NashError(
                f"{suite.path}: the strategy '{name}' calls the model many times, and a search times one call. "
                f"Leave it out with -k 'not {name}', and gate the result under it afterwards."
            )
    session = Session.of_first_model(settings)
    with closing(session.models), working():
        searcher = _Searcher(session, suites, request)
        searcher.choose()
        searcher.finish()
    return searcher.record


class _Searcher:
    """A search in progress, which saves its record after every step."""

    def __init__(self, session: Session, suites: Sequence[Suite], request: SearchRequest) -> None:
        self._session = session
        self._suites = suites
        self._request = request
        for suite in suites:
            session.data.marked(suite, session.models.first)  # raises now if must-pass rows cannot be scored
        self._notices = _initial_notices(session, suites)
        self._forms = Forms(session, suites, self._notices)
        self._trials = Trials(session, suites, self._forms, self._notices)
        self.record = resumed(request.out, _fresh_record(session, self._trials, request.keep))

    def choose(self) -> None:
        """Run the trials that the record lacks, and choose among them."""
        record = self.record
        if record.choice is not None:  # validation rows may have been seen, so the choice stands
            return
        self._announce()
        self._save()
        self._trials.run(record, self._request.max_pruned, self._save)
        record.choice = plan.choice(record.trials, record.keep)
        self._save()

    def finish(self) -> None:
        """Confirm the choice, if there is one, and write the report and the verdict."""
        record = self.record
        if record.choice is None:
            record.verdict = "fail"
        else:
            self._deliver(record.trials[record.choice])
        write_text(self._request.out / "report.html", pages.report(record))
        self._save()  # last, as a record with a verdict is never resumed

    def _announce(self) -> None:
        """Say how much work is left, and how long it should take."""
        pruned_left = 0
        if self._trials.can_prune:
            pruned_left = max(0, self._request.max_pruned - self.record.pruned_trials)
        form_count = len(self._forms.available) + len(self._forms.tunings)
        work = f"{form_count} forms and at most {pruned_left} pruned models"
        forecast.announce(self._session, self._suites, work, self._trials.estimate_seconds(pruned_left))
        if self.record.trials:
            say(f"nash: going on after {len(self.record.trials)} trial(s)")

    def _deliver(self, chosen: Trial) -> None:
        """Copy the chosen model to the output folder, confirm and time the copy, and write its card.

        The record gets the confirmations, the timings, the verdict, and the command that gates the model.
        """
        record = self.record
        out = self._request.out
        model_folder = out / "model"
        say(f"nash: confirming {chosen.name} on the validation rows")
        with replacing(model_folder) as draft:
            shutil.copytree(self._trials.folder(chosen), draft)
        model = self._forms.load(chosen.form, model_folder)

        meter = Meter(self._session, self._session.data, self._notices)
        record.confirmations = [_confirm(suite, model, meter, record.keep, out) for suite in self._suites]
        record.timings = self._timings(chosen, model, meter)
        self._save()

        options = [f"--nash-candidate={model_folder}", *self._forms.gate_options(chosen.form), "--nash-update"]
        record.command = shlex.join(["pytest", *self._request.arguments, *options])
        verdicts = [confirmation.verdict for confirmation in record.confirmations]
        record.verdict = min(verdicts, key=WORST_FIRST.index)
        family = self._session.models.first.info.family
        card = pages.card(record, self._forms.loading(chosen.form), self._suites, family)
        write_text(model_folder / "README.md", card)

    def _timings(self, chosen: Trial, model: Model, meter: Meter) -> list[Timing]:
        """Time the chosen model on each suite, at the suite's batch size and at 1.

        Each speedup is over the reference model. A pruned model is also timed against the unpruned model in the
        same form. A model with CTranslate2 tunings is also timed against the unpruned model without them.
        """
        form = chosen.form
        is_pruned = bool(chosen.gain)
        is_tuned = form != form.plain
        unpruned = self._load_unpruned(form) if is_pruned else None
        plain = self._load_unpruned(form.plain) if is_tuned else None
        timings = []
        for suite in self._suites:
            suite_batch = suite.timed_batch(self._session.environment.effort)
            for size in dict.fromkeys([suite_batch, 1]):
                over_unpruned = meter.speedup(suite, model, ROUNDS, size, over=unpruned) if unpruned else None
                over_plain = meter.speedup(suite, model, ROUNDS, size, over=plain) if plain else None
                speedup = meter.speedup(suite, model, ROUNDS, size)
                timings.append(Timing(pages.title(suite), size, speedup, over_unpruned, over_plain))
        return timings

    def _load_unpruned(self, form: Form) -> Model:
        return self._forms.load(form, self._trials.folder(Trial(form)))

    def _save(self) -> None:
        """Add the new notices to the record, without duplicates, and write it."""
        notices = [*self.record.notices, *self._notices]
        self.record.notices = list(dict.fromkeys(notices))
        self.record.write(self._request.out)


def _initial_notices(session: Session, suites: Sequence[Suite]) -> list[str]:
    """Return the notices about the suites' data, and about their speed limits, which a search does not check."""
    notices = []
    for suite in suites:
        notice = session.data.source(suite).notice
        if notice:
            notices.append(notice)
    for suite in suites:
        limits = _limits(session, suite)
        unchecked = [key for key in gates.keys("speed", "absolute") if getattr(limits, key)]
        if unchecked:
            notices.append(f"{suite.name}: a search does not check {' or '.join(unchecked)}; the gate's command does")
    return notices


def _fresh_record(session: Session, trials: Trials, keep: float) -> Search:
    """Return a record without trials, with the hash by which the same search is recognised later."""
    info = session.models.first.info
    settings = session.settings
    hardware = session.environment.hardware
    conditions = (info.fingerprint, dict(info.variation), settings.tf32, hardware, session.environment.effort_name)
    device = str(hardware.get("gpu") or f"{hardware['threads']} threads of {hardware['cpu']}")
    model = f"{settings.shown_model(settings.first)} in {info.precision} under {info.runtime}"
    inputs_hash = digest([conditions, trials.inputs, source_hash("search/*.py")])
    return Search(inputs_hash, model, keep, device)


def _confirm(suite: Suite, model: Model, meter: Meter, keep: float, out: Path) -> Confirmation:
    """Score the chosen model on a suite's validation rows, and write its outputs under `out`.

    Check `keep` on every gated metric, the suite's limits on scores, and the rows that must pass.
    Return a confirmation with the verdict and the message of the worst check.
    """
    look, examples = meter.quality(suite, model, by_row=True)
    title = pages.title(suite)
    lines = [json.dumps(example, ensure_ascii=False) + "\n" for example in examples]
    write_text(out / "examples" / f"{slug(title)}.jsonl", "".join(lines))

    run = look.run
    keep_limit = Limits(min_retention=keep)
    [retention_check] = quality_floor.floor_checks(run, keep_limit, look.majority, strict=False, chance=look.chance)
    checks = [retention_check]
    others = tuple(other_metrics.retentions(suite, look.measurement, meter.notices))
    for other in sorted(others, key=lambda other: other.retention.value):
        if other.retention.value < keep:
            shortfall = f"retention of {other.metric} is {other.retention.value:.1%} (--keep is {keep:.1%})"
            checks.append(Check("min_retention", "fail", shortfall, metric=other.metric))
    for limit in absolute.scores(run, _limits(meter.session, suite), strict=False):
        checks.append(limit.check)
    must_pass_check = meter.must_pass(suite, model)
    if must_pass_check:
        checks.append(must_pass_check)
    worst = min(checks, key=lambda check: WORST_FIRST.index(check.verdict))

    message = worst.message.replace("min_retention", "--keep")
    if worst.needs:
        message += f"; about {worst.needs:,} rows would decide"
    retention = quality_floor.retention(run)
    missed_limit = None if worst.gate == "min_retention" else worst.gate
    rows = len(run.keys)
    return Confirmation(title, rows, run.title, retention, worst.verdict, message, missed_limit, others, worst.metric)


def _limits(session: Session, suite: Suite) -> Limits:
    """Return the suite's own limits, for this effort and this data."""
    return suite.spec.gates.at(session.environment.effort_name, session.data.is_bundled_sample(suite))
