"""Loading any model that transformers knows, from safetensors alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
)
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.utils import logging

from pytest_nash.core.errors import NashError, first_line
from pytest_nash.models import folders, safety

OTHER_WAYS = "Serve it, and name it as openai:MODEL@URL or command:PROGRAM"


def load_config(folder: Path) -> Any:
    if (model_type := safety.read_config(folder / folders.CONFIG)["model_type"]) not in CONFIG_MAPPING:
        raise NashError(f"transformers knows no '{model_type}' model, and code in {folder} is not run. {OTHER_WAYS}.")
    with loading(folder):
        return AutoConfig.from_pretrained(folder, trust_remote_code=False)


def load_tokenizer(folder: Path) -> Any:
    if folders.tokenizer_in(folder) != folder:
        raise NashError(f"{folder} has no tokenizer. Save it there with `tokenizer.save_pretrained`.")
    with loading(folder):
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def load_model(folder: Path, dtype: Any, **options: Any) -> Any:
    config = load_config(folder)
    loader: Any = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    # BERT and its kin load as causal models too, and would write noise.
    only_encodes = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    if type(config) not in loader._model_mapping or (only_encodes and not config.is_encoder_decoder):
        raise NashError(f"{folder} holds a '{config.model_type}' model, which writes no text from text. {OTHER_WAYS}.")
    if not folders.weights_exist(folder, "transformers"):
        missing = next(file for file in folders.weight_files(folder, "transformers") if not (folder / file).exists())
        raise NashError(
            f"{folder} has no {missing}. Pickled weights are not read: "
            "load the model in transformers and call `save_pretrained`, which writes safetensors."
        )
    with loading(folder):
        model, found = loader.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, output_loading_info=True, **options
        )
    if absent := sorted(found["missing_keys"]):
        raise NashError(
            f"{folder} lacks {len(absent)} of its config's weights, such as {absent[0]}, which would be random. "
            "Save the whole model again."
        )
    return model


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """A library's failure becomes a message."""
    try:
        with quiet(), safety.no_hub_kernels(loading=True):
            yield
    except ImportError as error:  # its text has the install command
        raise NashError(f"The model in {folder} needs another library. {' '.join(str(error).split())}") from None
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
        raise NashError(f"Cannot load the model in {folder} ({first_line(error)}). Save or fetch it again.") from None


@contextmanager
def quiet() -> Iterator[None]:
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
