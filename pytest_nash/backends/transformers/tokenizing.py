"""Text to tokens and back, for any model that has a transformers tokenizer."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

from pytest_nash.backends.transformers import chat_template
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Output
from pytest_nash.loading import special_tokens

CONTEXT = 32  # characters of a prompt that may change how the text after it is split
MIN_INPUT_TOKENS = 3
PROBES = ("yes", "A", "1")  # replies that show whether their context matters
ENDS_CORRECTION = "a turn now ends at every end token that the model's files name"


class ModelTokenizer:
    def __init__(self, tokenizer: Any, ends: Collection[int], decoder_only: bool, special: Any = None) -> None:
        """`special` is an encoder-decoder's generation config."""
        self.special = special
        self.tokenizer, self.ends, self._decoder_only = tokenizer, sorted(ends), decoder_only

    def chats(self, decoding: Decoding) -> bool:
        return decoding.chat and bool(self.tokenizer.chat_template)

    @property
    def template_tokens(self) -> int:
        """The most that are put around a prompt."""
        return max(len(self.prompt("a", Decoding(chat=chat), 2**20)) for chat in (True, False))

    def count(self, text: str) -> int:
        """With its end."""
        if self._decoder_only:
            return 1 + len(self._plain(text))
        return len(self.tokenizer(text, verbose=False)["input_ids"])

    def unknown(self, text: str) -> list[str] | None:
        if not self.tokenizer.is_fast:
            return None
        encoded = self.tokenizer(text, return_offsets_mapping=True, verbose=False)
        spans = zip(encoded["input_ids"], encoded["offset_mapping"], strict=True)
        return [text[start:end] for token, (start, end) in spans if token == self.tokenizer.unk_token_id]

    def prompt(self, text: str, decoding: Decoding, limit: int) -> list[int]:
        """A long text is cut at its end or, if the model continues it, in the middle: a cue often comes last."""
        if limit < MIN_INPUT_TOKENS:
            raise NashError("generation.max_new_tokens leaves no room for an input in this model. Lower it.")
        if not (self._decoder_only or self.chats(decoding)):
            tokens = list(self.tokenizer(text, truncation=True, max_length=limit)["input_ids"])
            return special_tokens.in_language(tokens, self.special, decoding.source_language)
        if len(tokens := self._plain(text)) >= limit:
            head = (limit - 1) // 2
            text = self._text([*tokens[:head], *tokens[head + 1 - limit :]], keep_special=True)
        if not self.chats(decoding):
            return self.tokenizer(text, verbose=False)["input_ids"] or self.ends[:1]
        return self._plain(chat_template.prompt(self.tokenizer, text))

    def target(self, prompt: str, text: str, decoding: Decoding) -> list[int]:
        """The tokens with which the model would write `text`. Plain continuations have no end, as they seldom stop."""
        if not self._decoder_only:
            tokens = special_tokens.target(self.tokenizer, self.special, text, decoding)
        elif self.chats(decoding):
            tokens = [*self._as_reply(text), *self.ends[:1]]
        else:
            context, text = prompt[-CONTEXT:], text if prompt[-1:].isspace() else f" {text}"
            tokens = self._after(context, text) or self._plain(text) or self.ends[:1]
        return list(tokens[: decoding.max_new_tokens])

    def stops(self, tokens: Sequence[int], decoding: Decoding) -> bool:
        """Whether they hold a stop text."""
        return bool(decoding.stop) and decoding.before_stop(text := self._text(tokens)) != text

    def length(self, tokens: Sequence[int], decoding: Decoding) -> int | None:
        """Of an output that has finished: up to its end token, or to its first stop text."""
        ended = next((count for count, token in enumerate(tokens, 1) if token in self.ends), None)
        if self.stops(tokens[:ended], decoding):
            return bisect_left(range(len(tokens)), True, key=lambda count: self.stops(tokens[:count], decoding))
        return ended

    def output(self, tokens: Sequence[int], decoding: Decoding) -> Output:
        length = self.length(tokens, decoding)
        text = decoding.before_stop(self._text([token for token in tokens[:length] if token not in self.ends]))
        return Output(text.strip(), length or max(1, len(tokens)), cut_off=length is None)

    def spelled(self, tokens: Sequence[int]) -> str:
        return self._text(tokens).strip()

    def corrections(self, decoding: Decoding) -> list[str]:
        """Say what is done differently for this chat template since revision 2 of the baselines."""
        found = []
        if self.chats(decoding) and chat_template.reads_date(self.tokenizer):
            found.append("a chat template now gets a fixed date")
        if self.chats(decoding) and self._decoder_only and any(self._as_reply(w) != self._plain(w) for w in PROBES):
            found.append("a label or a reference is now split into tokens as it would be in the chat")
        return found

    @cached_property
    def _reply(self) -> chat_template.Reply:
        return chat_template.reply(self.tokenizer)

    def _as_reply(self, text: str) -> list[int]:
        """Split a text as it stands in a chat. Alone, SentencePiece would put a space before it."""
        spaced = self._reply.space + text if text else ""
        return self._after(self._reply.prompt, spaced) or self._after("\n", spaced) or self._plain(spaced)

    def _after(self, context: str, text: str) -> list[int]:
        """Return the tokens that a text adds to its context, or none if it changes the context's own."""
        before = self._plain(context)
        whole = self._plain(context + text)
        return whole[len(before) :] if whole[: len(before)] == before else []

    def _plain(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _text(self, tokens: Sequence[int], keep_special: bool = False) -> str:
        options = {"skip_special_tokens": not keep_special, "clean_up_tokenization_spaces": False}
        return str(self.tokenizer.decode(list(tokens), **options))


def token_list(setting: int | Sequence[int] | None) -> list[int]:
    """From a generation config, which gives one token, several or none."""
    return [setting] if isinstance(setting, int) else list(setting or ())


def end_tokens_or_default(configured: int | Sequence[int] | None, tokenizer: Any) -> list[int]:
    return token_list(configured) or token_list(tokenizer.eos_token_id)


def more_end_tokens(known: Sequence[int], named: Iterable[int | None], vocabulary: int) -> list[int]:
    """Return those of the named tokens that are new, and that the model can write."""
    return sorted({token for token in named if token is not None and token < vocabulary} - set(known))
