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
    dense: Checkpoint
    data: RunData
    suites: Sequence[Suite]
    settings: Training

    def drawn(self, suite: Suite) -> TrainingRows[tuple[str, str]]:
        return self.data.pairs(suite, self.dense.family.name, self.settings.rows)

    @property
    def rows(self) -> TextPairs:
        def task(suite: Suite) -> list[TextPair]:
            decoding = suite.decoding
            return [TextPair(*pair, decoding) for pair in self.drawn(suite).rows]

        return TextPairs.of(list(map(task, self.suites)), self.settings.held_out)

    @property
    def data_hash(self) -> str:
        texts = [self.data.pairs_hash(suite, self.dense.family.name, self.settings.rows) for suite in self.suites]
        return digest(
            [texts, [(other.decoding.max_input_tokens, other.decoding.max_new_tokens) for other in self.suites]], 12
        )

    def training_run(self, folder: Path) -> TrainingRun:
        return TrainingRun(self.dense, self.rows, self.settings, folder)
