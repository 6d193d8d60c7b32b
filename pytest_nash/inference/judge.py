"""The model that `--nash-judge` names: its identity, and the cache in front of its answers."""

import json
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path

from pytest_nash.config.raw_options import parse_server
from pytest_nash.core.digest import digest
from pytest_nash.core.environment import Hardware
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import PATHS, SERVER, Input, Model, ModelSpec
from pytest_nash.core.progress import say, track
from pytest_nash.core.secrets import masked, masked_command
from pytest_nash.hardware.halving import Halving
from pytest_nash.hardware.modes import repeatable
from pytest_nash.inference import judge_answers
from pytest_nash.inference.cache_keys import source_hash
from pytest_nash.inference.generate import outputs_key
from pytest_nash.metrics.judge import Answer
from pytest_nash.store.cache import Cache

CODE = ("inference/judge_answers.py", "metrics/judge_text.py")
MAX_HASHED_BYTES = 10**7  # a larger file is known by its size and time


class Judge:
    """A model that answers yes-or-no prompts. `load` is called when it is first needed."""

    def __init__(self, spec: ModelSpec, load: Callable[[], Model], cache: Cache, hardware: Hardware) -> None:
        self._spec = spec
        self._load = load
        self._cache = cache
        self._hardware = hardware
        self._answers: dict[Path, Answer] = {}  # of this run, by cache entry. Unreadable ones are kept only here

    @cached_property
    def name(self) -> str:
        """The judge's name in a signature. It holds no secret, nor a server's address or a checkpoint's path."""
        spec = self._spec
        if spec.backend in PATHS:
            name = masked(Path(spec.location).name)
        elif spec.backend == SERVER:
            served_model, _ = parse_server(spec.location)
            name = f"{SERVER}:{masked(served_model)}"
        else:
            name = f"{spec.backend}:{masked_command(spec.location)}"
        fingerprint = self._model.info.fingerprint
        return f"{name}|weights:{digest(fingerprint, 12)}" if fingerprint else name

    def ask(self, prompts: Sequence[str]) -> list[Answer]:
        """Return the answer to each prompt. The model gets only those that neither this run nor the cache has."""
        entries = [self._entry(prompt) for prompt in prompts]
        unanswered: dict[Path, Input] = {}
        for entry, prompt in zip(entries, prompts, strict=True):
            cached = self._answers.get(entry) or self._cache.find(entry, _read_answer)
            answer = cached or judge_answers.too_long(self._model, prompt)
            if answer:
                self._answers[entry] = answer
            else:
                unanswered[entry] = Input(prompt)
        if unanswered:
            self._ask_model(list(unanswered), list(unanswered.values()))
            self._cache.trim()
        return [self._answers[entry] for entry in entries]

    @cached_property
    def _model(self) -> Model:
        return self._load()

    @cached_property
    def _cache_key(self) -> str:
        """A hash of all that is known to decide the judge's answers, besides the prompt."""
        spec = self._spec
        info = self._model.info
        if info.fingerprint:
            identity = outputs_key(info, self._hardware, tf32=False)
        elif spec.backend == SERVER:
            identity = [SERVER, *parse_server(spec.location)]
        else:  # the same words name another program in another folder
            identity = [self.name, str(spec.base.absolute()), _named_files(spec)]
        return digest([identity, source_hash(*CODE)])

    def _entry(self, prompt: str) -> Path:
        return self._cache.path("outputs", ["judge", self._cache_key, prompt]).with_suffix(".json")

    def _ask_model(self, entries: Sequence[Path], inputs: Sequence[Input]) -> None:
        """Ask the model, and store each batch's readable answers at once, so that a failure loses little."""
        model = self._model
        can_store = True

        def ask_batch(rows: Sequence[int]) -> list[Answer]:
            nonlocal can_store
            answers = judge_answers.answers(model, [inputs[row] for row in rows])
            for row, answer in zip(rows, answers, strict=True):
                self._answers[entries[row]] = answer
                if can_store and answer.score is not None:
                    can_store = self._cache.try_store(entries[row], partial(_write_answer, answer))
            return answers

        try:
            with repeatable():
                batches = track(model.batches(inputs, judge_answers.SHORT), "asking the judge")
                Halving("judging", warn=say).by_row(ask_batch, batches)
        except NashError as error:
            raise NashError(f"--nash-judge: {error}") from None
        finally:
            model.release()


def _named_files(spec: ModelSpec) -> list[object]:
    """Return the state of each file that a model's location names, such as a program's script."""
    states: list[object] = []
    for word in spec.location.replace("=", " ").split():
        file = spec.base / word.strip("\"'")
        with suppress(OSError, ValueError):
            if not file.is_file():
                continue
            status = file.stat()
            is_large = status.st_size > MAX_HASHED_BYTES
            time_or_hash = status.st_mtime_ns if is_large else zlib.crc32(file.read_bytes())
            states.append([status.st_size, time_or_hash])
    return states


def _read_answer(file: Path) -> Answer:
    stored = json.loads(file.read_bytes())
    return Answer(float(stored["score"]), str(stored["explanation"]))


def _write_answer(answer: Answer, file: Path) -> None:
    file.write_text(json.dumps(asdict(answer)), encoding="utf-8")
