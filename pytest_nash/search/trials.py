"""Run a search's trials: measure every form, score those that could win, and race the fastest."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from statistics import geometric_mean

from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.estimate import Estimate
from pytest_nash.core.model import Model
from pytest_nash.core.progress import say
from pytest_nash.gate import intervals, quality_floor
from pytest_nash.gate.speed import MIN_ROUNDS
from pytest_nash.hardware import memory
from pytest_nash.search import other_metrics, pages, plan, score_limits
from pytest_nash.search.held_out import HeldOut
from pytest_nash.search.makers.maker import Maker
from pytest_nash.search.record import OtherMetric, Search, Trial

RACE_ROUNDS = (10, 30, 90)  # in turn, until two models are told apart
TIE = 1.02  # two models whose times are within this factor are as fast as each other


class Trials:
    """Makes, times and scores a search's models, on the held-out rows."""

    def __init__(self, search: Search, maker: Maker, held_out: HeldOut, budget: int, save: Callable[[], None]) -> None:
        """`budget` is the forms to score, where a cheaper measure screens them. `save` is called after each step."""
        self._search = search
        self._maker = maker
        self._meter = held_out.meter
        self._suites = held_out.suites
        self._budget = budget
        self._save = save

    def run(self) -> None:
        """Run the trials that the record lacks."""
        search = self._search
        for index, trial in enumerate(search.trials):
            if trial.problem and trial.retention is None:  # an error before the search was resumed may have passed
                self._record(index, self._guarded(Trial(trial.form, trial.gain, trial.sparsity), self._measure))
        while form := self._maker.next_form(search):
            self._record(len(search.trials), self._guarded(Trial(form), self._measure))
        self._settle()
        while later := self._maker.next_after_scoring(search):
            self._record(len(search.trials), self._guarded(later, self._measure, self._score))
        self._settle()

    def _settle(self) -> None:
        """Score and race the measured trials, until no other could win."""
        search = self._search
        while True:
            index = plan.next_to_score(search.trials, search.keep, search.merit, self._budget)
            race = plan.next_race(search.trials, search.keep) if search.minimize == "latency" else None
            if index is not None:
                self._record(index, self._guarded(search.trials[index], self._score))
            elif race:
                leader, rival = race
                self._record(rival, self._guarded(search.trials[rival], partial(self._race, leader)))
            else:
                return

    def _record(self, index: int, trial: Trial) -> None:
        """Put a trial in its place, which may be a new one at the end."""
        self._search.trials[index : index + 1] = [trial]
        say(f"nash: {pages.progress(trial, self._search.keep)}")
        self._save()
        memory.release()

    def _guarded(self, trial: Trial, *steps: Callable[[Trial], Trial]) -> Trial:
        """Return the trial with what each step measured.

        A `NashError`, as from a form that cannot be made or that overflows, becomes the trial's `problem`, and the
        search goes on. A `SettingError` ends the search.
        """
        try:
            for step in steps:
                trial = step(trial)
        except SettingError:
            raise
        except NashError as error:
            return replace(trial, problem=" ".join(str(error).split()))
        return trial

    def _measure(self, trial: Trial) -> Trial:
        """Return the trial with all that costs less than a score. It is timed only in a search for speed."""
        trial = replace(trial, size=self._maker.size(trial), divergence=self._maker.divergence(trial))
        if self._search.minimize != "latency":
            return trial
        with closing(self._maker.load(trial)) as model:
            return replace(trial, speedup=self._speedup(model, MIN_ROUNDS))

    def _race(self, leader_index: int, trial: Trial) -> Trial:
        """Time a trial against the leader, and return it with the speedup that follows from the leader's."""
        leader = self._search.trials[leader_index]
        say(f"nash: timing {trial.name} against {leader.name}")
        max_seconds = sum(suite.spec.timing.max_seconds for suite in self._suites)
        with closing(self._maker.load(trial)) as model, closing(self._maker.load(leader)) as leading:
            for rounds in RACE_ROUNDS:
                start = time.monotonic()
                ratio = self._speedup(model, rounds, over=leading)
                is_told = ratio.low > 1 or ratio.high < 1 or 1 / TIE < ratio.low <= ratio.high < TIE
                if is_told or time.monotonic() - start > max_seconds:
                    break
        speedup = Estimate(*(leader.speed * each for each in (ratio.value, ratio.low, ratio.high)))
        return replace(trial, speedup=speedup, raced=(*trial.raced, leader_index))

    def _speedup(self, model: Model, rounds: int, over: Model | None = None) -> Estimate:
        """Return the geometric mean of the speedups on the suites."""
        effort = self._meter.session.environment.effort
        speedups = [
            self._meter.speedup(suite, model, rounds, suite.timed_batch(effort), over) for suite in self._suites
        ]
        return Estimate(
            geometric_mean(speedup.value for speedup in speedups),
            geometric_mean(speedup.low for speedup in speedups),
            geometric_mean(speedup.high for speedup in speedups),
        )

    def _score(self, trial: Trial) -> Trial:
        """Return the trial with its quality, and with any limit on latency, throughput or memory that it misses."""
        with closing(self._maker.load(trial)) as model:
            limits = [limit for suite in self._suites for limit in self._meter.serving_limits(suite, model)]
            missed = "; ".join(limit.check.message for limit in limits if score_limits.is_missed(limit))
            return replace(self._measure_quality(trial, model), missed=missed or None)

    def _measure_quality(self, trial: Trial, model: Model) -> Trial:
        """Return the trial with the retention and outlook of its worst suite, and the other metrics of every suite.

        Defects and missed limits become its `problem`. Raise if the reference model scores too low to be compared with.
        """
        outlooks: list[float] = []
        retentions = []
        problems: list[str] = []
        others: list[OtherMetric] = []
        for suite, validation_rows in self._suites.items():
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
            for limit in self._meter.score_limits(suite, look):
                if not score_limits.may_pass(limit, validation_rows):
                    problems.append(limit.check.message)
            calls = score_limits.unscored_calls(suite, look, self._search.keep)
            problems += [check.message.replace("min_retention", "--keep") for check in calls if check.verdict != "pass"]
            others += other_metrics.retentions(suite, look.measurement, self._meter.notices)
        worst = outlooks.index(min(outlooks))
        trial = replace(trial, other_metrics=tuple(others))
        problem = "; ".join(problems) or None
        return replace(trial, retention=retentions[worst], outlook=outlooks[worst], problem=problem)
