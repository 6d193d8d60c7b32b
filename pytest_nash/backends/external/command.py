"""The `command` backend: a program that answers a line of JSON with a line of JSON, for as long as the run lasts."""

import json
import os
import shlex
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any

from pytest_nash.backends.external import replies
from pytest_nash.backends.external.checks import refuse_execution, well_formed
from pytest_nash.backends.external.program import Program, ProgramError
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.model import Input, Model, ModelInfo, ModelSpec, Output
from pytest_nash.core.text import clipped

BATCH_ROWS = 8  # small, because one time-out covers the whole batch
MAX_QUOTED_CHARACTERS = 200  # of a bad answer, in an error message


def load(spec: ModelSpec, environment: Environment) -> Model:
    """Return the model for `command:PROGRAM`. The program starts at the first request."""
    refuse_execution(spec)
    try:
        arguments = split(spec.location, windows=os.name == "nt")
    except ValueError as error:
        raise SettingError(f"{spec}: {str(error).lower()}. Quote its arguments as for a shell.") from None
    if not arguments:
        raise SettingError('Name a program after `command:`, as in "command:python serve.py".')
    return CommandModel(spec, arguments, environment.timeout)


def split(command: str, windows: bool) -> list[str]:
    """Split a command line as a shell does. On Windows a backslash separates folders, and escapes nothing."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""  # so that "#" starts no comment
    if windows:
        lexer.escape = ""
    return list(lexer)


class CommandModel(Model):
    """A model that a program runs. Each batch is one request."""

    def __init__(self, spec: ModelSpec, arguments: Sequence[str], timeout: float) -> None:
        self.info = ModelInfo(
            in_process=False, variation={"model": str(spec)}, runtime="a program", takes_audio=True, request_fields=None
        )
        self._spec = spec
        self._arguments = arguments
        self._timeout = timeout
        self._program: Program | None = None  # None before the first request, and again after a failure

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        longest_first = sorted(range(len(inputs)), key=lambda row: -len(inputs[row].text))
        return [longest_first[start : start + BATCH_ROWS] for start in range(0, len(inputs), BATCH_ROWS)]

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        # A request's fields hold for all its inputs, and logged chats may each have tools of their own.
        alike = groupby(inputs, key=lambda asked: asked.request)
        return [output for _, group in alike for output in self._ask(list(group), decoding)]

    def _ask(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        request = _request(inputs, decoding)
        try:
            if self._program is None:
                self._program = Program(self._arguments, self._spec.base)
            answer = self._program.ask(json.dumps(request).encode(), self._timeout)
            outputs = _parse_answer(answer, len(inputs))
        except ProgramError as error:
            stderr = self._program.stderr_tail() if self._program else ""
            self.close()
            raise NashError(f"the program {self._spec} {error}{stderr}") from None
        except BaseException:
            self.close()
            raise
        return [output.with_calls_read(asked) for output, asked in zip(outputs, inputs, strict=True)]

    def processes(self) -> list[int]:
        return [self._program.pid] if self._program else []

    def close(self) -> None:
        if self._program:
            self._program.stop()
        self._program = None


def _request(inputs: Sequence[Input], decoding: Decoding) -> dict[str, object]:
    """Return the JSON object that asks the program for one batch."""
    request = {"inputs": [entry.text for entry in inputs], **asdict(decoding)}
    if decoding.temperature:
        request["seeds"] = [entry.seed for entry in inputs]
    clips = [entry.audio for entry in inputs if entry.audio]
    if clips:
        request["audio"] = [b64encode(clip.read()).decode() for clip in clips]
    if any(entry.messages for entry in inputs):
        request["messages"] = [[message.to_json() for message in entry.chat] for entry in inputs]
    added = dict(inputs[0].request)
    return {name: value for name, value in (request | added).items() if value is not None or name not in added}


def _parse_answer(line: bytes, count: int) -> list[Output]:
    """Return the outputs in the program's answer. Raise `ProgramError` unless it holds `count` of them."""
    try:
        entries = json.loads(line)["outputs"]
        if not isinstance(entries, list):
            raise TypeError("outputs")
        outputs = [_output(entry) for entry in entries]
    except replies.MALFORMED:
        excerpt = clipped(line.decode(errors="replace").strip(), MAX_QUOTED_CHARACTERS)
        raise ProgramError(
            f"wrote {excerpt!r}. It must answer with one line, "
            'such as {"outputs": ["text"]}, and print all else to standard error.'
        ) from None
    if len(outputs) != count:
        raise ProgramError(f"gave {len(outputs)} output(s) for {count} input(s). It must give one for each.")
    return outputs


def _output(entry: Any) -> Output:
    """Read one output: a text, or an assistant's message that may also have `finish_reason` and `tokens`."""
    if isinstance(entry, str):
        return Output(well_formed(entry).strip())
    return replies.from_message({"content": entry.get("text")} | entry, entry.get("finish_reason"), entry.get("tokens"))
