"""Run a search's trials: first the unpruned model in each form, and then pruned models in the best form."""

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
from pytest_nash.runner import duration
from pytest_nash.runner.pruning.filling import together
from pytest_nash.runner.session import Session
from pytest_nash.search import other_metrics, pages, plan
from pytest_nash.search.forms import Forms
from pytest_nash.search.measuring import Meter
from pytest_nash.search.record import Form, OtherMetric, Search, Trial
from pytest_nash.search.shapes import Shapes
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.training_rows import held_out_sample

HELD_OUT_ROWS = {"quick": 640, "standard": 1600, "paper": 1600}
ROUNDS = MIN_ROUNDS  # rounds of timing for a trial's speedup on one suite


class Trials:
    """Makes, times and scores a search's models, on training rows that are held out from pruning."""

    def __init__(self, session: Session, suites: Sequence[Suite], forms: Forms, notices: list[str]) -> None:
        self._session = session
        self._forms = forms
        self._combined_suite = together(suites)
        settings = session.settings
        environment = session.environment
        reference = session.models.first
        self._held_out_count = settings.limit or HELD_OUT_ROWS[environment.effort_name]
        held_out_settings = replace(settings, limit=self._held_out_count)
        data = RunData(held_out_settings, environment, session.metrics, held_out_sample)
        self._meter = Meter(session, data, notices)
        validation_rows = {suite: session.data.looks(suite, reference)[-1] for suite in suites}
        # The suites that trials are measured on, each with the number of validation rows that will confirm it.
        self._validation_rows_by_suite = _trial_suites(validation_rows)

    @property
    def can_prune(self) -> bool:
        """Whether the reference model is of a family that can be pruned, and is not pruned already."""
        return self._forms.float32 is not None and self._forms.float32.shape is None

    @property
    def inputs(self) -> object:
        """The data and settings that the trials' figures depend on, besides the model and the machine."""
        rows = []
        specs = []
        for suite, validation_rows in self._validation_rows_by_suite.items():
            examples = self._meter.data.sample(suite, self._session.models.first).examples
            rows.append([(example.input, example.audio, example.targets) for example in examples])
            signatures = [metric.signature for metric in self._meter.data.metrics(suite, examples)]
            specs.append([suite.spec.model_dump_json(), validation_rows, signatures])
        pruning_key = self._shapes.key if self._forms.float32 else None
        return [rows, specs, pruning_key]

    def estimate_seconds(self, max_pruned: int) -> float | None:
        """Return a rough forecast of the search's duration, or None if the model cannot be pruned."""
        if not self.can_prune:
            return None
        row_counts = {}
        for suite, validation_rows in self._validation_rows_by_suite.items():
            held_out_rows = self._meter.rows(suite)
            row_counts[suite] = (held_out_rows, validation_rows)
        return duration.searching(self._session, self._combined_suite, row_counts, max_pruned)

    def run(self, search: Search, max_pruned: int, save: Callable[[], None]) -> None:
        """Run the trials that the record lacks, and call `save` after each."""

        def on_finish(trial: Trial) -> None:
            say(f"nash: {pages.progress(trial, search.keep)}")
            save()
            memory.release()

        self._time_forms(search, on_finish)
        self._score_forms(search, on_finish)
        self._try_pruning(search, max_pruned, on_finish)

    def _time_forms(self, search: Search, on_finish: Callable[[Trial], None]) -> None:
        """Time the unpruned model in each form."""
        while True:
            form = plan.next_form(search.trials, self._forms.available, self._forms.tunings)
            if form is None:
                return
            trial = self._run_steps(Trial(form), self._measure_speed)
            search.trials.append(trial)
            on_finish(trial)

    def _score_forms(self, search: Search, on_finish: Callable[[Trial], None]) -> None:
        """Score the timed forms, the fastest first, until no unscored one could win."""
        while True:
            index = plan.next_to_score(search.trials, search.keep)
            if index is None:
                return
            trial = self._run_steps(search.trials[index], self._measure_quality)
            search.trials[index] = trial
            on_finish(trial)

    def _try_pruning(self, search: Search, max_pruned: int, on_finish: Callable[[Trial], None]) -> None:
        """Time and score pruned models in the best form, until there are enough or no other gain is worth a trial."""
        form = _form_to_prune(search)
        effort_name = self._session.environment.effort_name
        while self.can_prune and search.pruned_trials < max_pruned:
            pruner = self._session.models.pruner
            with pruner.dense_on_device():
                max_gain = self._shapes.max_gain(form)
                gain = plan.next_gain(search.trials, search.keep, effort_name, max_gain)
                if gain is None:
                    return
                say(f"nash: pruning for {gain:.2f}x over {form}")
                shape = self._shapes.shape(form, gain)
                sparsity = pruner.dense.size.sparsity(shape)
            trial = self._run_steps(Trial(form, gain, sparsity), self._measure_speed, self._measure_quality)
            search.trials.append(trial)
            on_finish(trial)

    def folder(self, trial: Trial) -> Path:
        """Return the cache folder of a trial's model. The model is made first if the cache lacks it."""
        unpruned = self._forms.float32
        if unpruned is None:
            return self._forms.stock_model_folder(trial.form)
        shapes = self._shapes
        on_device = self._session.models.pruner.dense_on_device() if self.can_prune else nullcontext()
        with on_device:
            if not trial.gain:
                unpruned_key = (shapes.key, None)
                return self._forms.checkpoint_folder(trial.form, unpruned_key, lambda: unpruned, shapes.first_rows)
            shape = shapes.shape(trial.form, trial.gain)
            key = (shapes.key, shape.to_json())
            return self._forms.checkpoint_folder(trial.form, key, lambda: shapes.pruned(shape), shapes.first_rows)

    @cached_property
    def _shapes(self) -> Shapes:
        """The source of pruned models, which learns only from the training inputs that are not held out."""
        dense = self._forms.float32
        assert dense is not None
        family = dense.family.name
        held_out = set()
        for suite in self._combined_suite.calibration_suites:
            for example in self._meter.data.drawn(suite, family, self._held_out_count).examples:
                held_out.add(example.audio or example.input)
        texts = [text for text in self._training_texts(family) if text not in held_out]
        if len(texts) < 2:
            raise NashError("There are too few training rows to hold some out and prune on the rest. Add hundreds.")
        return Shapes(self._session, self._forms, dense, self._combined_suite, texts)

    def _training_texts(self, family: str) -> Sequence[TextOrClip]:
        """Return the training inputs to calibrate on, with the held-out ones still among them."""
        if self.can_prune:
            return self._session.models.pruner.calibration(self._combined_suite)
        texts: list[TextOrClip] = []
        for suite in self._combined_suite.calibration_suites:
            texts += self._meter.data.training(suite, family, 3 * self._held_out_count).rows
        return texts

    def _run_steps(self, trial: Trial, *steps: Callable[[Trial, Model], Trial]) -> Trial:
        """Load a trial's model, and return the trial with what each step measured.

        A `NashError`, as from a form that cannot be made or that overflows, becomes the trial's `problem`, and the
        search goes on. A `SettingError` ends the search.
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

    def _measure_speed(self, trial: Trial, model: Model) -> Trial:
        """Return the trial with its speedup, which is the geometric mean over the suites."""
        effort = self._session.environment.effort
        speedups = []
        for suite in self._validation_rows_by_suite:
            speedups.append(self._meter.speedup(suite, model, ROUNDS, suite.timed_batch(effort)))
        mean = Estimate(
            geometric_mean(speedup.value for speedup in speedups),
            geometric_mean(speedup.low for speedup in speedups),
            geometric_mean(speedup.high for speedup in speedups),
        )
        return replace(trial, speedup=mean)

    def _measure_quality(self, trial: Trial, model: Model) -> Trial:
        """Return the trial with the retention and outlook of its worst suite, and the other metrics of every suite.

        Defects of the outputs become its `problem`. Raise if the reference model scores too low to be compared with.
        """
        outlooks: list[float] = []
        retentions = []
        problems: list[str] = []
        others: list[OtherMetric] = []
        for suite, validation_rows in self._validation_rows_by_suite.items():
            look, _ = self._meter.quality(suite, model)
            weakness = look.weak
            if weakness:
                raise SettingError(
                    f"{suite.name}: {weakness}. Check the prompt and the model, or leave that suite out."
                )
            run = look.run
            assert run.reference is not None
            # `forecast(n)` is the retention, with the interval that it would have on n times as many rows.
            forecast = intervals.ratio(run.candidate.score, run.reference.score)
            if run.candidate.equals(run.reference):
                outlooks.append(1)
            else:
                on_validation_rows = forecast(validation_rows / len(run.keys))
                outlooks.append(on_validation_rows.low)
            retentions.append(forecast(1))
            problems += quality_floor.flagged_defects(run).values()
            others += other_metrics.retentions(suite, look.measurement, self._meter.notices)
        worst = outlooks.index(min(outlooks))
        trial = replace(trial, other_metrics=tuple(others))
        problem = "; ".join(problems) or None
        return replace(trial, retention=retentions[worst], outlook=outlooks[worst], problem=problem)


def _form_to_prune(search: Search) -> Form:
    """Return the fastest form that qualifies unpruned, or float32 under transformers if none does."""
    qualified = [trial for trial in search.trials if trial.qualifies(search.keep) and not trial.gain]
    if not qualified:
        return Form("transformers", "float32")
    return max(qualified, key=lambda trial: trial.speed).form


def _trial_suites(validation_rows: Mapping[Suite, int]) -> dict[Suite, int]:
    """Return the suites that trials are measured on, each with the number of validation rows that will confirm it.

    A suite whose model is pruned on other suites is replaced by those. A suite that stands in for several gets the
    smallest of their row counts.
    """
    fewest_rows: dict[Suite, int] = {}
    for suite, rows in validation_rows.items():
        # Several `Suite` objects can come from one file. Use one object for each file, so that none is measured twice.
        suite_by_path = {other.path: other for other in [*validation_rows, *fewest_rows, suite]}
        for other in suite.calibration_suites:
            stand_in = suite_by_path.get(other.path, other)
            fewest_rows[stand_in] = min(rows, fewest_rows.get(stand_in, rows))
    return fewest_rows
