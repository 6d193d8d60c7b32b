"""What a long training run learns from: the training rows of one suite or several, and its settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_nash.core.digest import digest
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.runner.inputs import Inputs
from pytest_nash.suite.examples import Drawn
from pytest_nash.suite.protocol import Training
from pytest_nash.suite.schema import Suite
from pytest_nash.training.pairs import Row, Rows
from pytest_nash.training.stages import Course

PROGRESS = "training"  # the cache's folder for the checkpoints of unfinished runs


@dataclass(frozen=True)
class Syllabus:
    dense: Checkpoint
    inputs: Inputs
    suites: Sequence[Suite]
    settings: Training

    def drawn(self, suite: Suite) -> Drawn[tuple[str, str]]:
        return self.inputs.pairs(suite, self.dense.prompt_family, self.settings.rows)

    @property
    def rows(self) -> Rows:
        def task(suite: Suite) -> list[Row]:
            decoding = suite.decoding
            return [Row(*pair, decoding) for pair in self.drawn(suite).rows]

        return Rows.of(list(map(task, self.suites)), self.settings.held_out)

    @property
    def data_hash(self) -> str:
        texts = [self.inputs.pairs_hash(suite, self.dense.prompt_family, self.settings.rows) for suite in self.suites]
        return digest(
            [texts, [(own.decoding.max_input_tokens, own.decoding.max_new_tokens) for own in self.suites]], 12
        )

    def course(self, folder: Path) -> Course:
        return Course(self.dense, self.rows, self.settings, folder)
