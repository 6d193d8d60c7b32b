"""What a long training run learns from: the training rows of one suite or several, and its settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_nash.core.digest import digest
from pytest_nash.measure.data import RunData
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.schema.training import Training
from pytest_nash.suite.training_rows import TrainingRows
from pytest_nash.training.dataset import TextPair, TextPairs
from pytest_nash.training.finetune import TrainingRun

PROGRESS = "training"  # the cache's folder for the checkpoints of unfinished runs


@dataclass(frozen=True)
class TrainingData:
    """The suites whose rows a long training run learns from, and its settings. Rows are drawn only when asked for."""

    dense: Checkpoint
    data: RunData
    suites: Sequence[Suite]
    settings: Training

    def drawn(self, suite: Suite) -> TrainingRows[tuple[str, str]]:
        """Return one suite's training rows, as pairs of an input and its target."""
        return self.data.pairs(suite, self.dense.family.name, self.settings.rows)

    @property
    def rows(self) -> TextPairs:
        """The rows of all the suites, split into training and held-out rows."""
        tasks = []
        for suite in self.suites:
            decoding = suite.decoding
            tasks.append([TextPair(text, target, decoding) for text, target in self.drawn(suite).rows])
        return TextPairs.of(tasks, self.settings.held_out)

    @property
    def data_hash(self) -> str:
        """A hash of the rows' texts, and of the lengths at which they are cut."""
        text_hashes = [self.data.pairs_hash(suite, self.dense.family.name, self.settings.rows) for suite in self.suites]
        limits = [(suite.decoding.max_input_tokens, suite.decoding.max_new_tokens) for suite in self.suites]
        return digest([text_hashes, limits], 12)

    def training_run(self, folder: Path) -> TrainingRun:
        """Return a run over these rows that keeps its checkpoints in `folder`."""
        return TrainingRun(self.dense, self.rows, self.settings, folder)
