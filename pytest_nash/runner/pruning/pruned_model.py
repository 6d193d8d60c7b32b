"""The `ModelSource` of a pruned model: what an item records and reports about it."""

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
    """The source of a model that is pruned in this run, or was cached by an earlier one, for a suite and a recipe."""

    def __init__(self, pruner: Pruner, suite: Suite, recipe: Recipe, fetch: Callable[[Suite, Recipe], Model]) -> None:
        seq2seq.check(recipe.execution, torch.device(pruner.environment.device))
        self._pruner = pruner
        self._suite = suite
        self._recipe = recipe
        self._fetch = fetch

    def model(self) -> Model:
        return self._fetch(self._suite, self._recipe)

    def provenance(self) -> dict[str, Any]:
        """Return what the model was made from: its training rows and settings, and any latency table."""
        provenance: dict[str, Any] = {}
        if self._recipe.prunes:
            provenance |= self._pruner.provenance(self._suite, self._recipe)
        stored = self._table
        if stored:
            provenance["latency_table"] = digest(stored.table.to_json(), 12)
        return provenance

    def notices(self) -> Iterator[str]:
        """Yield notices about the rows that the model was pruned on, and about its latency table."""
        if not self._recipe.prunes:
            return
        for other in self._suite.calibration:
            if other.path == self._suite.path:
                continue
            notice = self._pruner.data.source(other).notice
            if notice:
                yield f"its model was pruned on {other.name}, which {notice}"
        yield from self._pruner.notices(self._suite, self._recipe)
        stored = self._table
        if stored:
            yield from self._table_notices(stored)

    def sparsity(self) -> SparsityJson:
        """Return the goal, the sparsity achieved and what each layer kept, as the results record them."""
        model = self.model()
        assert isinstance(model, Seq2SeqModel)
        size = model.checkpoint.size
        shape = model.checkpoint.shape
        assert shape is not None
        return {
            **self._recipe.goal.to_json(size.sparsity(shape)),
            "encoder": size.encoder_sparsity(shape),
            "decoder_layers": [layer.source for layer in shape.decoder],
            "hidden": [size.kept_width(shape), size.width],
            "layers": {side: _kept_counts(shape.layers(side), getattr(size, side)) for side in SIDES},
            "references": self._pruner.learns_from_references(self._suite, self._recipe),
            "model": str(model.info.folder),
        }

    def latency_table(self) -> StoredFile | None:
        """Return the latency table's file to store with the baselines, or None if the recipe needs no table."""
        stored = self._table
        if not stored:
            return None
        return {"file": stored.file, "content": stored.content}

    @property
    def _table(self) -> StoredTable | None:
        return self._pruner.latency_table(self._suite, self._recipe)

    def _table_notices(self, table: StoredTable) -> Iterator[str]:
        """Yield a notice if the table was measured on other hardware, and another if its decoding settings differ."""
        provenance = table.content["provenance"]
        decoding = self._suite.main_calibration_suite.decoding
        hardware = self._pruner.environment.timed_hardware
        if any(provenance.get(key) != hardware.get(key) for key in baselines.HARDWARE):
            yield "its shape follows a stored latency table from other hardware; delete that to fit this one"

        table_decoding = provenance.get("decoding")
        if not table_decoding:
            return
        changes = baselines.differences(table_decoding, decoding.to_json())
        if changes:
            settings = self._pruner.settings
            shown_changes = ", ".join(changes.values())
            shown_file = settings.shown(settings.baselines / table.file)
            yield (
                f"its shape follows a latency table from other decoding settings ({shown_changes}); "
                f"delete {shown_file} to measure it again"
            )


def _kept_counts(layers: Sequence[Layer], size: StackSize) -> list[dict[str, list[int]]]:
    """Return, for each dense layer, its heads and its neurons as [number kept, number in the dense layer]."""
    counts_by_source = {layer.source: [len(units) for units in layer.kept] for layer in layers}
    dense_heads = size.heads * size.attentions
    kept = []
    for source in range(size.layers):
        *head_counts, neurons = counts_by_source.get(source, [0])  # a dropped layer keeps nothing
        kept.append({"heads": [sum(head_counts), dense_heads], "neurons": [neurons, size.neurons]})
    return kept
