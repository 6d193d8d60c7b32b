"""What a model's outputs took in calls and tokens, and what a strategy did and noted on the way to them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from statistics import fmean

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input, Model, Output
from pytest_nash.core.results import CostJson, StepJson
from pytest_nash.runner.steps import Answer, Exchange

UNSEEDED = "a seed may not decide the samples, so scores can differ from run to run; the intervals include that noise"
ALIKE = (
    "every row's samples were all the same, so the model may ignore the temperature; check its backend or its server"
)


def exchanges(asked: Input, decoding: Decoding, output: Output) -> Sequence[Exchange]:
    return output.exchanges if isinstance(output, Answer) else [Exchange(1, asked, decoding, output)]


def cost(model: Model, rows: Sequence[Sequence[Exchange]]) -> CostJson:
    count = cache(model.count_tokens)

    def per_row(counts: list[int | None]) -> float | None:
        return None if None in counts else sum(filter(None, counts)) / len(rows)

    return {
        "calls": fmean(map(len, rows)),
        "input_tokens": per_row([count(each.asked.text) for row in rows for each in row]),
        "output_tokens": per_row([each.output.tokens for row in rows for each in row]),
    }


def steps(answer: Answer) -> list[StepJson]:
    grouped: dict[tuple[int, str, float], list[str]] = {}
    for step, asked, decoding, output in answer.exchanges:
        grouped.setdefault((step, asked.text, decoding.temperature), []).append(output.text)
    return [
        {"step": step, "input": text, "temperature": temperature, "outputs": outputs}
        for (step, text, temperature), outputs in grouped.items()
    ]


def notes(answers: Sequence[Answer]) -> dict[str, int]:
    return dict(Counter(note for answer in answers for note in answer.notes).most_common())


def notices(model: Model, answers: Sequence[Answer], whose: str) -> Iterator[str]:
    for note, count in notes(answers).items():
        yield f"in {count:,} of {len(answers):,} rows{whose}, {note}"
    sampled = [step["outputs"] for answer in answers for step in steps(answer) if step["temperature"]]
    if sampled and not model.info.repeats_samples:
        yield UNSEEDED
    if (varied := [len(set(outputs)) > 1 for outputs in sampled if outputs[1:]]) and not any(varied):
        yield ALIKE
