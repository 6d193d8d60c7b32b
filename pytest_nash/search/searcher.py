"""A whole search: try, choose, confirm once, and write the result."""

import json
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pytest_nash.config.settings import Settings
from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Model
from pytest_nash.core.progress import say
from pytest_nash.core.results import Verdict
from pytest_nash.core.text import slug
from pytest_nash.gate import absolute, quality_floor
from pytest_nash.inference.cache_keys import source_hash
from pytest_nash.runner import duration
from pytest_nash.runner.run import working
from pytest_nash.runner.session import Session
from pytest_nash.search import pages, plan, record
from pytest_nash.search.forms import Forms
from pytest_nash.search.measuring import Meter
from pytest_nash.search.record import Confirmation, Search, Timing, Trial
from pytest_nash.search.trials import Trials
from pytest_nash.store.atomic import replacing, write_text
from pytest_nash.suite.schema.suite import ABSOLUTE, Limits, Suite

ROUNDS = 20
WORST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")


@dataclass(frozen=True)
class SearchRequest:
    keep: float
    out: Path
    most_pruned: int
    arguments: Sequence[str]  # pytest's, for the command that gates the choice


def search(settings: Settings, suites: Sequence[Suite], request: SearchRequest) -> Search:
    if many := next((suite for suite in suites if suite.is_multi_call), None):
        name = many.prompting.name
        raise NashError(
            f"{many.path}: the strategy '{name}' calls the model many times, and a search times one call. "
            f"Leave it out with -k 'not {name}', and gate the result under it afterwards."
        )
    session = Session.of_first_model(settings)
    with closing(session.models), working():
        searcher = _Searcher(session, suites, request)
        searcher.choose()
        searcher.finish()
    return searcher.found


class _Searcher:
    def __init__(self, session: Session, suites: Sequence[Suite], request: SearchRequest) -> None:
        self._session, self._suites, self._request = session, suites, request
        self._notices = list(filter(None, (session.data.source(suite).notice for suite in suites)))
        self._notices += [notice for suite in suites for notice in _unchecked_limits(session, suite)]
        self._forms = Forms(session, suites, self._notices)
        self._trials = Trials(session, suites, self._forms, self._notices)
        self.found = record.resumed(request.out, _fresh(session, self._trials, request.keep))

    def choose(self) -> None:
        found, trials, most = self.found, self._trials, self._request.most_pruned
        if found.choice is not None:  # validation rows may have been seen, so it stands
            return
        left = max(0, most - sum(bool(trial.gain) for trial in found.trials)) if trials.prunes else 0
        work = f"{len(self._forms.available) + len(self._forms.tunings)} forms and at most {left} pruned models"
        duration.announce(self._session, self._suites, work, trials.seconds(left))
        if found.trials:
            say(f"nash: going on after {len(found.trials)} trial(s)")
        self._save()
        trials.run(found, most, self._save)
        found.choice = plan.choice(found.trials, found.keep)
        self._save()

    def finish(self) -> None:
        if self.found.choice is None:
            self.found.verdict = "fail"
        else:
            self._hand_over(self.found.trials[self.found.choice])
        write_text(self._request.out / "report.html", pages.report(self.found))
        self._save()  # last, as a record with a verdict is never resumed

    def _hand_over(self, chosen: Trial) -> None:
        """What is confirmed and timed is the very folder that the user gets."""
        found, forms, out = self.found, self._forms, self._request.out
        say(f"nash: confirming {chosen.name} on the validation rows")
        with replacing(target := out / "model") as draft:
            shutil.copytree(self._trials.folder(chosen), draft)
        model, meter = forms.load(chosen.form, target), Meter(self._session, self._session.data, self._notices)
        found.confirmations = [_confirmed(suite, model, meter, found.keep, out) for suite in self._suites]
        unpruned = chosen.form if chosen.gain else None
        plain = None if chosen.form == chosen.form.plain else chosen.form.plain
        simpler = [forms.load(form, self._trials.folder(Trial(form))) if form else None for form in (unpruned, plain)]
        found.timings = [timing for suite in self._suites for timing in _timings(suite, model, simpler, meter)]
        self._save()
        options = [f"--nash-candidate={target}", *forms.gate_options(chosen.form), "--nash-update"]
        found.command = shlex.join(["pytest", *self._request.arguments, *options])
        found.verdict = min((each.verdict for each in found.confirmations), key=WORST_FIRST.index)
        family = self._session.models.first.info.family
        write_text(target / "README.md", pages.card(found, forms.loading(chosen.form), self._suites, family))

    def _save(self) -> None:
        self.found.notices = list(dict.fromkeys([*self.found.notices, *self._notices]))
        self.found.write(self._request.out)


def _fresh(session: Session, trials: Trials, keep: float) -> Search:
    info, settings, hardware = session.models.first.info, session.settings, session.environment.hardware
    way = info.fingerprint, dict(info.variation), settings.tf32, hardware, session.environment.effort_name
    device = str(hardware.get("gpu") or f"{hardware['threads']} threads of {hardware['cpu']}")
    model = f"{settings.shown_model(settings.first)} in {info.precision} under {info.runtime}"
    return Search(digest([way, trials.inputs, source_hash("search/*.py")]), model, keep, device)


def _confirmed(suite: Suite, model: Model, meter: Meter, keep: float, out: Path) -> Confirmation:
    measured, examples = meter.quality(suite, model, by_row=True)
    lines = "".join(f"{json.dumps(example, ensure_ascii=False)}\n" for example in examples)
    write_text(out / "examples" / f"{slug(pages.title(suite))}.jsonl", lines)
    run = measured.run
    [retained] = quality_floor.floor_checks(run, Limits(min_retention=keep), measured.majority, False, measured.chance)
    checks = [retained, *(limit.check for limit in absolute.scores(run, _limits(meter.session, suite), strict=False))]
    worst = min(checks, key=lambda check: WORST_FIRST.index(check.verdict))
    message = worst.message.replace("min_retention", "--keep")
    if worst.needs:
        message += f"; about {worst.needs:,} rows would decide"
    kept = quality_floor.retention(run.dense.score, run.pruned.score)
    missed = None if worst is retained else worst.gate
    return Confirmation(pages.title(suite), len(run.keys), run.title, kept, worst.verdict, message, missed)


def _limits(session: Session, suite: Suite) -> Limits:
    return suite.spec.gates.at(session.environment.effort_name, session.data.is_bundled_sample(suite))


def _unchecked_limits(session: Session, suite: Suite) -> Iterator[str]:
    stated = [key for key in ABSOLUTE["speed"] if getattr(_limits(session, suite), key)]
    if stated:
        yield f"{suite.name}: a search does not check {' or '.join(stated)}; the gate's command does"


def _timings(suite: Suite, model: Model, simpler: Sequence[Model | None], meter: Meter) -> Iterator[Timing]:
    """`simpler` has its form unpruned, and its plain form, where it differs from them."""
    for size in dict.fromkeys([suite.timed_batch(meter.session.environment.effort), 1]):
        gains = [meter.speedup(suite, model, ROUNDS, size, over=other) if other else None for other in simpler]
        yield Timing(pages.title(suite), size, meter.speedup(suite, model, ROUNDS, size), *gains)
