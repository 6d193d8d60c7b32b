"""Run a whole search: try models, choose one, confirm it once on the validation rows, and write the result."""

import json
import shlex
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_nash.backends.llama_cpp.model import GgufModel
from pytest_nash.config.settings import Settings
from pytest_nash.core.check import Check, Verdict
from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Model, ModelSpec
from pytest_nash.core.progress import say
from pytest_nash.core.secrets import masked_command
from pytest_nash.core.text import slug
from pytest_nash.gate import quality_floor
from pytest_nash.inference.cache_keys import source_hash
from pytest_nash.runner import forecast
from pytest_nash.runner.run import working
from pytest_nash.runner.session import Session
from pytest_nash.search import other_metrics, pages, plan, score_limits
from pytest_nash.search.held_out import HeldOut
from pytest_nash.search.makers.given import GivenForms, size_of
from pytest_nash.search.makers.maker import Maker
from pytest_nash.search.makers.quantised import QuantisedForms
from pytest_nash.search.measuring import Meter
from pytest_nash.search.record import Confirmation, Goal, Search, Timing, Trial, resumed
from pytest_nash.search.trials import Trials
from pytest_nash.store.atomic import write_text
from pytest_nash.suite.schema.limits import Limits
from pytest_nash.suite.schema.suite import Suite

ROUNDS = 20  # rounds of timing for each speedup of the chosen model
WORST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")


@dataclass(frozen=True)
class SearchRequest:
    """The options of `nash search`."""

    keep: float  # the share of the reference model's score that the choice must keep
    out: Path
    trials: int  # the most pruned models to try, or about as many GGUF files to score
    arguments: Sequence[str]  # pytest's arguments, which are repeated in the command that gates the chosen model
    minimize: Goal = "latency"
    given: Sequence[ModelSpec] = ()  # the forms to choose among. Without any, the search makes its own


def search(settings: Settings, suites: Sequence[Suite], request: SearchRequest) -> Search:
    """Run a search, or resume the one in `request.out`, and return its finished record."""
    for suite in suites:
        if suite.is_multi_call:
            name = suite.prompting.name
            raise NashError(
                f"{suite.path}: the strategy '{name}' calls the model many times, and a search times one call. "
                f"Leave it out with -k 'not {name}', and gate the result under it afterwards."
            )
    if request.given:
        session = Session(replace(settings, variants=tuple(request.given)))
    else:
        session = Session.of_first_model(settings)
    with closing(session.models), working():
        searcher = _Searcher(session, [session.data.as_its_data_is(suite) for suite in suites], request)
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
        self._notices = list(filter(None, (session.data.source(suite).notice for suite in suites)))
        self._held_out = HeldOut(session, suites, self._notices)
        self._maker = _maker(session, suites, self._held_out, request)
        self.record = resumed(request.out, _fresh_record(session, [self._held_out.key, self._maker.key], request))

    def choose(self) -> None:
        """Run the trials that the record lacks, and choose among them."""
        record = self.record
        if record.choice is not None:  # validation rows may have been seen, so the choice stands
            return
        self._held_out.ask_one_row(self._session.models.first)  # as its faults would be blamed on every trial
        self._announce()
        self._save()
        Trials(record, self._maker, self._held_out, self._request.trials, self._save).run()
        record.choice = plan.choice(record.trials, record.keep, record.merit)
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
        forecast.announce(self._session, self._suites, *self._maker.work(self.record))
        if self.record.trials:
            say(f"nash: going on after {len(self.record.trials)} trial(s)")

    def _deliver(self, chosen: Trial) -> None:
        """Hand the chosen model over, confirm and time it as it is handed over, and write its card.

        The record gets the confirmations, the timings, the verdict, and the command that gates the model.
        """
        record = self.record
        out = self._request.out
        model_folder = out / "model"
        say(f"nash: confirming {chosen.name} on the validation rows")
        model, gate_options = self._maker.deliver(chosen, model_folder)
        meter = Meter(self._session, self._session.data, self._notices)
        with closing(model):
            record.confirmations = [_confirm(suite, model, meter, record.keep, out) for suite in self._suites]
            usage = self._maker.usage(chosen, model, self._suites)
            record.timings = self._timings(chosen, model, meter)
        self._save()

        arguments = ["pytest", *self._request.arguments, *gate_options, "--nash-update"]
        record.command = shlex.join(masked_command(argument) for argument in arguments)
        verdicts = [confirmation.verdict for confirmation in record.confirmations]
        record.verdict = min(verdicts, key=WORST_FIRST.index)
        if usage:
            write_text(model_folder / "README.md", pages.card(record, usage))

    def _timings(self, chosen: Trial, model: Model, meter: Meter) -> list[Timing]:
        """Time the chosen model on each suite, at the suite's batch size and at 1.

        Each speedup is over the reference model. A pruned model is also timed against the unpruned model in the
        same form. A model with CTranslate2 tunings is also timed against the unpruned model without them.
        """
        form = chosen.form
        is_pruned = bool(chosen.gain)
        is_tuned = form != form.plain
        unpruned = self._maker.load(Trial(form)) if is_pruned else None
        plain = self._maker.load(Trial(form.plain)) if is_tuned else None
        timings = []
        for suite in self._suites:
            suite_batch = suite.timed_batch(self._session.environment.effort)
            for size in dict.fromkeys([suite_batch, 1]):
                over_unpruned = meter.speedup(suite, model, ROUNDS, size, over=unpruned) if unpruned else None
                over_plain = meter.speedup(suite, model, ROUNDS, size, over=plain) if plain else None
                speedup = meter.speedup(suite, model, ROUNDS, size)
                timings.append(Timing(pages.title(suite), size, speedup, over_unpruned, over_plain))
        return timings

    def _save(self) -> None:
        """Add the new notices to the record, without duplicates, and write it."""
        notices = [*self.record.notices, *self._notices]
        self.record.notices = list(dict.fromkeys(notices))
        self.record.write(self._request.out)


def _maker(session: Session, suites: Sequence[Suite], held_out: HeldOut, request: SearchRequest) -> Maker:
    reference = session.models.first
    if request.given:
        return GivenForms(session, request.given, held_out, request.minimize)
    if isinstance(reference, GgufModel):
        return QuantisedForms(session, reference, held_out)
    from pytest_nash.search.makers.checkpoint import CheckpointForms  # which needs torch

    return CheckpointForms(session, suites, held_out, request.trials)


def _fresh_record(session: Session, inputs: object, request: SearchRequest) -> Search:
    """Return a record without trials, with the hash by which the same search is recognised later."""
    info = session.models.first.info
    settings = session.settings
    hardware = session.environment.hardware
    conditions = (info.fingerprint, dict(info.variation), settings.tf32, hardware, session.environment.effort_name)
    device = str(hardware.get("gpu") or f"{hardware['threads']} threads of {hardware['cpu']}")
    model = settings.shown_model(settings.first)
    if info.precision:
        model += f" in {info.precision} under {info.runtime}"
    inputs_hash = digest([conditions, inputs, source_hash("search/**/*.py")])
    return Search(inputs_hash, model, request.keep, device, minimize=request.minimize, size=size_of(settings.first))


def _confirm(suite: Suite, model: Model, meter: Meter, keep: float, out: Path) -> Confirmation:
    """Score the chosen model on a suite's validation rows, and write its outputs under `out`.

    Check `keep` on every gated metric, the suite's absolute limits, and the rows that must pass.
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
    checks += [limit.check for limit in meter.score_limits(suite, look)]
    checks += score_limits.unscored_calls(suite, look, keep)
    checks += [limit.check for limit in meter.serving_limits(suite, model)]
    must_pass_check = meter.must_pass(suite, model)
    if must_pass_check:
        checks.append(must_pass_check)
    worst = min(checks, key=lambda check: WORST_FIRST.index(check.verdict))

    message = worst.message.replace("min_retention", "--keep")
    if worst.needs:
        message += f"; about {worst.needs:,} rows would decide"
    elif worst.remedy:
        message += f"; {worst.remedy}"
    retention = quality_floor.retention(run)
    missed_limit = None if worst.gate == "min_retention" else worst.gate
    rows = len(run.keys)
    return Confirmation(title, rows, run.title, retention, worst.verdict, message, missed_limit, others, worst.metric)
