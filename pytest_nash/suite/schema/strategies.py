"""The keys of the built-in strategies that call the model many times."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from pytest_nash.suite import templates
from pytest_nash.suite.schema.types import NotNegative, Positive, Section

SAMPLE = "Give your reasons, one short sentence on each line, and then the answer.\n\n{prompt}"
FINAL = "These reasons may help. Each has its weight in brackets.\n{reasons}\n\n{prompt}"
MOST_SAMPLES, MOST_BITS = 10_000, 4


def _with(*names: str) -> Callable[[str], str]:
    def check(template: str) -> str:
        if set(templates.columns(template)) != set(names):
            raise ValueError(f"give a quoted text with {' and '.join(f'{{{n}}}' for n in names)}, and no other braces")
        return template

    return check


def with_defaults(value: Any) -> Any:
    """For a key with nothing after it."""
    return {} if value is None or value is True else value


SamplePrompt = Annotated[str, AfterValidator(_with("prompt"))]


class Sampling(Section):
    samples: Annotated[int, Field(ge=2, le=MOST_SAMPLES)] = 16
    temperature: Positive = 1.0
    sample_prompt: SamplePrompt = "{prompt}"


class Combinatorial(Sampling):
    sample_prompt: SamplePrompt = SAMPLE
    final_prompt: Annotated[str, AfterValidator(_with("reasons", "prompt"))] = FINAL
    embedder: Annotated[str, Field(min_length=1)] = "sentence-transformers/all-mpnet-base-v2"
    similarity: Annotated[float, Field(gt=0, le=1)] = 0.9
    select: Literal["qubo", "linear", "random"] = "qubo"
    mu: NotNegative = 2.0
    alpha: NotNegative = 1.0
    beta: float = 1.0
    bits: Annotated[int, Field(ge=1, le=MOST_BITS)] = 2
