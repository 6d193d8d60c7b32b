"""A whole search: try, choose, confirm once, and write the result."""

import json
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_nash.core.digest import digest
from pytest_nash.core.model import Model
from pytest_nash.core.progress import say
from pytest_nash.core.results import Verdict
from pytest_nash.core.settings import Alone, Settings
from pytest_nash.core.text import slug
from pytest_nash.gate import quality_floor
from pytest_nash.runner import forecast
from pytest_nash.runner.cache_keys import source_hash
from pytest_nash.runner.run import working
from pytest_nash.runner.session import Session
from pytest_nash.search import pages, plan, record
from pytest_nash.search.forms import Forms
from pytest_nash.search.measuring import Meter
from pytest_nash.search.record import Confirmation, Search, Timing, Trial
from pytest_nash.search.trials import Trials
from pytest_nash.store.atomic import replacing, write_text
from pytest_nash.suite.schema.suite import Limits, Suite

ROUNDS = 20
WORST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")


@dataclass(frozen=True)
class Request:
    keep: float
    out: Path
    most_pruned: int
    arguments: Sequence[str]  # pytest's, for the command that gates the choice


def search(settings: Settings, suites: Sequence[Suite], request: Request) -> Search:
    reference = replace(settings.dense, role="reference", other=None)
    session = Session(replace(settings, model=reference, variants=(Alone(reference.execution),)))
    with closing(session.models), working():
        forms, notices = Forms(session), [session.data.source(suite).notice or "" for suite in suites]
        trials = Trials(session, suites, forms, notices)
        found = record.resumed(request.out, _fresh(session, trials, request.keep))

        def save() -> None:
            found.notices = list(filter(None, dict.fromkeys([*found.notices, *forms.notices, *notices])))
            found.write(request.out)

        left = request.most_pruned - sum(bool(trial.gain) for trial in found.trials) if trials.prunes else 0
        work = f"{len(forms.available)} forms and at most {max(0, left)} pruned models"
        forecast.announce(session, suites, work, trials.seconds(max(0, left)))
        if found.trials:
            say(f"nash: going on after {len(found.trials)} trial(s)")
        save()
        if found.choice is None:  # once validation rows have been seen, it stands
            trials.run(found, request.most_pruned, save)
            found.choice = plan.choice(found.trials, found.keep)
            save()
        if found.choice is None:
            found.verdict = "fail"
        else:
            _finish(
                found, found.trials[found.choice], suites, trials, forms, Meter(session, session.data, notices), request
            )
            found.notices = list(filter(None, dict.fromkeys([*found.notices, *notices])))
            card = pages.card(
                found, forms.loading(found.trials[found.choice].form), suites, session.models.dense.info.family
            )
            write_text(request.out / "model/README.md", card)
        write_text(request.out / "report.html", pages.report(found))
        save()
    return found


def _fresh(session: Session, trials: Trials, keep: float) -> Search:
    info, settings, hardware = session.models.dense.info, session.settings, session.environment.hardware
    way = info.fingerprint, dict(info.variation), settings.tf32, hardware, session.environment.effort_name
    device = str(hardware.get("gpu") or f"{hardware['threads']} threads of {hardware['cpu']}")
    model = f"{settings.shown_model(settings.dense)} in {info.precision} under {info.runtime}"
    return Search(digest([way, trials.inputs, source_hash("search/*.py")]), model, keep, device)


def _finish(
    found: Search, chosen: Trial, suites: Sequence[Suite], trials: Trials, forms: Forms, meter: Meter, request: Request
) -> None:
    """What is confirmed and timed is the very folder that is handed over."""
    say(f"nash: confirming {chosen.name} on the validation rows")
    with replacing(target := request.out / "model") as draft:
        shutil.copytree(trials.folder(chosen), draft)
    model = forms.load(chosen.form, target)
    found.confirmations = [_confirmed(suite, model, meter, found.keep, request.out) for suite in suites]
    unpruned = forms.load(chosen.form, trials.folder(Trial(chosen.form))) if chosen.gain else None
    found.timings = [timing for suite in suites for timing in _timings(suite, model, unpruned, meter)]
    options = [f"--nash-candidate={target}", *forms.gate_options(chosen.form), "--nash-update"]
    found.command = shlex.join(["pytest", *request.arguments, *options])
    found.verdict = min((each.verdict for each in found.confirmations), key=WORST_FIRST.index)


def _confirmed(suite: Suite, model: Model, meter: Meter, keep: float, out: Path) -> Confirmation:
    measured, examples = meter.quality(suite, model, alone=True)
    lines = "".join(f"{json.dumps(example, ensure_ascii=False)}\n" for example in examples)
    write_text(out / "examples" / f"{slug(pages.title(suite))}.jsonl", lines)
    run = measured.run
    [check] = quality_floor.floor_checks(run, Limits(min_retention=keep), measured.majority, False, measured.chance)
    message = check.message.replace("min_retention", "--keep") + (
        f"; about {check.needs:,} rows would decide" if check.needs else ""
    )
    kept = quality_floor.retention(run.dense.score, run.pruned.score)
    return Confirmation(pages.title(suite), len(run.keys), run.title, kept, check.verdict, message)


def _timings(suite: Suite, model: Model, unpruned: Model | None, meter: Meter) -> Iterator[Timing]:
    for size in dict.fromkeys([suite.timed_batch(meter.session.environment.effort), 1]):
        gain = meter.speedup(suite, model, ROUNDS, size, over=unpruned) if unpruned else None
        yield Timing(pages.title(suite), size, meter.speedup(suite, model, ROUNDS, size), gain)
