"""The training rows that a search chooses on, and that none of its models learns from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_nash.core.model import Model
from pytest_nash.inference.generate import Task, predict
from pytest_nash.measure.data import RunData
from pytest_nash.runner.session import Session
from pytest_nash.search.measuring import Meter
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.training_rows import held_out_sample

ROWS = {"quick": 640, "standard": 1600, "paper": 1600}


class HeldOut:
    def __init__(self, session: Session, suites: Sequence[Suite], notices: list[str]) -> None:
        self._reference = session.models.first
        self.count = session.settings.limit or ROWS[session.environment.effort_name]
        settings = replace(session.settings, limit=self.count)
        self.meter = Meter(session, RunData(settings, session.environment, session.metrics, held_out_sample), notices)
        validation_rows = {suite: session.data.looks(suite, self._reference)[-1] for suite in suites}
        # The suites that trials are measured on, each with the number of validation rows that will confirm it.
        self.suites = _trial_suites(validation_rows)

    def ask_one_row(self, model: Model) -> None:
        """Raise if a model cannot be asked what a suite asks."""
        for suite in self.suites:
            examples = self.meter.data.sample(suite, model).examples[:1]
            task = Task.of(model, suite, examples).without_losses()
            predict(model, task, "asking one row")

    @property
    def key(self) -> object:
        """The data and settings that the trials' figures depend on."""
        parts = []
        for suite, validation_rows in self.suites.items():
            examples = self.meter.data.sample(suite, self._reference).examples
            rows = [(example.input, example.audio, example.targets) for example in examples]
            signatures = [metric.signature for metric in self.meter.data.metrics(suite, examples)]
            parts.append([rows, suite.spec.model_dump_json(), validation_rows, signatures])
        return parts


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
