"""How to ask each kind of server, so that it decodes as the suite says and times no call from its prefix cache."""

import json
import random
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pytest_nash.backends.external.replies import MALFORMED
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input

LLAMA_CPP = "llamacpp"
# By `owned_by` in a server's list of models: the fields that turn off what it takes from the model's own settings.
NO_PENALTY = {
    "vllm": {"repetition_penalty": 1},
    "sglang": {"repetition_penalty": 1},
    LLAMA_CPP: {"repeat_penalty": 1},
}
WHOLE_DISTRIBUTION = {
    "vllm": {"top_k": -1, "min_p": 0},
    "sglang": {"top_k": -1, "min_p": 0},
    LLAMA_CPP: {"top_k": 0, "min_p": 0},
}
OLLAMA_NOTICE = (
    "Ollama applies its Modelfile's repeat_penalty, and cuts a chat at its num_ctx without saying so. "
    "No request can change either, so set them in the Modelfile"
)
_NONCES = random.SystemRandom()  # a project may seed the global generator, and a server's cache outlasts a run


@dataclass(frozen=True)
class Dialect:
    """What is known of one server."""

    name: str  # of the model, as the user gave it
    owner: str = ""  # which tells the kind of server
    is_listed: bool = False  # whether the server's list of models has that name
    listed_name: str | None = None  # what the server's list says that it runs under that name
    length_field: str = "max_tokens"  # the older name comes first, as Ollama ignores the newer one

    def knowing(self, models: bytes) -> "Dialect":
        """Return the dialect with what the answer to `GET /models` shows, if it shows anything."""
        with suppress(*MALFORMED):
            entries = json.loads(models)["data"]
            named = [entry for entry in entries if entry["id"] == self.name]
            [entry] = named or entries
            owner = str(entry.get("owned_by"))
            # A server with one model may answer to any name. vLLM may have several names for one, its `root`.
            root = entry.get("root") if entry.get("root") != entry["id"] and not entry.get("parent") else None
            listed_name = root or (entry["id"] if owner == LLAMA_CPP or not named else None)
            return replace(self, owner=owner, is_listed=bool(named), listed_name=listed_name and str(listed_name))
        return self

    @property
    def notices(self) -> list[str]:
        return [OLLAMA_NOTICE] if self.owner == "library" else []

    def body(self, asked: Input, decoding: Decoding, is_timed: bool = False, streams: bool = False) -> dict[str, Any]:
        """Return the JSON object that asks for one completion. The suite's `request` has the last word."""
        body: dict[str, Any] = {"model": self.name, "temperature": decoding.temperature, "stream": streams}
        if asked.request.get("max_completion_tokens") is None:
            body[self.length_field] = decoding.max_new_tokens
        if decoding.chat:
            body["messages"] = [message.to_json() for message in asked.chat]
        else:
            body["prompt"] = asked.text
        body |= NO_PENALTY.get(self.owner, {})
        if decoding.temperature:
            body |= {"top_p": 1, "seed": asked.seed, **WHOLE_DISTRIBUTION.get(self.owner, {})}
        if streams:
            body["stream_options"] = {"include_usage": True}  # which shows a cached prompt
        if decoding.stop:
            body["stop"] = list(decoding.stop)
        if self.owner == LLAMA_CPP:
            body["cache_prompt"] = False  # for scoring too, as a cached prefix changes its rounding
        body |= asked.request
        is_cache_off = self.owner == LLAMA_CPP and body["cache_prompt"] is False
        if is_timed and not is_cache_off and not keeps_cache(asked):
            body = _with_nonce(body)
        return {field: value for field, value in body.items() if value is not None}


def keeps_cache(asked: Input) -> bool:
    """Tell whether the suite asks to be timed with the server's prefix cache."""
    return asked.request.get("cache_prompt") is True or bool(asked.request.get("prompt_cache_key"))


def _with_nonce(body: dict[str, Any]) -> dict[str, Any]:
    """Start the prompt with a number that no call has had, as most servers have no switch for their prefix cache."""
    nonce = f"[{_NONCES.randrange(10**8, 10**9)}] "
    if "prompt" in body:
        return body | {"prompt": nonce + body["prompt"]}
    first, *later = body["messages"]
    changed = {"messages": [first | {"content": nonce + first["content"]}, *later]}
    with suppress(*MALFORMED):  # some templates put the tools before the messages
        tool, *other_tools = body["tools"]
        function = tool["function"] | {"description": nonce + (tool["function"].get("description") or "")}
        changed["tools"] = [tool | {"function": function}, *other_tools]
    return body | changed
