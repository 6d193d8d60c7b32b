"""Loading any model that transformers knows, from safetensors alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSpeechSeq2Seq,
    AutoTokenizer,
)
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.utils import logging

from pytest_nash.core.errors import NashError, first_line
from pytest_nash.core.families import takes_audio
from pytest_nash.loading import folders, safety, weight_checks

OTHER_WAYS = "Serve it, and name it as openai:MODEL@URL or command:PROGRAM"
PLAIN_OUTPUTS = {
    "return_dict": True,
    "output_attentions": False,
    "output_hidden_states": False,
}  # as before any tracing
GREEDY = {
    "num_beams": 1,
    "length_penalty": 1,
    "no_repeat_ngram_size": 0,
    "min_new_tokens": 0,
    "repetition_penalty": 1,
    "do_sample": False,
}


def load_config(folder: Path) -> Any:
    if (model_type := safety.read_config(folder / folders.CONFIG)["model_type"]) not in CONFIG_MAPPING:
        raise NashError(f"transformers knows no '{model_type}' model, and code in {folder} is not run. {OTHER_WAYS}.")
    with loading(folder):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    for key, value in PLAIN_OUTPUTS.items():
        setattr(config, key, value)
    return config


def load_tokenizer(folder: Path) -> Any:
    missing = NashError(f"{folder} has no tokenizer. Save it there with `tokenizer.save_pretrained`.")
    if folders.tokenizer_in(folder) != folder:
        raise missing
    has_vocabulary = any((folder / file).exists() for file in folders.TOKENIZER_FILES)
    try:
        with loading(folder, "tokenizer"):
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except NashError as error:
        raise error if has_vocabulary else missing from None
    if tokenizer.vocab_files_names and not has_vocabulary:  # transformers makes an empty one, and says nothing
        raise missing
    return tokenizer


def check_tokens(model: Any, tokenizer: Any, rows: Sequence[Sequence[int]]) -> None:
    """A tokenizer may have more tokens than its model, as long as no text holds one."""
    if (top := max((max(row, default=0) for row in rows), default=0)) >= (
        known := model.get_input_embeddings().weight.shape[0]
    ):
        raise NashError(
            f"the tokenizer of {model.name_or_path} has {len(tokenizer):,} tokens, but the model has "
            f"{known:,} embeddings, and none for {tokenizer.convert_ids_to_tokens(top)!r}. "
            "Call `resize_token_embeddings`, and save it again."
        )


def own_decoding(model: Any) -> dict[str, object]:
    """The settings with which `generate` would decode otherwise than greedily, under a suite's names for them."""
    found = {key: getattr(model.generation_config, key, None) for key in GREEDY}
    if (length := model.generation_config.min_length) and model.config.is_encoder_decoder:
        found["min_new_tokens"] = found["min_new_tokens"] or length - 1
    return {key: value for key, value in found.items() if value not in (None, GREEDY[key])}


def auto_class(config: Any) -> Any:
    if not config.is_encoder_decoder:
        return AutoModelForCausalLM
    return AutoModelForSpeechSeq2Seq if takes_audio(config) else AutoModelForSeq2SeqLM


def load_model(folder: Path, dtype: Any, **options: Any) -> tuple[Any, tuple[str, ...]]:
    """With any notices."""
    config = load_config(folder)
    loader = auto_class(config)
    # BERT and its kin load as causal models too, and would write noise.
    only_encodes = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    if type(config) not in loader._model_mapping or (only_encodes and not config.is_encoder_decoder):
        raise NashError(f"{folder} holds a '{config.model_type}' model, which writes no text from text. {OTHER_WAYS}.")
    weight_checks.check_files(folder)
    options |= {"use_safetensors": True, "output_loading_info": True, "ignore_mismatched_sizes": True}
    with loading(folder):
        model, found = loader.from_pretrained(folder, config=config, dtype=dtype, trust_remote_code=False, **options)
        return model, weight_checks.check_loaded(folder, model, found)


@contextmanager
def loading(folder: Path, what: str = "model") -> Iterator[None]:
    """A library's failure becomes a message."""
    try:
        with quiet(), safety.no_hub_kernels(loading=True):
            yield
    except ImportError as error:  # its text has the install command
        raise NashError(f"The model in {folder} needs another library. {' '.join(str(error).split())}") from None
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
        raise NashError(f"Cannot load the {what} in {folder} ({first_line(error)}). Save or fetch it again.") from None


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
