"""The forms that a model can be deployed in. A trial is a folder in one of them, loaded as a gate would load it."""

import copy
import shutil
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from pytest_nash.backends import folder
from pytest_nash.backends.ctranslate2 import conversion
from pytest_nash.backends.ctranslate2 import runtime as ctranslate2_runtime
from pytest_nash.backends.ctranslate2.tuning import Tuning, allows_map
from pytest_nash.backends.transformers.seq2seq import Seq2SeqModel
from pytest_nash.backends.transformers.stock_model import StockModel
from pytest_nash.core.errors import NashError, SettingError, first_line
from pytest_nash.core.model import CHECKPOINT, Execution, Model, ModelSpec
from pytest_nash.export import formats, usage
from pytest_nash.inference.cache_keys import PRUNING_CODE, source_hash, versions
from pytest_nash.loading import pretrained
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.pruning.calibration import CalibrationRow
from pytest_nash.pruning.vocabulary import common_tokens
from pytest_nash.runner.session import Session
from pytest_nash.search.record import Form
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.training.precision import has_bfloat16

EXPORT_CODE = (*PRUNING_CODE, "export/formats.py", "search/*.py")


class Forms:
    def __init__(self, session: Session, suites: Sequence[Suite], notices: list[str]) -> None:
        """It adds to the notices."""
        self._session, self._device, dense = session, torch.device(session.environment.device), session.models.first
        quantised = isinstance(dense, StockModel) and getattr(dense.model.config, "quantization_config", None)
        if quantised or not isinstance(dense, Seq2SeqModel | StockModel):
            raise SettingError(
                f"{session.settings.first} is already in a deployed form, so there is nothing to search. "
                "Name the floating-point checkpoint that it was made from."
            )
        self._dense, self._suites, self._notices = dense, suites, notices

    @cached_property
    def float32(self) -> Checkpoint | None:
        """Of a family that can be pruned."""
        if not isinstance(self._dense, Seq2SeqModel):
            return None
        return self._dense.float32() if self._dense.checkpoint.shape else self._session.models.pruner.dense

    @cached_property
    def available(self) -> list[Form]:
        """But for the one that the dense model runs in. The native loop is no form, as it needs this package."""
        halves = [*["bfloat16"] * has_bfloat16(self._device), *["float16"] * (self._device.type == "cuda")]
        found = [Form("transformers", precision) for precision in ("float32", *halves)]
        try:
            ctranslate2_runtime.check(self._device, "default")
            found += [Form("ctranslate2", precision) for precision in ctranslate2_runtime.precisions(self._device)]
        except SettingError as error:
            self._notices.append(f"int8, which is usually the largest gain, was not tried. {error}")
        return [form for form in found if str(form) != f"{self._dense.info.runtime} {self._dense.info.precision}"]

    @property
    def tunings(self) -> list[str]:
        if self._dense.info.takes_audio:
            return []
        splits = self._device.type == "cpu" and torch.get_num_threads() > 1
        maps = all(map(self._allows_map, self._suites))
        return [*["split_batches"] * splits, *["vocabulary_map"] * maps]

    def _allows_map(self, suite: Suite) -> bool:
        """A suite of labels generates nothing, so it could not confirm a vocabulary map."""
        if self.float32 is None or suite.choices(self._dense.info.family):
            return False
        return allows_map(self.float32.model.generation_config, suite.decoding)

    def of_checkpoint(
        self, form: Form, key: object, make: Callable[[], Checkpoint], rows: Callable[[], list[CalibrationRow]]
    ) -> Path:
        """A prunable model's folder. `key` covers what `make` gives, and the `rows` for a vocabulary map."""

        def write(target: Path) -> None:
            formats.WRITERS[form.runtime](make(), target, form.precision, {})

        return self._tuned(form, self._cached([str(form.plain), key], write), rows)

    def of_other_model(self, form: Form) -> Path:
        dense = self._dense
        assert isinstance(dense, StockModel)
        stock = self._cached("stock", partial(_save_stock, dense))
        if form.runtime == "transformers":
            return stock
        return self._tuned(form, self._cached(str(form.plain), partial(_convert, dense, stock, form)), list)

    def tune(self, form: Form, rows: Callable[[], list[CalibrationRow]], converted: Path) -> None:
        size = self.float32.config.vocab_size if self.float32 else 0
        _tuning(form).write(converted, common_tokens(rows(), size) if form.vocabulary_map else [])

    def load(self, form: Form, saved: Path) -> Model:
        execution = Execution(form.precision if form.runtime == "transformers" else "auto")
        return folder.load(ModelSpec(CHECKPOINT, str(saved), execution, "candidate"), self._session.environment)

    def gate_options(self, form: Form) -> list[str]:
        """What a gate needs, beside the folder, to run it in that form."""
        if form.runtime != "transformers":
            return []
        inherits = self._session.settings.first.execution.runtime != form.runtime
        return [f"--nash-candidate-dtype={form.precision}", *[f"--nash-candidate-runtime={form.runtime}"] * inherits]

    def loading(self, form: Form) -> usage.Loading:
        dtype = form.precision if form.runtime == "transformers" else None
        tuned = partial(usage.Loading, tuning=_tuning(form), threads=torch.get_num_threads())
        if isinstance(self._dense, Seq2SeqModel):
            loaded = self._dense.checkpoint
            return tuned(form.runtime, loaded.tokenizer, loaded.model.generation_config, dtype)
        model, text = self._dense.model, self._dense.tokenizer
        chats = bool(text.tokenizer.chat_template)
        return tuned(
            form.runtime, text.tokenizer, text.special, dtype, not model.config.is_encoder_decoder, chats, text.ends
        )

    def _tuned(self, form: Form, plain: Path, rows: Callable[[], list[CalibrationRow]]) -> Path:
        def write(target: Path) -> None:
            shutil.copytree(plain, target, dirs_exist_ok=True)
            self.tune(form, rows, target)

        return plain if form == form.plain else self._cached([str(form), plain.name], write)

    def _cached(self, key: object, write: Callable[[Path], object]) -> Path:
        info, cache = self._dense.info, self._session.cache
        libraries = (*info.libraries, *["ctranslate2"] * any(form.runtime == "ctranslate2" for form in self.available))
        code = versions(libraries), source_hash(*EXPORT_CODE)
        entry = cache.path("models", [info.fingerprint, info.precision, key, self._session.environment.hardware, code])
        if not cache.holds(entry):
            cache.store(entry, write)
        return entry


def _tuning(form: Form) -> Tuning:
    return Tuning(form.split_batches, form.vocabulary_map)


def _save_stock(dense: StockModel, target: Path) -> None:
    """An adapter is merged into its base model."""
    model: Any = dense.model
    if hasattr(model, "peft_config"):
        if not hasattr(model, "merge_and_unload"):
            raise SettingError("This kind of adapter cannot be merged into its base model, so it has no other form.")
        model = copy.deepcopy(model).merge_and_unload()
    with pretrained.quiet():
        for part in (model, dense.tokenizer.tokenizer):
            part.save_pretrained(target)


def _convert(dense: StockModel, stock: Path, form: Form, target: Path) -> None:
    converter = conversion.library().converters.TransformersConverter(str(stock))
    try:
        with pretrained.quiet():
            # Its `convert` has no way to bound int8.
            conversion.save(converter._load(), form.precision, target)
    except (ValueError, NotImplementedError, AttributeError, KeyError) as error:
        raise NashError(f"CTranslate2 cannot convert it: {first_line(error).partition(' (')[0]}") from None
    for part in (dense.tokenizer.tokenizer, dense.model.generation_config):
        part.save_pretrained(target / "tokenizer")
