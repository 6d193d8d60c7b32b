"""What a server means when it refuses a request, and what the user can do about it."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from pytest_nash.backends.external.client import Answer, ServerError
from pytest_nash.backends.external.replies import MALFORMED
from pytest_nash.core import secrets
from pytest_nash.core.text import clipped

MAX_QUOTED_CHARACTERS = 300  # of a bad answer, in an error message
BAD_REQUEST = (400, 413, 422)
FILTER_CODES = ("content_filter", "invalid_prompt", "content_policy_violation")  # Azure's and OpenAI's, for a prompt
# As OpenAI, vLLM, SGLang, llama.cpp and TGI word it.
TOO_LONG = re.compile(r"context[ _](length|size|window)|`inputs` (tokens|must have less)", re.IGNORECASE)
OUT_OF_TOKENS = "output limit was reached"  # OpenAI's 400 for reasoning that used up `max_completion_tokens`
ESSENTIAL_FIELDS = ("model", "messages", "prompt", "stream")


@dataclass(frozen=True)
class Refusal:
    """An answer whose status is not 200."""

    answer: Answer
    message: str
    code: str = ""
    param: str = ""  # the field of the request that is at fault

    @classmethod
    def of(cls, answer: Answer) -> "Refusal":
        """Read an error, which servers write under `error`, as its text, or at the top of the body."""
        with suppress(*MALFORMED):
            content = json.loads(answer.body)
            error = content["error"] if isinstance(content.get("error"), dict) else content
            if error.get("message"):
                return cls(answer, str(error["message"]), str(error.get("code") or ""), str(error.get("param") or ""))
        return cls(answer, answer.body[:10_000].decode(errors="replace"))

    @property
    def finish_reason(self) -> str | None:
        """Why the row has no output, if that is the row's fault and not the server's."""
        if self.answer.status not in BAD_REQUEST:
            return None
        if self.code in FILTER_CODES:
            return "content_filter"
        return "length" if OUT_OF_TOKENS in self.message else None

    @property
    def is_too_long(self) -> bool:
        return self.answer.status in BAD_REQUEST and bool(TOO_LONG.search(f"{self.code} {self.message}"))

    @property
    def wants_max_completion_tokens(self) -> bool:
        """Whether the server takes `max_tokens` only under its newer name, as OpenAI's reasoning models do."""
        return self.answer.status == 400 and not self.is_too_long and "max_completion_tokens" in self.message

    def error(self, fields: Collection[str], key_env: str, row: str | None) -> ServerError:
        """Return the error with its remedy. `fields` are those that the request had, and `row` is its row's id."""
        problem = f"answered {self.answer.status}: {excerpt(self.answer.body)}"
        if row and (self.is_too_long or self.answer.is_passing_fault):  # which may be that row's doing
            problem += f" (for the row {row})"
        return ServerError(problem, self._remedy(fields, key_env))

    def _remedy(self, fields: Collection[str], key_env: str) -> str:
        status = self.answer.status
        if status in (401, 403):
            return f"Check {key_env}"
        if status == 404:
            return "Check the model's name, and the URL's path"
        if self.answer.is_rate_limit:
            return "Lower --nash-concurrency, or raise --nash-timeout, which bounds the wait"
        if self.is_too_long:
            return "Give the server a longer context, lower generation.max_new_tokens, or shorten that row"
        field = self._field_at_fault(fields) if status in BAD_REQUEST else None
        if field:
            return f"To leave that field out, add `request: {{{field}: null}}` to the suite, or give it another value"
        return "See its log"

    def _field_at_fault(self, fields: Collection[str]) -> str | None:
        """Return the optional field that the error names first, or None if it names none."""
        optional = [field for field in fields if field not in ESSENTIAL_FIELDS]
        words = re.findall(r"\w+", f"{self.param} {self.message}")
        return next((word for word in words if word in optional), None)


def excerpt(received: bytes) -> str:
    """Return the start of an answer for a message: on one line, and without secrets."""
    # Masking comes first, as joining the words would change any spaces within a key.
    text = secrets.masked(received.decode(errors="replace"))
    one_line = " ".join(text.split(maxsplit=MAX_QUOTED_CHARACTERS))
    return clipped(one_line, MAX_QUOTED_CHARACTERS) or "(nothing)"
