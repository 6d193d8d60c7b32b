"""The tokens that a checkpoint chooses for itself, and those with which a decoder starts in a suite's languages.

They are kept in the model's generation config, under the names that transformers gives them for Whisper.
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
# As M2M100, mBART and NLLB spell them, and as Whisper does.
WRITTEN_LANGUAGE = re.compile(r"__[a-z]{2,3}__|[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}")
SPOKEN_LANGUAGE = re.compile(r"<\|[a-z]{2,3}\|>")
NO_TIMESTAMPS, TASKS = "<|notimestamps|>", ("transcribe", "translate")


@dataclass(frozen=True)
class Opening:
    """How a decoder starts. A runtime returns the forced tokens with the rest."""

    start: int
    forced: tuple[int, ...] = ()
    prompt: int = 0  # of the forced tokens, those that count toward no length
    settings: tuple[tuple[str, object], ...] = ()  # with which `generate` starts so


def every_token(tokenizer: Any) -> dict[str, int]:
    """M2M100's may keep its languages out of its vocabulary."""
    return {**tokenizer.get_vocab(), **getattr(tokenizer, "lang_token_to_id", {})}


def of_languages(tokenizer: Any) -> dict[str, Any]:
    """For a tokenizer that marks a text's language. The first mBART's decoder starts with that mark."""
    if not hasattr(tokenizer, "src_lang"):
        return {}
    known = every_token(tokenizer)
    ids = {token: known[token] for token in sorted(filter(WRITTEN_LANGUAGE.fullmatch, known))}
    return {"lang_to_id": ids, "language_starts": type(tokenizer).__name__ == "MBartTokenizer"} if ids else {}


def of_whisper(vocabulary: dict[str, int], is_multilingual: bool) -> dict[str, Any]:
    """From the vocabulary, as many fine-tuned checkpoints lack them."""
    if NO_TIMESTAMPS not in vocabulary:
        raise NashError(f"This Whisper model's tokenizer lacks {NO_TIMESTAMPS}. Save the one that it was trained with.")
    found = {"no_timestamps_token_id": vocabulary[NO_TIMESTAMPS], "is_multilingual": is_multilingual}
    if not is_multilingual:
        return found
    languages = {token: vocabulary[token] for token in sorted(filter(SPOKEN_LANGUAGE.fullmatch, vocabulary))}
    return found | {"lang_to_id": languages, "task_to_id": {task: vocabulary[f"<|{task}|>"] for task in TASKS}}


def opening(special: Any, decoding: Decoding) -> Opening:
    start, first = special.decoder_start_token_id, special.forced_bos_token_id
    if prompt_length(special):
        return _whisper_opening(special, decoding)
    if not (decoding.target_language and has_languages(special)):
        return Opening(start, () if first is None else (first,))
    language = special.lang_to_id[_language_token(special, decoding.target_language)]
    if special.language_starts:
        return Opening(language, settings=(("decoder_start_token_id", language),))
    return Opening(start, (language,), settings=(("forced_bos_token_id", language),))


def prompt_length(special: Any) -> int:
    """Whisper's: its language, its task, and that it is to write no timestamps."""
    if getattr(special, "no_timestamps_token_id", None) is None:
        return 0
    return 3 if special.is_multilingual else 1


def has_languages(special: Any) -> bool:
    """Whether it is a model of text that has a token for each."""
    return getattr(special, "language_starts", None) is not None


def language_starts(special: Any) -> bool:
    return bool(getattr(special, "language_starts", False))


def source_language(special: Any, language: str | None) -> str | None:
    """As the tokenizer's `src_lang` takes it."""
    return _code(_language_token(special, language)) if language and has_languages(special) else None


def in_language(tokens: list[int], special: Any, language: str | None) -> list[int]:
    """An input as the tokenizer would give it for that language. Setting `src_lang` would change the tokenizer."""
    if language is None or not has_languages(special):
        return tokens
    place = -1 if special.language_starts or tokens[0] not in special.lang_to_id.values() else 0
    if tokens[place] not in special.lang_to_id.values():
        raise NashError("The tokenizer marks no source language. Set its `src_lang`, and save it again.")
    marked = list(tokens)
    marked[place] = special.lang_to_id[_language_token(special, language)]
    return marked


def target(tokenizer: Any, special: Any, text: str, decoding: Decoding) -> list[int]:
    """The tokens with which an encoder-decoder would write the text, after its start token."""
    if not (prompt_length(special) or has_languages(special)):
        return list(tokenizer(text_target=text, verbose=False)["input_ids"])
    spaced = " " * bool(text and prompt_length(special)) + text
    words = tokenizer(spaced, add_special_tokens=False, verbose=False)["input_ids"]
    return [*opening(special, decoding).forced, *words, tokenizer.eos_token_id]


def banned(special: Any) -> list[list[int]]:
    """Runs of tokens that are never written. As in `generate`, the end token cannot be one."""
    ends = special.eos_token_id if isinstance(special.eos_token_id, list) else [special.eos_token_id]
    words = [list(run) for run in special.bad_words_ids or () if len(run) > 1 or run[0] not in ends]
    return [*words, *([token] for token in special.suppress_tokens or ())]


def for_ctranslate2(special: Any, decoding: Decoding, spell: Callable[[int], str], rows: int = 1) -> dict[str, Any]:
    """The arguments with which its translator starts, and avoids what is banned."""
    begun = opening(special, decoding)
    prefix = list(map(spell, [*[begun.start] * language_starts(special), *begun.forced]))
    runs = [list(map(spell, run)) for run in banned(special)]
    return ({"target_prefix": [prefix] * rows} if prefix else {}) | ({"suppress_sequences": runs} if runs else {})


def whisper_max_length(begun: Opening, steps: int) -> int:
    """For CTranslate2, which counts the prompt, and writes no more than half of it."""
    return steps + max(steps, begun.prompt)


def _whisper_opening(special: Any, decoding: Decoding) -> Opening:
    start, last = special.decoder_start_token_id, special.no_timestamps_token_id
    source, target = (
        name and TO_LANGUAGE_CODE.get(name.lower(), re.split("[-_]", _code(name))[0])
        for name in (decoding.source_language or getattr(special, "language", None), decoding.target_language)
    )
    if not special.is_multilingual:
        if {source, target} - {None, "en"}:
            raise NashError("This Whisper model knows only English. Correct the suite's `languages`.")
        return Opening(start, (last,), 1)
    if not source:
        raise NashError("Whisper needs the language of the audio. Add `languages: {source: en}` to the suite.")
    if target not in (None, source, "en"):
        raise NashError(f"Whisper translates only into English. Remove `target: {target}` from `languages`.")
    task = TASKS[target != source] if target else getattr(special, "task", None) or TASKS[0]
    forced = special.lang_to_id[_language_token(special, source)], special.task_to_id[task], last
    return Opening(start, forced, len(forced), (("language", source), ("task", task)))


def _language_token(special: Any, name: str) -> str:
    """`de` will do for de_DE."""
    codes = {_code(token): token for token in special.lang_to_id}
    found = [code for code in codes if _code(name) in (code, code.split("_")[0])]
    if len(found) != 1:
        hint = suggest(name, [code for code in codes if code.startswith(name[:2])] or codes)
        raise NashError(f"`languages`: the model has no language '{name}'. {hint}")
    return str(codes[found[0]])


def _code(token: str) -> str:
    return token.strip("<|>_")
