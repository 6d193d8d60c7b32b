"""Running trials on held-out training rows: first the cheap forms, and then pruning in the best of them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import geometric_mean

from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.model import Model, TextOrClip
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
    """The making, timing and scoring of a search's models, on training rows that are held out from pruning."""

    def __init__(self, session: Session, suites: Sequence[Suite], forms: Forms, notices: list[str]) -> None:
        self._session = session
        self._forms = forms
        self._together = together(suites)
        settings = session.settings
        environment = session.environment
        reference = session.models.first
        self._held_out_count = settings.limit or HELD_OUT_ROWS[environment.effort_name]
        limited = replace(settings, limit=self._held_out_count)
        data = RunData(limited, environment.effort, builtin.registry(settings), held_out_sample)
        self._meter = Meter(session, data, notices)
        validation_rows = {suite: session.data.looks(suite, reference)[-1] for suite in suites}
        # The suites that trials are measured on, each with the number of validation rows that will confirm it.
        self._suites = _with_training_rows(validation_rows)

    @property
    def prunes(self) -> bool:
        """Whether the reference model is of a family that can be pruned, and is not pruned already."""
        return self._forms.float32 is not None and self._forms.float32.shape is None

    @property
    def inputs(self) -> object:
        """The data and settings that the trials' figures depend on, besides the model and the machine."""
        rows = []
        specs = []
        for suite, validation_rows in self._suites.items():
            examples = self._meter.data.sample(suite, self._session.models.first).examples
            rows.append([(example.input, example.audio, example.targets) for example in examples])
            specs.append([suite.spec.model_dump_json(), validation_rows])
        pruning_key = self._shapes.key if self._forms.float32 else None
        return [rows, specs, pruning_key]

    def seconds(self, most_pruned: int) -> float | None:
        """Return a rough forecast of the search's duration, or None if the model cannot be pruned."""
        if not self.prunes:
            return None
        rows = {suite: (self._meter.rows(suite), validation_rows) for suite, validation_rows in self._suites.items()}
        return duration.searching(self._session, self._together, rows, most_pruned)

    def run(self, search: Search, most_pruned: int, save: Callable[[], None]) -> None:
        """Run the trials that the record lacks, and call `save` after each."""

        def finished(trial: Trial) -> None:
            say(f"nash: {pages.progress(trial, search.keep)}")
            save()
            memory.release()

        self._time_forms(search, finished)
        self._score_forms(search, finished)
        self._try_pruning(search, most_pruned, finished)

    def _time_forms(self, search: Search, finished: Callable[[Trial], None]) -> None:
        """Time the unpruned model in each form."""
        while True:
            form = plan.next_form(search.trials, self._forms.available, self._forms.tunings)
            if form is None:
                return
            trial = self._tried(Trial(form), self._timed)
            search.trials.append(trial)
            finished(trial)

    def _score_forms(self, search: Search, finished: Callable[[Trial], None]) -> None:
        """Score the timed forms, the fastest first, until no unscored one could win."""
        while True:
            index = plan.next_to_score(search.trials, search.keep)
            if index is None:
                return
            trial = self._tried(search.trials[index], self._scored)
            search.trials[index] = trial
            finished(trial)

    def _try_pruning(self, search: Search, most_pruned: int, finished: Callable[[Trial], None]) -> None:
        """Time and score pruned models in the best form, until there are enough or no other gain is worth a trial."""
        form = _form_to_prune(search)
        effort_name = self._session.environment.effort_name
        while self.prunes and search.pruned_trials < most_pruned:
            pruner = self._session.models.pruner
            with pruner.dense_on_device():
                gain = plan.next_gain(search.trials, search.keep, effort_name, self._shapes.most_gain(form))
                if gain is None:
                    return
                say(f"nash: pruning for {gain:.2f}x over {form}")
                sparsity = pruner.dense.size.sparsity(self._shapes.shape(form, gain))
            trial = self._tried(Trial(form, gain, sparsity), self._timed, self._scored)
            search.trials.append(trial)
            finished(trial)

    def folder(self, trial: Trial) -> Path:
        """Return the folder of a trial's model in the cache, where it is made again if it is gone."""
        unpruned = self._forms.float32
        if unpruned is None:
            return self._forms.of_other_model(trial.form)
        shapes = self._shapes
        on_device = self._session.models.pruner.dense_on_device() if self.prunes else nullcontext()
        with on_device:
            if not trial.gain:
                return self._forms.of_checkpoint(trial.form, (shapes.key, None), lambda: unpruned, shapes.first_rows)
            shape = shapes.shape(trial.form, trial.gain)
            key = (shapes.key, shape.to_json())
            return self._forms.of_checkpoint(trial.form, key, lambda: shapes.pruned(shape), shapes.first_rows)

    @cached_property
    def _shapes(self) -> Shapes:
        """The source of pruned models, which learns only from the training inputs that are not held out."""
        dense = self._forms.float32
        assert dense is not None
        family = dense.family.name
        held_out = set()
        for suite in self._together.calibration_suites:
            for example in self._meter.data.drawn(suite, family, self._held_out_count).examples:
                held_out.add(example.audio or example.input)
        texts = [text for text in self._training_texts(family) if text not in held_out]
        if len(texts) < 2:
            raise NashError("There are too few training rows to hold some out and prune on the rest. Add hundreds.")
        return Shapes(self._session, self._forms, dense, self._together, texts)

    def _training_texts(self, family: str) -> Sequence[TextOrClip]:
        """Return the training inputs to calibrate on, with the held-out ones still among them."""
        if self.prunes:
            return self._session.models.pruner.calibration(self._together)
        texts: list[TextOrClip] = []
        for suite in self._together.calibration_suites:
            texts += self._meter.data.training(suite, family, 3 * self._held_out_count).rows
        return texts

    def _tried(self, trial: Trial, *steps: Callable[[Trial, Model], Trial]) -> Trial:
        """Load a trial's model, and return the trial with what each step measured.

        A form that cannot be made, or that overflows, is ruled out, and the search goes on.
        """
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
        """Return the trial with its speedup, which is the geometric mean over the suites."""
        effort = self._session.environment.effort
        speedups = [self._meter.speedup(suite, model, ROUNDS, suite.timed_batch(effort)) for suite in self._suites]
        mean = Estimate(
            geometric_mean(speedup.value for speedup in speedups),
            geometric_mean(speedup.low for speedup in speedups),
            geometric_mean(speedup.high for speedup in speedups),
        )
        return replace(trial, speedup=mean)

    def _scored(self, trial: Trial, model: Model) -> Trial:
        """Return the trial with the retention and outlook of its worst suite, and any defects of its outputs."""
        outlooks: list[float] = []
        retentions = []
        problems: list[str] = []
        for suite, validation_rows in self._suites.items():
            measured, _ = self._meter.quality(suite, model)
            weak = measured.weak
            if weak:
                raise SettingError(f"{suite.name}: {weak}. Check the prompt and the model, or leave that suite out.")
            run = measured.run
            assert run.reference is not None
            # The retention's interval, as it would be with so many times the rows.
            forecast = intervals.ratio(run.candidate.score, run.reference.score)
            if run.candidate.equals(run.reference):
                outlooks.append(1)
            else:
                outlooks.append(forecast(validation_rows / len(run.keys)).low)
            retentions.append(forecast(1))
            problems += quality_floor.flagged_defects(run).values()
        worst = outlooks.index(min(outlooks))
        problem = "; ".join(problems) or None
        return replace(trial, retention=retentions[worst], outlook=outlooks[worst], problem=problem)


def _form_to_prune(search: Search) -> Form:
    """Return the fastest form that qualifies unpruned, or float32 under transformers if none does."""
    qualified = [trial for trial in search.trials if trial.qualifies(search.keep) and not trial.gain]
    if not qualified:
        return Form("transformers", "float32")
    return max(qualified, key=lambda trial: trial.speed).form


def _with_training_rows(validation_rows: Mapping[Suite, int]) -> dict[Suite, int]:
    """Return the suites to choose on, each with the fewest validation rows that will confirm it.

    Where a suite's model is pruned on other suites, those stand in for it.
    """
    fewest_rows: dict[Suite, int] = {}
    for suite, rows in validation_rows.items():
        suite_by_path = {other.path: other for other in [*validation_rows, *fewest_rows, suite]}
        for other in suite.calibration_suites:
            stand_in = suite_by_path.get(other.path, other)
            fewest_rows[stand_in] = min(rows, fewest_rows.get(stand_in, rows))
    return fewest_rows
