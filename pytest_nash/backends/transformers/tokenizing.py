"""Text to tokens and back, for any model that has a transformers tokenizer."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pytest_nash.backends.transformers import chat_template
from pytest_nash.core import reasoning
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Input, Output
from pytest_nash.loading import special_tokens

CONTEXT_CHARACTERS = 32  # this much of a prompt's end may change how the text after it is tokenized
MIN_INPUT_TOKENS = 3
PROMPT_END_TOKENS = 8  # enough to hold a tag and the space after it
NO_LIMIT = 2**20  # tokens
PROBES = ("yes", "A", "1")  # replies that show whether a chat around them changes their tokens
ENDS_CORRECTION = "a turn now ends at every end token that the model's files name"


class ModelTokenizer:
    """A transformers tokenizer, with the rules by which one model reads prompts and ends outputs.

    `ends` are the model's end tokens, and `special` is an encoder-decoder's generation config.
    """

    def __init__(self, tokenizer: Any, ends: Collection[int], decoder_only: bool, special: Any = None) -> None:
        self.special = special
        self.tokenizer = tokenizer
        self.ends = sorted(ends)
        self._decoder_only = decoder_only

    def chats(self, decoding: Decoding) -> bool:
        """Return whether prompts go through a chat template."""
        return decoding.chat and bool(self.tokenizer.chat_template)

    @cached_property
    def template_tokens(self) -> int:
        """The length of a one-letter prompt in tokens, with or without the chat template, whichever is longer."""
        in_chat = self.prompt("a", Decoding(chat=True), NO_LIMIT)
        plain = self.prompt("a", Decoding(chat=False), NO_LIMIT)
        return max(len(in_chat), len(plain))

    def count(self, text: str) -> int:
        """Return the number of tokens in a text, including its end token."""
        if self._decoder_only:
            return 1 + len(self._encode(text))
        return len(self.tokenizer(text, verbose=False)["input_ids"])

    def unknown(self, text: str) -> list[str] | None:
        """Return the parts of a text that become the unknown token, or None if the tokenizer gives no offsets."""
        if not self.tokenizer.is_fast:
            return None
        encoded = self.tokenizer(text, return_offsets_mapping=True, verbose=False)
        spans = zip(encoded["input_ids"], encoded["offset_mapping"], strict=True)
        return [text[start:end] for token, (start, end) in spans if token == self.tokenizer.unk_token_id]

    def prompt(self, text: str, decoding: Decoding, limit: int) -> list[int]:
        """Return the tokens that the model reads for a text, which is cut to `limit` tokens.

        An encoder-decoder's plain input is cut at its end. A text for a decoder-only model or a chat is cut in its
        middle, because the cue for the answer often comes last. A chat template's tokens are added after the cut.
        """
        if limit < MIN_INPUT_TOKENS:
            raise NashError("generation.max_new_tokens leaves no room for an input in this model. Lower it.")
        if not self._decoder_only and not self.chats(decoding):
            tokens = list(self.tokenizer(text, truncation=True, max_length=limit)["input_ids"])
            return special_tokens.in_language(tokens, self.special, decoding.source_language)

        text = self._without_middle(text, limit - 1)  # the limit includes an end token, as `count` does
        if self.chats(decoding):
            return self._in_template(Input(text))
        # A model cannot continue from nothing, so an empty prompt becomes an end token.
        return self.tokenizer(text, verbose=False)["input_ids"] or self.ends[:1]

    def chat_prompt(self, asked: Input, limit: int, room: int | None) -> list[int]:
        """Return the tokens of an input in the chat template. `room` is the most that the model can read.

        A plain prompt is cut to `limit` tokens. A chat has lost its early turns already, and loses the middle of its
        last turn only if the model cannot read it otherwise.
        """
        if not asked.messages:
            asked = asked.with_question(self._without_middle(asked.text, limit - 1))
        tokens = self._in_template(asked)
        if room is None or len(tokens) <= room:
            return tokens
        kept = len(self._encode(asked.question)) - (len(tokens) - room) - 1
        if kept < MIN_INPUT_TOKENS:
            raise NashError(
                f"a chat takes {len(tokens):,} tokens with its template and tools, and this model has room for "
                f"{room:,}. Lower generation.max_new_tokens or max_input_tokens, or shorten the system prompt."
            )
        return self._in_template(asked.with_question(self._without_middle(asked.question, kept)))

    def _in_template(self, asked: Input) -> list[int]:
        return self._encode(chat_template.prompt(self.tokenizer, asked.chat, asked.request))

    def _without_middle(self, text: str, kept: int) -> str:
        """Return the text, or only its start and its end if it has more than `kept` tokens."""
        tokens = self._encode(text)
        if len(tokens) <= kept:
            return text
        head = kept // 2
        return self._decode(tokens[:head] + tokens[head - kept :], keep_special=True)

    def target(self, prompt: str, text: str, decoding: Decoding) -> list[int]:
        """Return the tokens with which the model would write `text` after `prompt`, cut to `max_new_tokens`.

        Outside a chat, a decoder-only model's target has no end token, as such a model seldom stops by itself.
        """
        if not self._decoder_only:
            tokens = special_tokens.target(self.tokenizer, self.special, text, decoding)
        elif self.chats(decoding):
            tokens = [*self._as_reply(text), *self.ends[:1]]
        else:
            continuation = text if prompt[-1:].isspace() else f" {text}"
            tokens = self._encode_after(prompt[-CONTEXT_CHARACTERS:], continuation)
            if not tokens:  # the continuation merges with the prompt's last token, so tokenize it alone
                tokens = self._encode(continuation)
            if not tokens:
                tokens = self.ends[:1]
        return list(tokens[: decoding.max_new_tokens])

    def stops(self, tokens: Sequence[int], decoding: Decoding) -> bool:
        """Return whether the tokens hold a stop text."""
        if not decoding.stop:
            return False
        text = self._decode(tokens)
        return decoding.before_stop(text) != text

    def length(self, tokens: Sequence[int], decoding: Decoding) -> int | None:
        """Return an output's length through its end token or its first stop text, or None if it has not finished."""
        length = length_to_end(tokens, self.ends)
        if not self.stops(tokens[:length], decoding):
            return length
        # Search for the fewest tokens that hold a stop text.
        return bisect_left(range(len(tokens)), True, key=lambda count: self.stops(tokens[:count], decoding))

    def output(self, tokens: Sequence[int], decoding: Decoding) -> Output:
        """Turn the tokens that the model wrote into an `Output`, which ends at an end token or a stop text."""
        length = self.length(tokens, decoding)
        text_tokens = [token for token in tokens[:length] if token not in self.ends]
        text = decoding.before_stop(self._decode(text_tokens))
        count = length or max(1, len(tokens))
        return Output(text.strip(), count, cut_off=length is None)

    def reply(self, asked: Input, prompt: Sequence[int], tokens: Sequence[int], decoding: Decoding) -> Output:
        """Return the `output` for an input with its tool calls read, and with any reasoning that its prompt opened."""
        output = self.output(tokens, decoding)
        prompt_end = self._decode(prompt[-PROMPT_END_TOKENS:]).rstrip()
        if self._decoder_only and prompt_end.endswith(reasoning.OPENING):
            output = replace(output, text=reasoning.OPENING + output.text)
        return output.with_calls_read(asked)

    def spelled(self, tokens: Sequence[int]) -> str:
        """Return the text of the tokens, without special tokens or surrounding whitespace."""
        return self._decode(tokens).strip()

    def corrections(self, decoding: Decoding) -> list[str]:
        """Return a sentence for each change in how this chat template is used since revision 2 of the baselines."""
        if not self.chats(decoding):
            return []
        corrections = []
        if chat_template.reads_date(self.tokenizer):
            corrections.append("a chat template now gets a fixed date")
        if self._decoder_only and any(self._as_reply(probe) != self._encode(probe) for probe in PROBES):
            corrections.append("a label or a reference is now split into tokens as it would be in the chat")
        return corrections

    @cached_property
    def _reply(self) -> chat_template.Reply:
        return chat_template.reply(self.tokenizer)

    def _as_reply(self, text: str) -> list[int]:
        """Tokenize a text as the reply in a chat. Given the text alone, SentencePiece would put a space before it."""
        reply = (self._reply.space + text) if text else ""
        # If the reply merges with the prompt's last token, try it after a line break, and then alone.
        for context in (self._reply.prompt, "\n"):
            tokens = self._encode_after(context, reply)
            if tokens:
                return tokens
        return self._encode(reply)

    def _encode_after(self, context: str, text: str) -> list[int]:
        """Return the tokens that a text adds to its context, or [] if it changes the context's own tokens."""
        context_tokens = self._encode(context)
        tokens = self._encode(context + text)
        if tokens[: len(context_tokens)] != context_tokens:
            return []
        return tokens[len(context_tokens) :]

    def _encode(self, text: str) -> list[int]:
        """Split a text into tokens, and add no special tokens."""
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _decode(self, tokens: Sequence[int], keep_special: bool = False) -> str:
        options = {"skip_special_tokens": not keep_special, "clean_up_tokenization_spaces": False}
        return str(self.tokenizer.decode(list(tokens), **options))


def length_to_end(tokens: Sequence[int], ends: Collection[int]) -> int | None:
    """Return the number of tokens up to and including the first end token, or None if there is no end token."""
    for count, token in enumerate(tokens, 1):
        if token in ends:
            return count
    return None


def token_list(setting: int | Sequence[int] | None) -> list[int]:
    """Return a generation config's setting as a list. The setting may be one token, several, or None."""
    if isinstance(setting, int):
        return [setting]
    return list(setting or ())


def end_tokens_or_default(configured: int | Sequence[int] | None, tokenizer: Any) -> list[int]:
    """Return the configured end tokens, or the tokenizer's if none are configured."""
    return token_list(configured) or token_list(tokenizer.eos_token_id)


def more_end_tokens(known: Sequence[int], named: Iterable[int | None], vocabulary_size: int) -> list[int]:
    """Return the tokens in `named` that are not in `known`, and that are within the model's vocabulary."""
    writable = {token for token in named if token is not None and token < vocabulary_size}
    return sorted(writable - set(known))
