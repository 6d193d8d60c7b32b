"""A checkpoint's special tokens: those that start its decoder, end its output, mark a language, or are banned.

They are kept in the model's generation config, under the names that transformers gives them for Whisper.
The functions here take that config as `special`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError, suggest

SPECIAL_TOKENS = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id", "forced_bos_token_id")
BANNED_TOKENS = ("bad_words_ids", "suppress_tokens", "begin_suppress_tokens")
WHISPER_SETTINGS = ("language", "task", "prev_sot_token_id", "max_initial_timestamp_index")
# A language's token, as M2M100 (__de__), mBART (de_DE) and NLLB (deu_Latn) spell it.
WRITTEN_LANGUAGE = re.compile(r"__[a-z]{2,3}__|[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}")
# A language's token, as Whisper spells it (<|de|>).
SPOKEN_LANGUAGE = re.compile(r"<\|[a-z]{2,3}\|>")
NO_TIMESTAMPS = "<|notimestamps|>"
TASKS = ("transcribe", "translate")


@dataclass(frozen=True)
class Opening:
    """The tokens with which a decoder starts. A runtime returns the forced tokens along with those that it chose."""

    start: int
    forced: tuple[int, ...] = ()  # the tokens that must follow `start`
    prompt: int = 0  # how many of the forced tokens are Whisper's prompt, and do not count toward an output's length
    settings: tuple[tuple[str, object], ...] = ()  # the arguments that make `generate` start in this way


def every_token(tokenizer: Any) -> dict[str, int]:
    """Return the id of every token, including the languages that M2M100's tokenizer may keep out of its vocabulary."""
    return {**tokenizer.get_vocab(), **getattr(tokenizer, "lang_token_to_id", {})}


def of_languages(tokenizer: Any) -> dict[str, Any]:
    """Return the generation settings for a tokenizer that marks a text's language, or an empty dict for any other."""
    if not hasattr(tokenizer, "src_lang"):
        return {}
    languages = _language_ids(every_token(tokenizer), WRITTEN_LANGUAGE)
    if not languages:
        return {}
    # The decoder of the first mBART starts with the language's token.
    is_first_mbart = type(tokenizer).__name__ == "MBartTokenizer"
    return {"lang_to_id": languages, "language_starts": is_first_mbart}


def of_whisper(vocabulary: dict[str, int], is_multilingual: bool) -> dict[str, Any]:
    """Return Whisper's generation settings. They come from the vocabulary, as many fine-tuned checkpoints lack them."""
    if NO_TIMESTAMPS not in vocabulary:
        raise NashError(f"This Whisper model's tokenizer lacks {NO_TIMESTAMPS}. Save the one that it was trained with.")
    settings: dict[str, Any] = {"no_timestamps_token_id": vocabulary[NO_TIMESTAMPS], "is_multilingual": is_multilingual}
    if is_multilingual:
        settings["lang_to_id"] = _language_ids(vocabulary, SPOKEN_LANGUAGE)
        settings["task_to_id"] = {task: vocabulary[f"<|{task}|>"] for task in TASKS}
    return settings


def opening(special: Any, decoding: Decoding) -> Opening:
    """Return how the decoder starts, in the suite's languages."""
    start = special.decoder_start_token_id
    forced_first = special.forced_bos_token_id
    if prompt_length(special):
        return _whisper_opening(special, decoding)
    if not decoding.target_language or not has_languages(special):
        forced = () if forced_first is None else (forced_first,)
        return Opening(start, forced)
    language = _language_id(special, decoding.target_language)
    if special.language_starts:
        return Opening(language, settings=(("decoder_start_token_id", language),))
    return Opening(start, (language,), settings=(("forced_bos_token_id", language),))


def prompt_length(special: Any) -> int:
    """Return the number of tokens in Whisper's prompt, or 0 for any other model.

    The prompt gives the language and the task, if the model is multilingual, and then asks for no timestamps.
    """
    if getattr(special, "no_timestamps_token_id", None) is None:
        return 0
    return 3 if special.is_multilingual else 1


def has_languages(special: Any) -> bool:
    """Return whether this is a text model that has a token for each language."""
    return getattr(special, "language_starts", None) is not None


def language_starts(special: Any) -> bool:
    """Return whether the decoder's start token is that of the target language."""
    return bool(getattr(special, "language_starts", False))


def source_language(special: Any, language: str | None) -> str | None:
    """Return a language's code for `src_lang`. Return None if no language is given, or the model marks none."""
    if not language or not has_languages(special):
        return None
    return _code(_language_token(special, language))


def in_language(tokens: list[int], special: Any, language: str | None) -> list[int]:
    """Return an input's tokens as the tokenizer would give them for a language.

    The language's token is swapped in, as setting `src_lang` would change the tokenizer.
    """
    if language is None or not has_languages(special):
        return tokens
    language_ids = special.lang_to_id.values()
    is_marked_first = not special.language_starts and tokens[0] in language_ids
    place = 0 if is_marked_first else -1  # the language token is either the first or the last
    if tokens[place] not in language_ids:
        raise NashError("The tokenizer marks no source language. Set its `src_lang`, and save it again.")
    marked = list(tokens)
    marked[place] = _language_id(special, language)
    return marked


def target(tokenizer: Any, special: Any, text: str, decoding: Decoding) -> list[int]:
    """Return the tokens with which an encoder-decoder would write the text, after its start token."""
    is_whisper = prompt_length(special) > 0
    if not is_whisper and not has_languages(special):
        return list(tokenizer(text_target=text, verbose=False)["input_ids"])
    if is_whisper and text:
        text = " " + text
    text_tokens = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    return [*opening(special, decoding).forced, *text_tokens, tokenizer.eos_token_id]


def banned(special: Any) -> list[list[int]]:
    """Return the token sequences that may never be written. As in `generate`, a lone end token is not a bad word."""
    ends = special.eos_token_id if isinstance(special.eos_token_id, list) else [special.eos_token_id]
    sequences = []
    for bad_word in special.bad_words_ids or ():
        if len(bad_word) > 1 or bad_word[0] not in ends:
            sequences.append(list(bad_word))
    for token in special.suppress_tokens or ():
        sequences.append([token])
    return sequences


def for_ctranslate2(special: Any, decoding: Decoding, spell: Callable[[int], str], rows: int = 1) -> dict[str, Any]:
    """Return the arguments that make CTranslate2's translator start as the model does, and avoid its banned tokens.

    `spell` turns a token id into the string that CTranslate2 knows it by. `rows` is the size of the batch.
    """
    decoder_opening = opening(special, decoding)
    prefix = list(decoder_opening.forced)
    if language_starts(special):
        prefix.insert(0, decoder_opening.start)

    arguments = {}
    if prefix:
        spelled_prefix = [spell(token) for token in prefix]
        arguments["target_prefix"] = [spelled_prefix] * rows
    banned_sequences = banned(special)
    if banned_sequences:
        arguments["suppress_sequences"] = [[spell(token) for token in tokens] for tokens in banned_sequences]
    return arguments


def whisper_max_length(whisper_opening: Opening, steps: int) -> int:
    """Return the `max_length` with which CTranslate2's Whisper writes `steps` tokens.

    CTranslate2 counts the prompt in that length, and writes no more than half of the length.
    """
    return steps + max(steps, whisper_opening.prompt)


def _whisper_opening(special: Any, decoding: Decoding) -> Opening:
    """Return Whisper's prompt for the suite's languages. Raise if the model cannot work in them."""
    start = special.decoder_start_token_id
    no_timestamps = special.no_timestamps_token_id
    source = _whisper_code(decoding.source_language or getattr(special, "language", None))
    target = _whisper_code(decoding.target_language)
    if not special.is_multilingual:
        if source not in (None, "en") or target not in (None, "en"):
            raise NashError("This Whisper model knows only English. Correct the suite's `languages`.")
        return Opening(start, (no_timestamps,), prompt=1)
    if not source:
        raise NashError("Whisper needs the language of the audio. Add `languages: {source: en}` to the suite.")
    if target not in (None, source, "en"):
        raise NashError(f"Whisper translates only into English. Remove `target: {target}` from `languages`.")

    if not target:
        task = getattr(special, "task", None) or "transcribe"
    elif target == source:
        task = "transcribe"
    else:
        task = "translate"
    forced = (_language_id(special, source), special.task_to_id[task], no_timestamps)
    return Opening(start, forced, prompt=len(forced), settings=(("language", source), ("task", task)))


def _whisper_code(name: str | None) -> str | None:
    """Return Whisper's code for a language: `de` for "German", "de-DE" or "<|de|>"."""
    if not name:
        return name
    without_region = re.split("[-_]", _code(name))[0]
    return TO_LANGUAGE_CODE.get(name.lower(), without_region)


def _language_ids(vocabulary: dict[str, int], pattern: re.Pattern[str]) -> dict[str, int]:
    """Return the ids of the tokens that match a pattern for languages, sorted by token."""
    tokens = sorted(token for token in vocabulary if pattern.fullmatch(token))
    return {token: vocabulary[token] for token in tokens}


def _language_id(special: Any, name: str) -> int:
    token_id: int = special.lang_to_id[_language_token(special, name)]
    return token_id


def _language_token(special: Any, name: str) -> str:
    """Return the model's token for a language. The region may be left out: `de` will do for de_DE."""
    tokens_by_code = {_code(token): token for token in special.lang_to_id}
    wanted = _code(name)
    matches = [code for code in tokens_by_code if wanted in (code, code.split("_")[0])]
    if len(matches) != 1:
        similar = [code for code in tokens_by_code if code.startswith(name[:2])]
        hint = suggest(name, similar or tokens_by_code)
        raise NashError(f"`languages`: the model has no language '{name}'. {hint}")
    return str(tokens_by_code[matches[0]])


def _code(token: str) -> str:
    """Return a language's token without the marks around it: `de` for __de__ or <|de|>."""
    return token.strip("<|>_")
