"""How a model was called for some examples: at what cost, with which inputs cut, and what a strategy noted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.example import Example
from pytest_nash.core.model import Model, Output, input_limit
from pytest_nash.core.results import CostJson, StepJson
from pytest_nash.inference.steps import Answer, Exchange

UNSEEDED = "a seed may not decide the samples, so scores can differ from run to run; the intervals include that noise"
ALIKE = "every row's samples were all the same, so the model may ignore the temperature; check its backend or server"


class Usage:
    def __init__(
        self, model: Model, examples: Sequence[Example], outputs: Sequence[Output], decoding: Decoding
    ) -> None:
        self._model, self._count = model, cache(model.count_tokens)
        self._answers = [output for output in outputs if isinstance(output, Answer)]
        self._rows = [
            output.exchanges if isinstance(output, Answer) else [Exchange(1, example.asked, decoding, output)]
            for example, output in zip(examples, outputs, strict=True)
        ]

    @property
    def cost(self) -> CostJson:
        def per_row(counts: Sequence[int | None]) -> float | None:
            return None if None in counts else sum(filter(None, counts)) / len(self._rows)

        calls = [each for row in self._rows for each in row]
        return {
            "calls": len(calls) / len(self._rows),
            "input_tokens": per_row([self._count(each.asked.text) for each in calls]),
            "output_tokens": per_row([each.output.tokens for each in calls]),
        }

    @property
    def rows_cut(self) -> int | None:
        """Those with an input that was too long, if the model can tell."""
        cut = [set(map(self._is_cut, row)) for row in self._rows]
        return None if any(None in row for row in cut) else sum(True in row for row in cut)

    @property
    def notes(self) -> dict[str, int]:
        return dict(Counter(note for answer in self._answers for note in answer.notes).most_common())

    def notices(self, whose: str) -> Iterator[str]:
        for note, count in self.notes.items():
            yield f"in {count:,} of {len(self._rows):,} rows{whose}, {note}"
        sampled = [step["outputs"] for answer in self._answers for step in steps(answer) if step["temperature"]]
        if sampled and not self._model.info.repeats_samples:
            yield UNSEEDED
        if (varied := [len(set(outputs)) > 1 for outputs in sampled if outputs[1:]]) and not any(varied):
            yield ALIKE

    def _is_cut(self, call: Exchange) -> bool | None:
        if (window := self._model.info.max_audio_seconds) and call.asked.audio:
            return call.asked.audio.seconds > window
        length = self._count(call.asked.text)
        return None if length is None else length > input_limit(self._model, call.decoding)


def steps(answer: Answer) -> list[StepJson]:
    grouped: dict[tuple[int, str, float], list[str]] = {}
    for step, asked, decoding, output in answer.exchanges:
        grouped.setdefault((step, asked.text, decoding.temperature), []).append(output.text)
    return [
        {"step": step, "input": text, "temperature": temperature, "outputs": outputs}
        for (step, text, temperature), outputs in grouped.items()
    ]
