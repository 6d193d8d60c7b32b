"""The forms of a checkpoint: other runtimes and precisions, and then pruned models in the best of those."""

import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path

from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Model, TextOrClip
from pytest_nash.core.progress import say
from pytest_nash.core.recipe import Recipe
from pytest_nash.export import usage
from pytest_nash.export.card import LEARNED_FROM_REFERENCES
from pytest_nash.runner import duration
from pytest_nash.runner.pruning.filling import together
from pytest_nash.runner.session import Session
from pytest_nash.search import pages, plan
from pytest_nash.search.forms import Forms
from pytest_nash.search.held_out import HeldOut
from pytest_nash.search.makers.maker import Delivery, Maker, Usage, weights_size
from pytest_nash.search.record import Form, Search, Trial
from pytest_nash.search.shapes import Shapes
from pytest_nash.store.atomic import replacing
from pytest_nash.suite.schema.suite import Suite


class CheckpointForms(Maker):
    def __init__(self, session: Session, suites: Sequence[Suite], held_out: HeldOut, max_pruned: int) -> None:
        self._session = session
        self._forms = Forms(session, suites, held_out.meter.notices)
        self._held_out = held_out
        self._combined_suite = together(suites)
        self._max_pruned = max_pruned

    @property
    def can_prune(self) -> bool:
        """Whether the reference model is of a family that can be pruned, and is not pruned already."""
        return self._forms.float32 is not None and self._forms.float32.shape is None

    @property
    def key(self) -> object:
        return self._shapes.key if self._forms.float32 else None

    def work(self, search: Search) -> tuple[str, float | None]:
        forms = f"{len(self._forms.available) + len(self._tunings(search))} forms"
        if not self.can_prune:
            return forms, None
        left = max(0, self._max_pruned - search.pruned_trials)
        rows = {suite: (self._held_out.meter.rows(suite), count) for suite, count in self._held_out.suites.items()}
        seconds = duration.searching(self._session, self._combined_suite, rows, left)
        return f"{forms} and at most {left} pruned models", seconds

    def next_form(self, search: Search) -> Form | None:
        return plan.next_form(search.trials, self._forms.available, self._tunings(search))

    def next_after_scoring(self, search: Search) -> Trial | None:
        """Return a pruned model in the best form, until there are enough or no other gain is worth a trial."""
        if not self.can_prune or search.pruned_trials >= self._max_pruned:
            return None
        form = _form_to_prune(search)
        pruner = self._session.models.pruner
        effort_name = self._session.environment.effort_name
        with pruner.dense_on_device():
            gain = plan.next_gain(search.trials, search.keep, effort_name, self._shapes.max_gain(form))
            if gain is None:
                return None
            say(f"nash: pruning for {gain:.2f}x over {form}")
            return Trial(form, gain, pruner.dense.size.sparsity(self._shapes.shape(form, gain)))

    def load(self, trial: Trial) -> Model:
        return self._forms.load(trial.form, self.folder(trial))

    def size(self, trial: Trial) -> int:
        return weights_size(self.folder(trial))

    def deliver(self, trial: Trial, folder: Path) -> Delivery:
        with replacing(folder) as draft:
            shutil.copytree(self.folder(trial), draft)
        options = [f"--nash-candidate={folder}", *self._forms.gate_options(trial.form)]
        return Delivery(self._forms.load(trial.form, folder), options)

    def usage(self, trial: Trial, model: Model, suites: Sequence[Suite]) -> Usage:
        loading = self._forms.loading(trial.form)
        family = self._session.models.first.info.family
        lines = [f"- {LEARNED_FROM_REFERENCES}"] if trial.gain and self._shapes.references else []
        for suite in suites:
            prompt = suite.text_template(family)
            lines += usage.section(pages.title(suite), loading, prompt, suite.decoding, suite.choices(family))
        return Usage(loading.form, lines)

    def _tunings(self, search: Search) -> list[dict[str, object]]:
        return self._forms.tunings if search.minimize == "latency" else []

    def folder(self, trial: Trial) -> Path:
        """Return the cache folder of a trial's model. The model is made first if the cache lacks it."""
        unpruned = self._forms.float32
        if unpruned is None:
            return self._forms.stock_model_folder(trial.form)
        shapes = self._shapes
        on_device = self._session.models.pruner.dense_on_device() if self.can_prune else nullcontext()
        with on_device:
            if not trial.gain:
                unpruned_key = (shapes.dense_key, None)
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
            for example in self._held_out.meter.data.drawn(suite, family, self._held_out.count).examples:
                held_out.add(example.audio or example.input)
        texts = [text for text in self._training_texts(family) if text not in held_out]
        if len(texts) < 2:
            raise NashError("There are too few training rows to hold some out and prune on the rest. Add hundreds.")
        return Shapes(self._session, self._forms, dense, self._combined_suite, texts, self._references())

    def _references(self) -> dict[TextOrClip, str]:
        """Return the right outputs that a trial's recovery learns from, as `adaptive`'s would."""
        if not self.can_prune:
            return {}
        return self._session.models.pruner.references(self._combined_suite, Recipe("adaptive"))

    def _training_texts(self, family: str) -> Sequence[TextOrClip]:
        """Return the training inputs to calibrate on, with the held-out ones still among them."""
        if self.can_prune:
            return self._session.models.pruner.calibration(self._combined_suite)
        texts: list[TextOrClip] = []
        for suite in self._combined_suite.calibration_suites:
            texts += self._held_out.meter.data.training(suite, family, 3 * self._held_out.count).rows
        return texts


def _form_to_prune(search: Search) -> Form:
    """Return the form that is pruned already or else the best that keeps enough, or float32 if none does."""
    pruned = [trial.form for trial in search.trials if trial.gain]
    qualified = [trial for trial in search.trials if trial.keeps(search.keep)]
    if pruned:
        return pruned[0]
    return max(qualified, key=search.merit).form if qualified else Form("transformers", "float32")
