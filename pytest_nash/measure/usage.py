"""How a model was called for some examples: at what cost, what it could not read, and what a strategy noted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.example import Example
from pytest_nash.core.model import Exchange, Model, Output, Trace, input_limit
from pytest_nash.core.results import CostJson, StepJson

UNSEEDED_NOTICE = (
    "a seed may not decide the samples, so scores can differ from run to run; the intervals include that noise"
)
SAME_SAMPLES_NOTICE = (
    "every row's samples were all the same, so the model may ignore the temperature; check its backend or server"
)
MAX_SHOWN_UNKNOWN = 5


class Usage:
    """One model's calls for some examples. Without a strategy, each row is one call."""

    def __init__(
        self, model: Model, examples: Sequence[Example], outputs: Sequence[Output], decoding: Decoding
    ) -> None:
        self._model = model
        self._count_tokens = cache(model.count_tokens)
        self._traces = [output.trace for output in outputs if output.trace]
        self._rows = [
            output.trace.exchanges if output.trace else [Exchange(1, example.asked, decoding, output)]
            for example, output in zip(examples, outputs, strict=True)
        ]

    @property
    def cost(self) -> CostJson:
        """The mean number of calls, input tokens and output tokens for a row."""
        calls = [call for row in self._rows for call in row]
        return {
            "calls": len(calls) / len(self._rows),
            "input_tokens": self._per_row([self._count_tokens(call.asked.text) for call in calls]),
            "output_tokens": self._per_row([call.output.tokens for call in calls]),
        }

    @property
    def rows_cut(self) -> int | None:
        """The number of rows with an input that was too long, or None if the model cannot tell."""
        cuts_by_row = [{self._is_cut(call) for call in row} for row in self._rows]
        if any(None in cuts for cuts in cuts_by_row):
            return None
        return sum(any(cuts) for cuts in cuts_by_row)

    @property
    def notes(self) -> dict[str, int]:
        """The number of rows with each of a strategy's notes, the commonest first."""
        return dict(Counter(note for trace in self._traces for note in trace.notes).most_common())

    def notices(self, whose: str = "") -> Iterator[str]:
        """Yield the strategy's notes, and any doubt about its samples. `whose` is as in " of the dense model"."""
        for note, count in self.notes.items():
            yield f"in {count:,} of {len(self._rows):,} rows{whose}, {note}"
        sampled = [step["outputs"] for trace in self._traces for step in steps(trace) if step["temperature"]]
        if sampled and not self._model.info.repeats_samples:
            yield UNSEEDED_NOTICE
        sample_groups = [outputs for outputs in sampled if len(outputs) > 1]
        if sample_groups and all(len(set(outputs)) == 1 for outputs in sample_groups):
            yield SAME_SAMPLES_NOTICE

    def _per_row(self, counts: Sequence[int | None]) -> float | None:
        """Return the total of the calls' counts over the number of rows, or None if a count is unknown."""
        if None in counts:
            return None
        return sum(count or 0 for count in counts) / len(self._rows)

    def _is_cut(self, call: Exchange) -> bool | None:
        """Return whether a call's input was too long for the model, or None if the model cannot tell."""
        window = self._model.info.max_audio_seconds
        if window and call.asked.audio:
            return call.asked.audio.seconds > window
        length = self._count_tokens(call.asked.text)
        return None if length is None else length > input_limit(self._model, call.decoding)


def steps(trace: Trace) -> list[StepJson]:
    """Group a strategy's calls, so that those of one step that differ only in their seeds are together."""
    grouped: dict[tuple[int, str, float], list[str]] = {}
    for call in trace.exchanges:
        key = (call.step, call.asked.text, call.decoding.temperature)
        grouped.setdefault(key, []).append(call.output.text)
    return [
        {"step": step, "input": text, "temperature": temperature, "outputs": outputs}
        for (step, text, temperature), outputs in grouped.items()
    ]


def unknown_tokens(model: Model, examples: Sequence[Example]) -> tuple[dict[str, int] | None, str | None]:
    """Count the unknown tokens in the inputs and in the targets. Return the counts, and any notice."""
    if model.unknown_tokens(examples[0].input) is None:  # the model cannot tell
        return None, None
    unknown_counts = Counter[str]()

    def count(text: str) -> int:
        unknown = [part.strip()[:20] for part in model.unknown_tokens(text) or ()]
        unknown_counts.update(unknown)
        return len(unknown)

    in_inputs = [count(example.input) for example in examples]
    in_targets = [sum(count(target) for target in example.targets) for example in examples]
    counts = {"inputs": sum(in_inputs), "references": sum(in_targets)}
    if not unknown_counts:
        return counts, None
    input_rows = sum(unknown > 0 for unknown in in_inputs)
    target_rows = sum(unknown > 0 for unknown in in_targets)
    commonest = " ".join(text for text, _ in unknown_counts.most_common(MAX_SHOWN_UNKNOWN))
    notice = (
        f"the tokenizer does not know some characters, such as {commonest}, "
        f"in the inputs of {input_rows} and the references of {target_rows} of {len(examples)} rows"
    )
    return counts, notice
