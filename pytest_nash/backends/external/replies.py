"""Reading what a chat server or a program answered, whole or as a stream of events."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_nash.backends.external.checks import well_formed
from pytest_nash.core import tool_calls
from pytest_nash.core.model import Output

BROKEN_OFF = ("abort", "error")  # the finish reasons of a server that gave up on an answer
REASONING_KEYS = ("reasoning_content", "reasoning")  # some servers send the same text under both
TEXT_KEYS = ("content", "refusal", *REASONING_KEYS)
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)  # what reading other JSON raises


@dataclass(frozen=True)
class Reply:
    """A server's output, with what it said of the call."""

    output: Output
    model: str | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0  # of the prompt, that came from a prefix cache


def from_completion(completion: Any) -> Reply:
    """Read a whole completion. Raise one of `MALFORMED` unless it has exactly one finished choice."""
    [choice] = completion["choices"]
    message = choice.get("message") or {"content": choice["text"]}
    usage = completion.get("usage") or {}
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    cached_by_llama_cpp = (completion.get("timings") or {}).get("cache_n")
    return Reply(
        from_message(message, choice.get("finish_reason"), usage.get("completion_tokens")),
        model=str(completion.get("model") or "") or None,
        prompt_tokens=int(usage.get("prompt_tokens") or 0),
        cached_tokens=int(cached or cached_by_llama_cpp or 0),
    )


def from_message(message: Any, finish_reason: Any, tokens: Any) -> Output:
    """Read an assistant's message in OpenAI's form. Raise one of `MALFORMED` if it is none, or was broken off."""
    if finish_reason in BROKEN_OFF or not isinstance(finish_reason, str | None):
        raise ValueError(finish_reason)
    content = _text(message.get("content"))
    refusal = _text(message.get("refusal"))
    reasoning = _reasoning(message)
    calls = tool_calls.from_json(message.get("tool_calls") or message.get("function_call") or [])
    if message.get("content") is None and not (finish_reason or refusal or reasoning or calls):
        raise ValueError("it says nothing")
    return Output(
        (content or refusal).strip(),
        tokens=max(1, tokens) if isinstance(tokens, int) else None,
        cut_off=(finish_reason == "length") if finish_reason else None,
        tool_calls=tuple(replace(each, name=_text(each.name), arguments=_text(each.arguments)) for each in calls),
        reasoning=reasoning.strip(),
        finish_reason="refusal" if refusal else finish_reason,
    )


def _reasoning(message: Any) -> str:
    texts = [_text(message.get(key)) for key in REASONING_KEYS]
    if isinstance(message.get("content"), list):  # Mistral's form
        texts.append(_text(message["content"], kind="thinking"))
    return max(texts, key=len)


def _text(content: Any, kind: str = "text") -> str:
    """Return a field's text. The field is null, a text, or a list of parts, of which those of this `kind` count."""
    if isinstance(content, list):
        return "".join(_text(part[kind]) for part in content if part["type"] == kind)
    return "" if content is None else well_formed(content)


@dataclass
class Stream:
    """A streamed reply. Only the events up to its first token are read as they come, to keep the client quick."""

    _unread: bytearray = field(default_factory=bytearray)
    _events: list[Any] = field(default_factory=list)
    _is_done: bool = False
    has_token: bool = False

    def add(self, data: bytes) -> None:
        self._unread += data

    def shows_a_token(self) -> bool:
        """Read the whole lines that have come, and tell whether any has a token. The role alone is not one."""
        lines, _, self._unread = self._unread.rpartition(b"\n")
        deltas = [_delta(choice) for event in self._read(lines) for choice in event.get("choices") or ()]
        self.has_token |= any(delta.get(key) for delta in deltas for key in (*TEXT_KEYS, "tool_calls"))
        return self.has_token

    def reply(self) -> Reply:
        """Return the reply's text, which is all that timing needs. Raise one of `MALFORMED` unless it is whole."""
        self._read(self._unread)
        errors = [event["error"] for event in self._events if event.get("error")]
        if errors:
            raise ValueError(errors[0])
        choices = [choice for event in self._events for choice in event.get("choices") or ()]
        reasons = [choice["finish_reason"] for choice in choices if choice.get("finish_reason")]
        if not choices or not (reasons or self._is_done):
            raise ValueError("the stream broke off")
        text = "".join(_text(_delta(choice).get("content")) for choice in choices)
        choice = {"text": text, "finish_reason": reasons[-1] if reasons else None}
        return from_completion(self._events[-1] | {"choices": [choice]})

    def _read(self, lines: bytearray) -> list[Any]:
        """Parse some lines of server-sent events, keep the events, and return them."""
        events = []
        for line in lines.splitlines():
            name, _, data = line.partition(b":")
            if data.strip() == b"[DONE]":
                self._is_done = True
            elif name == b"data" and data.strip():
                events.append(json.loads(data.decode(errors="replace")))
            elif name == b"error":  # as llama.cpp wrote it until 2025
                events.append({"error": data.decode(errors="replace")})
        self._events += events
        return events


def _delta(choice: Any) -> Any:
    return choice.get("delta") or {"content": choice.get("text")}
