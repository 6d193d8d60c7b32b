"""Running trials on held-out training rows: first the cheap forms, and then pruning in the best of them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import geometric_mean

from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.model import Model
from pytest_nash.core.progress import say
from pytest_nash.core.results import Estimate
from pytest_nash.gate import intervals, quality_floor
from pytest_nash.gate.speed import MIN_ROUNDS
from pytest_nash.hardware import memory
from pytest_nash.measure.data import RunData
from pytest_nash.runner import builtin, duration
from pytest_nash.runner.pruning.filling import together
from pytest_nash.runner.session import Session
from pytest_nash.search import pages, plan
from pytest_nash.search.forms import Forms
from pytest_nash.search.measuring import Meter
from pytest_nash.search.record import Form, Search, Trial
from pytest_nash.search.shapes import Shapes
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.training_rows import held_out_sample

HELD_OUT_ROWS = {"quick": 640, "standard": 1600, "paper": 1600}
ROUNDS = MIN_ROUNDS


class Trials:
    def __init__(self, session: Session, suites: Sequence[Suite], forms: Forms, notices: list[str]) -> None:
        self._session, self._forms, self._together = session, forms, together(suites)
        settings, environment, dense = session.settings, session.environment, session.models.first
        self._held_out = settings.limit or HELD_OUT_ROWS[environment.effort_name]
        limited = replace(settings, limit=self._held_out)
        data = RunData(limited, environment.effort, builtin.registry(settings), held_out_sample)
        self._meter = Meter(session, data, notices)
        self._suites = _with_training_rows({suite: session.data.looks(suite, dense)[-1] for suite in suites})

    @property
    def prunes(self) -> bool:
        return self._forms.float32 is not None and self._forms.float32.shape is None

    @property
    def inputs(self) -> object:
        """What the trials' figures depend on, besides the model and the machine."""
        samples = [self._meter.data.sample(suite, self._session.models.first).examples for suite in self._suites]
        rows = [[(example.input, example.audio, example.targets) for example in examples] for examples in samples]
        specs = [[suite.spec.model_dump_json(), count] for suite, count in self._suites.items()]
        return [rows, specs, self._shapes.key if self._forms.float32 else None]

    def seconds(self, most_pruned: int) -> float | None:
        """A rough forecast."""
        if not self.prunes:
            return None
        rows = {suite: (self._meter.rows(suite), confirmed) for suite, confirmed in self._suites.items()}
        return duration.searching(self._session, self._together, rows, most_pruned)

    def run(self, search: Search, most_pruned: int, save: Callable[[], None]) -> None:
        """Whatever the record lacks."""
        trials, keep = search.trials, search.keep

        def note(place: int, trial: Trial) -> None:
            trials[place : place + 1] = [trial]
            say(f"nash: {pages.progress(trial, keep)}")
            save()
            memory.release()

        while form := plan.next_form(trials, self._forms.available, self._forms.tunings):
            note(len(trials), self._tried(Trial(form), self._timed))
        while (place := plan.next_to_score(trials, keep)) is not None:
            note(place, self._tried(trials[place], self._scored))
        good = [trial for trial in trials if trial.qualifies(keep) and not trial.gain]
        form = max(good, key=lambda trial: trial.speed).form if good else Form("transformers", "float32")
        while self.prunes and sum(bool(trial.gain) for trial in trials) < most_pruned:
            with self._session.models.pruner.dense_on_device():
                gain = plan.next_gain(trials, keep, self._session.environment.effort_name, self._shapes.most_gain(form))
                if gain is None:
                    break
                say(f"nash: pruning for {gain:.2f}x over {form}")
                sparsity = self._session.models.pruner.dense.size.sparsity(self._shapes.shape(form, gain))
            note(len(trials), self._tried(Trial(form, gain, sparsity), self._timed, self._scored))

    def folder(self, trial: Trial) -> Path:
        """In the cache, where it is made again if it is gone."""
        if (dense := self._forms.float32) is None:
            return self._forms.of_other_model(trial.form)
        shapes = self._shapes
        with self._session.models.pruner.dense_on_device() if self.prunes else nullcontext():
            shape = shapes.shape(trial.form, trial.gain) if trial.gain else None
            key = shapes.key, shape and shape.to_json()
            return self._forms.of_checkpoint(
                trial.form, key, lambda: shapes.pruned(shape) if shape else dense, shapes.first_rows
            )

    @cached_property
    def _shapes(self) -> Shapes:
        dense = self._forms.float32
        assert dense is not None
        suites, family, data = self._together.calibration_suites, dense.family.name, self._meter.data
        held_out = {
            row.audio or row.input for suite in suites for row in data.drawn(suite, family, self._held_out).examples
        }
        if self.prunes:
            texts = self._session.models.pruner.calibration(self._together)
        else:
            texts = [text for suite in suites for text in data.training(suite, family, 3 * self._held_out).rows]
        if len(texts := [text for text in texts if text not in held_out]) < 2:
            raise NashError("There are too few training rows to hold some out and prune on the rest. Add hundreds.")
        return Shapes(self._session, self._forms, dense, self._together, texts)

    def _tried(self, trial: Trial, *steps: Callable[[Trial, Model], Trial]) -> Trial:
        """A form that cannot be made, or that overflows, is ruled out. The search goes on."""
        try:
            model = self._forms.load(trial.form, self.folder(trial))
            for step in steps:
                trial = step(trial, model)
        except SettingError:
            raise
        except NashError as error:
            return replace(trial, problem=str(error))
        return trial

    def _timed(self, trial: Trial, model: Model) -> Trial:
        effort = self._session.environment.effort
        each = [self._meter.speedup(suite, model, ROUNDS, suite.timed_batch(effort)) for suite in self._suites]
        columns = zip(*((found.value, found.low, found.high) for found in each), strict=True)
        return replace(trial, speedup=Estimate(*map(geometric_mean, columns)))

    def _scored(self, trial: Trial, model: Model) -> Trial:
        found, problems = [], list[str]()
        for suite, confirmed in self._suites.items():
            measured, _ = self._meter.quality(suite, model)
            if weak := measured.weak:
                raise SettingError(f"{suite.name}: {weak}. Check the prompt and the model, or leave that suite out.")
            run = measured.run
            kept = intervals.ratio(run.pruned.score, run.dense.score)
            found.append((1 if run.pruned.equals(run.dense) else kept(confirmed / len(run.keys)).low, kept(1)))
            problems += quality_floor.flagged_defects(run).values()
        outlook, retention = min(found, key=lambda each: each[0])
        return replace(trial, retention=retention, outlook=outlook, problem="; ".join(problems) or None)


def _with_training_rows(confirmed: Mapping[Suite, int]) -> dict[Suite, int]:
    """The suites to choose on, each with the fewest validation rows that will confirm it.

    Where a suite's model is pruned on other suites, those stand in for it.
    """
    found: dict[Suite, int] = {}
    for suite, rows in confirmed.items():
        known = {other.path: other for other in [*confirmed, *found, suite]}
        for other in suite.calibration_suites:
            stand_in = known.get(other.path, other)
            found[stand_in] = min(rows, found.get(stand_in, rows))
    return found
