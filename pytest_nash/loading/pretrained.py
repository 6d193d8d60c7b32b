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
# The default form of a model's outputs. A config that was saved for tracing may ask for another.
PLAIN_OUTPUTS = {"return_dict": True, "output_attentions": False, "output_hidden_states": False}
# The generation settings of plain greedy decoding.
GREEDY = {
    "num_beams": 1,
    "length_penalty": 1,
    "no_repeat_ngram_size": 0,
    "min_new_tokens": 0,
    "repetition_penalty": 1,
    "do_sample": False,
    "max_new_tokens": None,
    "max_length": 20,
}


def load_config(folder: Path) -> Any:
    """Load a model's config, set to give plain outputs. A model that needs the folder's own code is refused."""
    model_type = safety.read_config(folder / folders.CONFIG)["model_type"]
    if model_type not in CONFIG_MAPPING:
        raise NashError(f"transformers knows no '{model_type}' model, and code in {folder} is not run. {OTHER_WAYS}.")
    with loading(folder):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    for key, value in PLAIN_OUTPUTS.items():
        setattr(config, key, value)
    return config


def load_tokenizer(folder: Path) -> Any:
    """Load the tokenizer that lies directly in a folder. Raise if it is missing or lacks its vocabulary."""
    no_tokenizer_error = NashError(f"{folder} has no tokenizer. Save it there with `tokenizer.save_pretrained`.")
    if folders.tokenizer_in(folder) != folder:
        raise no_tokenizer_error
    has_vocabulary = any((folder / file).exists() for file in folders.TOKENIZER_FILES)
    try:
        with loading(folder, "tokenizer"):
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except NashError as error:
        if has_vocabulary:
            raise error from None
        raise no_tokenizer_error from None
    if tokenizer.vocab_files_names and not has_vocabulary:  # transformers silently makes an empty vocabulary
        raise no_tokenizer_error
    return tokenizer


def check_tokens(model: Any, tokenizer: Any, rows: Sequence[Sequence[int]]) -> None:
    """Raise if a row holds a token that the model has no embedding for.

    A tokenizer may have more tokens than its model, as long as no text uses the extra ones.
    """
    row_maxima = [max(row, default=0) for row in rows]
    highest_id = max(row_maxima, default=0)
    embedding_count = model.get_input_embeddings().weight.shape[0]
    if highest_id >= embedding_count:
        raise NashError(
            f"the tokenizer of {model.name_or_path} has {len(tokenizer):,} tokens, but the model has "
            f"{embedding_count:,} embeddings, and none for {tokenizer.convert_ids_to_tokens(highest_id)!r}. "
            "Call `resize_token_embeddings`, and save it again."
        )


def own_decoding(model: Any) -> dict[str, object]:
    """Return the checkpoint's generation settings that differ from greedy decoding, named as in a suite file."""
    settings = {key: getattr(model.generation_config, key, None) for key in GREEDY}
    min_length = model.generation_config.min_length
    if min_length and model.config.is_encoder_decoder and not settings["min_new_tokens"]:
        settings["min_new_tokens"] = min_length - 1  # `min_length` counts the decoder's start token
    return {key: value for key, value in settings.items() if value not in (None, GREEDY[key])}


def auto_class(config: Any) -> Any:
    """Return the class of transformers that loads a model with this config."""
    if not config.is_encoder_decoder:
        return AutoModelForCausalLM
    return AutoModelForSpeechSeq2Seq if takes_audio(config) else AutoModelForSeq2SeqLM


def load_model(folder: Path, dtype: Any, **options: Any) -> tuple[Any, tuple[str, ...]]:
    """Load a model that writes text, and check its weights. Return the model, and any notices about the weights."""
    config = load_config(folder)
    loader = auto_class(config)
    # BERT and its kin load as causal models too, and would write noise.
    only_encodes = (
        type(config) in MODEL_FOR_MASKED_LM_MAPPING
        and not getattr(config, "is_decoder", False)
        and not config.is_encoder_decoder
    )
    if type(config) not in loader._model_mapping or only_encodes:
        raise NashError(f"{folder} holds a '{config.model_type}' model, which writes no text from text. {OTHER_WAYS}.")
    weight_checks.check_files(folder)
    options |= {"use_safetensors": True, "output_loading_info": True, "ignore_mismatched_sizes": True}
    with loading(folder):
        model, report = loader.from_pretrained(folder, config=config, dtype=dtype, trust_remote_code=False, **options)
        notices = weight_checks.check_loaded(folder, model, report)
    return model, notices


@contextmanager
def loading(folder: Path, what: str = "model") -> Iterator[None]:
    """Run the block quietly and without kernels from the Hub, and turn a library's failure into a `NashError`.

    `what` is the message's word for the thing that is loaded, such as "tokenizer".
    """
    try:
        with quiet(), safety.no_hub_kernels(loading=True):
            yield
    except ImportError as error:
        advice = " ".join(str(error).split())  # all of it, as it holds the install command
        raise NashError(f"The model in {folder} needs another library. {advice}") from None
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
        raise NashError(f"Cannot load the {what} in {folder} ({first_line(error)}). Save or fetch it again.") from None


@contextmanager
def quiet() -> Iterator[None]:
    """Hide transformers' warnings and progress bars in the block."""
    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()
