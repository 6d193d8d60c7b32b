"""The forms of a 16-bit GGUF file: llama.cpp's stock types and, in a search for size, mixes of types for this task."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pytest_nash.backends.llama_cpp.files import GgufFile
from pytest_nash.backends.llama_cpp.model import RUNTIME, GgufModel, Step
from pytest_nash.backends.llama_cpp.server import Capacity
from pytest_nash.core.model import Input, Model
from pytest_nash.core.progress import say, track
from pytest_nash.hardware import threads
from pytest_nash.inference.cache_keys import source_hash
from pytest_nash.runner.session import Session
from pytest_nash.search import plan
from pytest_nash.search.gguf import card, divergence, mixes, quantiser, tensors
from pytest_nash.search.held_out import HeldOut
from pytest_nash.search.makers.maker import Delivery, Maker, Usage
from pytest_nash.search.measuring import rows_at_once
from pytest_nash.search.record import Form, Search, Trial
from pytest_nash.store.atomic import replacing
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.training_rows import rows_beside_held_out

STOCK = ("Q8_0", "Q6_K", "Q5_K_M", "Q5_0", "Q4_K_M", "IQ4_XS", "Q4_0", "Q3_K_M", "Q2_K")
MIXES = {f"{bits:g}-bit mix": bits for bits in (7, 6.25, 5.5, 5, 4.5, 4.25, 4, 3.5, 3.25)}
# Of all the suites' inputs, in characters: about 8,000 tokens for the matrix, and 3,000 for a divergence.
MATRIX_CHARACTERS = 28_000
DIVERGENCE_CHARACTERS = 10_000
MIN_ROWS = 8
MAX_ROWS = 128
DIVERGENCE_STEPS = 24


class QuantisedForms(Maker):
    def __init__(self, session: Session, reference: GgufModel, held_out: HeldOut) -> None:
        self._session = session
        self._reference = reference
        self._tensors = tensors.read(reference.file)
        self._matrix_rows = {}
        self._divergence_rows = {}
        data = held_out.meter.data
        for suite in held_out.suites:
            training = rows_beside_held_out(suite, data.source(suite), reference.info.family, held_out.count)
            compared = data.sample(suite, reference).examples
            share = 1 / len(held_out.suites)
            self._matrix_rows[suite] = _leading([row.asked for row in training], share * MATRIX_CHARACTERS)
            self._divergence_rows[suite] = _leading([row.asked for row in compared], share * DIVERGENCE_CHARACTERS)
        device = session.environment.device
        self._quantiser = quantiser.Quantiser(reference.file, session.cache, device, self.key, self._matrix_text)

    @property
    def key(self) -> object:
        return [_key(self._matrix_rows), self._session.environment.hardware]

    def work(self, search: Search) -> tuple[str, float | None]:
        return f"{len(self._forms(search))} quantisations, of which a few are scored", None

    def next_form(self, search: Search) -> Form | None:
        return plan.next_form(search.trials, self._forms(search), tunings=())

    def load(self, trial: Trial) -> Model:
        return self._model(self._quantiser.file(*self._recipe(trial.form)))

    def size(self, trial: Trial) -> int:
        return self._quantiser.file(*self._recipe(trial.form)).stat().st_size

    def divergence(self, trial: Trial) -> float:
        return self._divergence(*self._recipe(trial.form))

    def deliver(self, trial: Trial, folder: Path) -> Delivery:
        with replacing(folder) as draft:
            draft.mkdir()
            shutil.copy(self._quantiser.matrix, draft)
            shutil.copy(self._quantiser.file(*self._recipe(trial.form)), draft)
        file = folder / quantiser.MODEL
        return Delivery(self._model(file), [f"--nash-candidate={file}"])

    def usage(self, trial: Trial, model: Model, suites: Sequence[Suite]) -> Usage:
        assert isinstance(model, GgufModel)
        data = self._session.data
        rows = {suite: [example.asked for example in data.sample(suite, model, look=-1).examples] for suite in suites}
        context = max(model.context(inputs, suite.decoding) for suite, inputs in rows.items())
        lines = card.making(self._reference.file.path, *self._recipe(trial.form), model.info.variation["build"])
        lines += card.serving(model, Capacity(threads.count(), 1, context), self._session.environment.device, suites)
        return Usage("gguf", lines)

    def _forms(self, search: Search) -> list[Form]:
        """A mix runs no faster than its stock types, so only a search for size has any."""
        fewest = mixes.fewest_bits(self._tensors)
        mixed = [name for name, bits in MIXES.items() if bits >= fewest and search.minimize == "size"]
        return [Form(RUNTIME, name) for name in (*STOCK, *mixed)]

    def _recipe(self, form: Form) -> tuple[list[str], str]:
        """Return the options of `llama-quantize`, and the base type."""
        if form.precision in STOCK:
            return [], form.precision
        return mixes.options(mixes.choose(self._sensitivities, MIXES[form.precision])), mixes.BASE

    @cached_property
    def _sensitivities(self) -> dict[tensors.Tensor, float]:
        say("nash: measuring which tensors matter to this task")
        base = self._divergence([], mixes.BASE)
        return mixes.sensitivities(
            self._tensors, lambda mix: self._divergence(mixes.options(mix), mixes.BASE, is_probe=True) - base
        )

    def _divergence(self, options: list[str], base: str, is_probe: bool = False) -> float:
        """Return a file's divergence, from the cache if it is there. A probe's file is not kept."""

        def measure() -> float:
            reference_steps = self._reference_steps
            file = self._quantiser.file(options, base)
            with closing(self._model(file)) as model:
                found = divergence.mean(reference_steps, self._steps(model))
            if is_probe:
                shutil.rmtree(file.parent)
            return found

        info = self._reference.info
        code = source_hash("search/gguf/divergence.py", "search/gguf/quantiser.py", "search/makers/quantised.py")
        key = [info.fingerprint, dict(info.variation), self.key, _key(self._divergence_rows), options, base, code]
        cache = self._session.cache
        return cache.fetch_json(cache.path("outputs", key).with_suffix(".json"), measure)

    @cached_property
    def _reference_steps(self) -> list[list[Step]]:
        return self._steps(self._reference)

    def _steps(self, model: GgufModel) -> list[list[Step]]:
        rows = []
        for suite, inputs in self._divergence_rows.items():
            decoding = replace(suite.decoding, max_new_tokens=min(DIVERGENCE_STEPS, suite.decoding.max_new_tokens))
            rows += model.steps(inputs, decoding, divergence.LIKELIEST, rows_at_once(inputs))
        return rows

    def _matrix_text(self) -> str:
        """Return training rows as the model reads them, each with its own output."""
        texts = []
        for suite, inputs in track(self._matrix_rows.items(), "writing the importance matrix's rows"):
            outputs = self._reference.generate(inputs, suite.decoding, rows_at_once(inputs))
            prompts = self._reference.prompts(inputs, suite.decoding)
            texts += [
                f"{prompt}{each.reasoning}{each.written}\n" for prompt, each in zip(prompts, outputs, strict=True)
            ]
        return "".join(texts)

    def _model(self, file: Path) -> GgufModel:
        return GgufModel(GgufFile.at(file), self._session.environment)


def _leading(inputs: Sequence[Input], characters: float) -> list[Input]:
    """Return the first inputs, with about so many characters in all."""
    taken: list[Input] = []
    for asked in inputs[:MAX_ROWS]:
        if characters <= 0 and len(taken) >= MIN_ROWS:
            break
        taken.append(asked)
        characters -= len(asked.text)
    return taken


def _key(rows: dict[Suite, list[Input]]) -> object:
    return [
        [suite.decoding.to_json(), [(asked.text, dict(asked.request)) for asked in inputs]]
        for suite, inputs in rows.items()
    ]
