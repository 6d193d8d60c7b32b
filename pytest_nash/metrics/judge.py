"""The `judge` metric: a model's answers to a yes-or-no question about each output.

A row's statistics are [score, 1], or [0, 0] if its answer cannot be read. Such a row keeps its place, so that rows
stay paired, but has no weight in the score.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.metric import Metric, MetricScale, RowScore, Stats
from pytest_nash.core.model import Output
from pytest_nash.core.secrets import masked
from pytest_nash.metrics import judge_text

SIGNATURE_START = "judge:"
UNREADABLE = "unreadable: "  # starts the explanation of a row whose answer cannot be read
MAX_UNREADABLE = 0.05  # the largest share of a model's rows whose answers may be unreadable
REMEDY = "Ask a question that yes or no answers, or pass another model as --nash-judge"


@dataclass(frozen=True)
class Answer:
    """What a judge said to one prompt."""

    score: float | None  # from 0 for no to 1 for yes; None if the answer cannot be read
    explanation: str


Ask = Callable[[Sequence[str]], Sequence[Answer]]  # returns the judge's answer to each prompt


class JudgeMetric(Metric):
    """A metric whose score is the mean of the answers that can be read."""

    def gated_scores(self, rows: Sequence[Stats]) -> list[float]:
        readable = sum(is_readable for _, is_readable in rows)
        if readable == len(rows):  # only exact scores of 0 and 1 get the intervals for right and wrong answers
            return [score for score, _ in rows]
        if not readable:
            problem = f"the judge has no readable answer for {self.name} in a group of {len(rows)} row(s)"
            raise NashError(f"{problem}, such as a slice. {REMEDY}.")
        return super().gated_scores(rows)

    def is_right(self, row: RowScore) -> bool:
        """Tell whether the answer is yes. A probability of yes never quite reaches 1, so over a half will do."""
        score = row.stats[0]
        return score > 0.5

    def check_rows(self, rows: Sequence[RowScore], whose: str = "") -> str | None:
        """Return a notice that counts the unreadable answers, if there are any. Raise if there are many."""
        unreadable = [row for row in rows if not _is_readable(row)]
        if not unreadable:
            return None
        count = f"{len(unreadable):,} of {len(rows):,} answers of the judge for {self.name}{whose} cannot be read"
        if len(unreadable) > MAX_UNREADABLE * len(rows):
            first = str(unreadable[0].explanation).removeprefix(UNREADABLE)
            raise NashError(f"{count}, which is over {MAX_UNREADABLE:.0%}. The first: {first}. {REMEDY}.")
        return f"{count}, and are not scored"


def make(name: str, question: str, judge: str, ask: Ask, has_references: bool) -> Metric:
    """Return the metric for a question. `judge` names the model in the signature, and must hold no secret.

    Without `has_references` the targets are assertions or another run's outputs, so the judge does not see them.
    """

    def batch_scores(examples: Sequence[Example], outputs: Sequence[Output]) -> list[RowScore]:
        prompts = []
        for example, output in zip(examples, outputs, strict=True):
            references = example.targets if has_references else ()
            prompts.append(judge_text.prompt(question, example.input, output.text, references))
        return [_row_score(answer) for answer in ask(prompts)]

    shown_question = masked(question)  # a signature is stored as it is
    blank_prompt = judge_text.prompt(shown_question, "", "", [""] if has_references else [])
    signature = f"{SIGNATURE_START}{judge}|prompt:{digest(blank_prompt, 8)}|question:{shown_question}"
    return JudgeMetric(name, batch_scores=batch_scores, aggregate=_mean_of_readable, signature=signature)


def stored_scale(name: str, signature: str | None) -> MetricScale | None:
    """Return how a stored metric's rows add up, or None if its signature is not a judge's."""
    if signature and signature.startswith(SIGNATURE_START):
        return MetricScale(name, aggregate=_mean_of_readable)
    return None


def _row_score(answer: Answer) -> RowScore:
    if answer.score is None:
        return RowScore([0.0, 0.0], UNREADABLE + answer.explanation)
    return RowScore([answer.score, 1.0], answer.explanation)


def _is_readable(row: RowScore) -> bool:
    return bool(row.stats[1])


def _mean_of_readable(means: Any) -> Any:
    """Divide the mean score over all rows by the share of rows that are readable. `means` is [..., 2]."""
    return means[..., 0] / means[..., 1]
