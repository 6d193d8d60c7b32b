"""Write and load a model in each form (a runtime, a precision and any tunings) that it can be deployed in.

Every model that a search tries is written to a folder, and loaded from there as a gate would load it.
"""

import copy
import shutil
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from pytest_nash.backends import folder
from pytest_nash.backends.ctranslate2 import runtime as ctranslate2_runtime
from pytest_nash.backends.ctranslate2 import stock_conversion
from pytest_nash.backends.ctranslate2.tuning import Tuning, allows_map
from pytest_nash.backends.transformers.seq2seq import Seq2SeqModel
from pytest_nash.backends.transformers.stock_model import StockModel
from pytest_nash.core.errors import SettingError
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

EXPORT_CODE = (*PRUNING_CODE, "export/formats.py", "search/forms.py", "search/shapes.py")


class Forms:
    """The forms that this machine can run the reference model in, and the cached folders that hold them."""

    def __init__(self, session: Session, suites: Sequence[Suite], notices: list[str]) -> None:
        """Check that the reference model can be converted. Notices for the user are appended to `notices`."""
        self._session = session
        self._device = torch.device(session.environment.device)
        reference = session.models.first
        if _is_quantised(reference) or not isinstance(reference, Seq2SeqModel | StockModel):
            raise SettingError(
                f"{session.settings.shown_model(session.settings.first)} is already in a deployed form. "
                "Name the floating-point checkpoint that it was made from, or give forms of your own with --try=MODEL."
            )
        self._reference = reference
        self._suites = suites
        self._notices = notices

    @cached_property
    def float32(self) -> Checkpoint | None:
        """The reference model's checkpoint in float32, or None if its family cannot be pruned."""
        if not isinstance(self._reference, Seq2SeqModel):
            return None
        if self._reference.checkpoint.shape:  # it is already pruned
            return self._reference.float32()
        return self._session.models.pruner.dense

    @cached_property
    def available(self) -> list[Form]:
        """The untuned forms that run on this device, except the one that the reference model runs in.

        The native loop is not among them, as deploying it would need this package.
        """
        forms = [Form("transformers", "float32")]
        if has_bfloat16(self._device):
            forms.append(Form("transformers", "bfloat16"))
        if self._device.type == "cuda":
            forms.append(Form("transformers", "float16"))
        try:
            ctranslate2_runtime.check(self._device, "default")
            forms += [Form("ctranslate2", precision) for precision in ctranslate2_runtime.precisions(self._device)]
        except SettingError as error:
            self._notices.append(f"int8, which is usually the largest gain, was not tried. {error}")
        info = self._reference.info
        reference_form = f"{info.runtime} {info.precision}"
        return [form for form in forms if str(form) != reference_form]

    @property
    def tunings(self) -> list[dict[str, Any]]:
        """The tunings of CTranslate2 that are worth a trial, as changes to a `Form`."""
        is_text = not self._reference.info.takes_audio
        threads = torch.get_num_threads() if self._device.type == "cpu" else 1
        tunings: list[dict[str, Any]] = []
        if is_text and threads > 1:
            tunings.append({"split_batches": True})
        tunings += [{"max_threads": threads // divisor} for divisor in (2, 4) if threads >= divisor]
        if is_text and all(self._allows_map(suite) for suite in self._suites):
            tunings.append({"vocabulary_map": True})
        return tunings

    def _allows_map(self, suite: Suite) -> bool:
        """Return whether a vocabulary map may be tried on the suite.

        A suite that chooses among labels generates no text, so it could not show that a map does no harm.
        """
        if self.float32 is None or suite.choices(self._reference.info.family):
            return False
        return allows_map(self.float32.model.generation_config, suite.decoding)

    def checkpoint_folder(
        self, form: Form, key: object, make: Callable[[], Checkpoint], rows: Callable[[], list[CalibrationRow]]
    ) -> Path:
        """Return the cached folder that holds a model of a prunable family in this form.

        `make` returns the model, and `rows` returns the rows for a vocabulary map. They are called only if the folder
        is not cached, so `key` must change whenever their results do.
        """

        def write(target: Path) -> None:
            formats.WRITERS[form.runtime](make(), target, form.precision, {})

        plain_folder = self._cached_folder([str(form.plain), key], write)
        return self._tuned_folder(form, plain_folder, rows)

    def stock_model_folder(self, form: Form) -> Path:
        """Return the cached folder that holds the reference model in this form. For families that cannot be pruned."""
        reference = self._reference
        assert isinstance(reference, StockModel)
        if form.runtime == "transformers":
            return self._cached_folder(str(form), partial(_save_stock, reference, form.precision))
        stock_folder = self._cached_folder("stock", partial(_save_stock, reference, None))
        convert = partial(stock_conversion.convert, reference, stock_folder, form.precision)
        plain_folder = self._cached_folder(str(form.plain), convert)
        return self._tuned_folder(form, plain_folder, rows=lambda: [])

    def tune(self, form: Form, rows: Callable[[], list[CalibrationRow]], converted: Path) -> None:
        """Write the form's tunings into a CTranslate2 folder. `rows` is called only for a vocabulary map."""
        vocabulary_size = self.float32.config.vocab_size if self.float32 else 0
        tokens = common_tokens(rows(), vocabulary_size) if form.vocabulary_map else []
        _tuning(form).write(converted, tokens)

    def load(self, form: Form, saved: Path) -> Model:
        """Load a folder in this form, as a gate loads a candidate."""
        dtype = form.precision if form.runtime == "transformers" else "auto"
        spec = ModelSpec(CHECKPOINT, str(saved), Execution(dtype), "candidate")
        return folder.load(spec, self._session.environment)

    def gate_options(self, form: Form) -> list[str]:
        """Return the options that a gate needs, besides the folder, to run the candidate in this form."""
        if form.runtime != "transformers":
            return []
        options = [f"--nash-candidate-dtype={form.precision}"]
        inherited_runtime = self._session.settings.first.execution.runtime
        if inherited_runtime != form.runtime:
            options.append(f"--nash-candidate-runtime={form.runtime}")
        return options

    def loading(self, form: Form) -> usage.Loading:
        """Return what a model card needs to show the code that runs this form."""
        dtype = form.precision if form.runtime == "transformers" else None
        tuning = _tuning(form)
        threads = torch.get_num_threads()
        if isinstance(self._reference, Seq2SeqModel):
            checkpoint = self._reference.checkpoint
            special = checkpoint.model.generation_config
            return usage.Loading(form.runtime, checkpoint.tokenizer, special, dtype, tuning=tuning, threads=threads)
        tokenizing = self._reference.tokenizer
        return usage.Loading(
            form.runtime,
            tokenizing.tokenizer,
            tokenizing.special,
            dtype,
            decoder_only=not self._reference.model.config.is_encoder_decoder,
            has_chat_template=bool(tokenizing.tokenizer.chat_template),
            ends=tokenizing.ends,
            tuning=tuning,
            threads=threads,
        )

    def _tuned_folder(self, form: Form, plain_folder: Path, rows: Callable[[], list[CalibrationRow]]) -> Path:
        """Return a cached copy of the plain folder with the form's tunings, or that folder if the form has none."""
        if form == form.plain:
            return plain_folder

        def write(target: Path) -> None:
            shutil.copytree(plain_folder, target, dirs_exist_ok=True)
            self.tune(form, rows, target)

        return self._cached_folder([str(form), plain_folder.name], write)

    def _cached_folder(self, key: object, write: Callable[[Path], object]) -> Path:
        """Return the cache's folder for this key, which `write` fills if it is missing."""
        info = self._reference.info
        cache = self._session.cache
        libraries = tuple(info.libraries)
        if any(form.runtime == "ctranslate2" for form in self.available):
            libraries += ("ctranslate2",)
        code = (versions(libraries), source_hash(*EXPORT_CODE))
        hardware = self._session.environment.hardware
        entry = cache.path("models", [info.fingerprint, info.precision, key, hardware, code])
        if not cache.holds(entry):
            cache.store(entry, write)
        return entry


def _is_quantised(model: Model) -> bool:
    return isinstance(model, StockModel) and bool(getattr(model.model.config, "quantization_config", None))


def _tuning(form: Form) -> Tuning:
    return Tuning(form.split_batches, form.vocabulary_map, form.max_threads)


def _save_stock(reference: StockModel, precision: str | None, target: Path) -> None:
    """Save a model and its tokenizer for transformers, in any other precision. An adapter is merged."""
    model: Any = reference.model
    if hasattr(model, "peft_config"):
        if not hasattr(model, "merge_and_unload"):
            raise SettingError("This kind of adapter cannot be merged into its base model, so it has no other form.")
        model = copy.deepcopy(model).merge_and_unload()
    if precision:
        model = copy.deepcopy(model).to(getattr(torch, precision))
    with pretrained.quiet():
        model.save_pretrained(target)
        reference.tokenizer.tokenizer.save_pretrained(target)
