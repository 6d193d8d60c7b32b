"""Pruning as a source of models: what an item records and says of a model that is pruned here."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from pytest_nash.backends.transformers import seq2seq
from pytest_nash.backends.transformers.seq2seq import Seq2SeqModel
from pytest_nash.core.digest import digest
from pytest_nash.core.model import Model
from pytest_nash.core.recipe import Recipe
from pytest_nash.core.results import SparsityJson, StoredFile
from pytest_nash.core.shape import SIDES, Layer, StackSize
from pytest_nash.gate import baselines
from pytest_nash.runner.item import ModelSource
from pytest_nash.runner.pruning.latency_tables import StoredTable
from pytest_nash.runner.pruning.pruner import Pruner
from pytest_nash.suite.schema.suite import Suite


class PrunedModel(ModelSource):
    def __init__(self, pruner: Pruner, suite: Suite, recipe: Recipe, fetch: Callable[[Suite, Recipe], Model]) -> None:
        seq2seq.check(recipe.execution, torch.device(pruner.environment.device))
        self._pruner, self._suite, self._recipe, self._fetch = pruner, suite, recipe, fetch

    def model(self) -> Model:
        return self._fetch(self._suite, self._recipe)

    def provenance(self) -> dict[str, Any]:
        found = self._pruner.provenance(self._suite, self._recipe) if self._recipe.prunes else {}
        return found | ({"latency_table": digest(table.table.to_json(), 12)} if (table := self._table) else {})

    def notices(self) -> Iterator[str]:
        if not self._recipe.prunes:
            return
        for other in self._suite.calibration:
            if other.path != self._suite.path and (notice := self._pruner.data.source(other).notice):
                yield f"its model was pruned on {other.name}, which {notice}"
        yield from self._pruner.notices(self._suite, self._recipe)
        if table := self._table:
            yield from self._table_notices(table)

    def sparsity(self) -> SparsityJson:
        model = self.model()
        assert isinstance(model, Seq2SeqModel)
        size, shape = model.checkpoint.size, model.checkpoint.shape
        assert shape is not None
        return {
            **self._recipe.goal.to_json(size.sparsity(shape)),
            "encoder": size.encoder_sparsity(shape),
            "decoder_layers": [layer.source for layer in shape.decoder],
            "hidden": [size.kept_width(shape), size.width],
            "layers": {side: _kept(shape.layers(side), getattr(size, side)) for side in SIDES},
            "model": str(model.info.folder),
        }

    def latency_table(self) -> StoredFile | None:
        return {"file": table.file, "content": table.content} if (table := self._table) else None

    @property
    def _table(self) -> StoredTable | None:
        return self._pruner.latency_table(self._suite, self._recipe)

    def _table_notices(self, table: StoredTable) -> Iterator[str]:
        measured, decoding = table.content["provenance"], self._suite.main_calibration_suite.decoding
        settings, hardware = self._pruner.settings, self._pruner.environment.timed_hardware
        if any(measured.get(key) != hardware.get(key) for key in baselines.HARDWARE):
            yield "its shape follows a stored latency table from other hardware; delete that to fit this one"
        then = measured.get("decoding")
        if then and (changes := baselines.differences(then, decoding.to_json())):
            yield (
                f"its shape follows a latency table from other decoding settings ({', '.join(changes.values())}); "
                f"delete {settings.shown(settings.baselines / table.file)} to measure it again"
            )


def _kept(layers: Sequence[Layer], size: StackSize) -> list[dict[str, list[int]]]:
    """For each dense layer, how many heads and neurons it kept, and of how many."""
    counts = {layer.source: [len(units) for units in layer.kept] for layer in layers}
    rows = [counts.get(source, [0]) for source in range(size.layers)]
    return [
        {"heads": [sum(row[:-1]), size.heads * size.attentions], "neurons": [row[-1], size.neurons]} for row in rows
    ]
