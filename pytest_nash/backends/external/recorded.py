"""The `recorded` backend: outputs that were saved earlier, in a column of a table."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_nash.backends.external.checks import refuse_execution
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.model import Input, Model, ModelInfo, ModelSpec, Output
from pytest_nash.suite import recorded_rows
from pytest_nash.suite.recorded_rows import Recording
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.sources import Source


def load(spec: ModelSpec, environment: Environment) -> Model:
    """Return the model for `recorded:FILE#COLUMN`. The file is read once a suite says how its rows are known."""
    refuse_execution(spec)
    name, _, column = spec.location.rpartition("#")
    if not name or not column:
        raise SettingError("Name saved outputs as recorded:FILE#COLUMN, such as recorded:outputs.csv#answer.")
    if spec.role in ("dense", "judge"):
        raise SettingError(f"{spec} can only be scored. Add --nash-method=none, or a --nash-candidate.")
    return RecordedModel(spec)


class RecordedModel(Model):
    """A column of outputs. Only the model that `on` returns can answer, and only for that suite's rows."""

    def __init__(self, spec: ModelSpec, recording: Recording | None = None) -> None:
        self.info = ModelInfo(in_process=False, takes_audio=True, request_fields=None, is_recorded=True)
        self.recording = recording
        self._spec = spec

    def on(self, suite: Suite, source: Source) -> "RecordedModel":
        """Return the model with its outputs matched to a suite's rows."""
        if suite.is_multi_call or suite.follow_up:
            raise NashError(
                f"{suite.path} asks more than once a row, and {self._spec} has one output. Use another suite."
            )
        name, _, column = self._spec.location.rpartition("#")
        is_reference = self._spec.role == "reference"
        recording = recorded_rows.read(suite, source, self.info.family, self._spec.base / name, column, is_reference)
        model = RecordedModel(self._spec, recording)
        notices = [f"{self._spec} {notice}" for notice in recording.notices(is_reference)]
        model.info = replace(self.info, notices=tuple(notices))
        return model

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        return [list(range(len(inputs)))]

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        """Return each row's output. One that is missing is empty, so that leaving rows out never helps."""
        if self.recording is None:
            raise NashError(f"{self._spec} has outputs only for a suite's validation rows. Name a model that can run.")
        outputs = []
        for asked in inputs:
            assert asked.example is not None
            outputs.append(self.recording.outputs.get(asked.example.key, Output("")).with_calls_read(asked))
        return outputs
