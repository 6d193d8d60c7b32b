"""The keys of the built-in strategies that call the model many times."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from pytest_nash.suite import templates
from pytest_nash.suite.schema.types import NotNegative, Positive, Section

SAMPLE = "Give your reasons, one short sentence on each line, and then the answer.\n\n{prompt}"
FINAL = "These reasons may help. Each has its weight in brackets.\n{reasons}\n\n{prompt}"
MOST_SAMPLES = 10_000
MOST_BITS = 4


def _has_placeholders(*names: str) -> Callable[[str], str]:
    """Return a validator for a template that must have these names in braces, and no others."""

    def check(template: str) -> str:
        if set(templates.columns(template)) != set(names):
            placeholders = " and ".join("{" + name + "}" for name in names)
            raise ValueError(f"give a quoted text with {placeholders}, and no other braces")
        return template

    return check


def with_defaults(value: Any) -> Any:
    """Read a key with nothing after it, or with `true`, as a section whose keys all have their defaults."""
    return {} if value is None or value is True else value


SamplePrompt = Annotated[str, AfterValidator(_has_placeholders("prompt"))]


class Sampling(Section):
    """The keys under `self_consistency`, which say how the samples are drawn."""

    samples: Annotated[int, Field(ge=2, le=MOST_SAMPLES)] = 16
    temperature: Positive = 1.0
    sample_prompt: SamplePrompt = "{prompt}"


class Combinatorial(Sampling):
    """The keys under `combinatorial`, which also say how reasons are merged and chosen."""

    sample_prompt: SamplePrompt = SAMPLE
    final_prompt: Annotated[str, AfterValidator(_has_placeholders("reasons", "prompt"))] = FINAL
    embedder: Annotated[str, Field(min_length=1)] = "sentence-transformers/all-mpnet-base-v2"
    similarity: Annotated[float, Field(gt=0, le=1)] = 0.9
    select: Literal["qubo", "linear", "random"] = "qubo"
    mu: NotNegative = 2.0
    alpha: NotNegative = 1.0
    beta: float = 1.0
    bits: Annotated[int, Field(ge=1, le=MOST_BITS)] = 2
