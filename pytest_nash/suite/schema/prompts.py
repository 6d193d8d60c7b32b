"""The keys of a suite file that say how a model is asked."""

from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.families import FAMILIES
from pytest_nash.core.hooks import NAME
from pytest_nash.suite import templates
from pytest_nash.suite.schema.strategies import Combinatorial, Sampling, with_defaults
from pytest_nash.suite.schema.types import Count, Names, Section, listed

T = TypeVar("T")
Scoring = Literal["generation", "likelihood"]


def _names_a_column(template: str) -> str:
    if not templates.columns(template):
        raise ValueError('a prompt must name a column in braces, and be quoted, as in "summarize: {text}"')
    return template


def _prompt_for_all(value: Any) -> Any:
    return value if isinstance(value, dict) else {"default": value}


def _named(value: Any) -> Any:
    return value if isinstance(value, dict) else {"name": value}


def _counted(value: Any) -> Any:
    return value if value is None or isinstance(value, dict) else {"count": value}


class _ForAllFamilies(Section, Generic[T]):
    """A value for all models, or one for each family, as they were trained on different formats."""

    default: T | None = None

    def of(self, family: str) -> T | None:
        particular: T | None = vars(self).get(family)
        return particular or self.default


if TYPE_CHECKING:
    ByFamily = _ForAllFamilies
else:  # with a key for each family
    _keys = {family.name: (T | None, None) for family in FAMILIES}
    ByFamily = create_model("ByFamily", __base__=(_ForAllFamilies[T], Generic[T]), **_keys)


class Generation(Section):
    max_input_tokens: Annotated[int, Field(gt=2)] = Decoding.max_input_tokens
    max_new_tokens: Count = Decoding.max_new_tokens
    min_new_tokens: Annotated[int, Field(ge=0)] = Decoding.min_new_tokens
    num_beams: Count = Decoding.num_beams
    length_penalty: float = Decoding.length_penalty
    no_repeat_ngram_size: Annotated[int, Field(ge=0)] = Decoding.no_repeat_ngram_size
    stop: Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(listed)] = ()


Template = Annotated[str, AfterValidator(_names_a_column)]
Prompts = Annotated[ByFamily[Template], BeforeValidator(_prompt_for_all)]


class Shots(Section):
    count: Count
    file: str | None = None
    base: str | None = None
    after: str | None = None
    start: str | None = None

    @model_validator(mode="after")
    def _has_file(self) -> Self:
        if self.file is None and (self.base or self.after or self.start):
            raise ValueError("`base`, `after` and `start` describe a `file`: name one")
        return self


class Prompting(Section):
    """A strategy, as far as the suite spells it out."""

    name: str
    prompt: Prompts = ByFamily[Template]()
    shots: Annotated[Shots | None, BeforeValidator(_counted)] = None
    generation: Generation = Generation()
    scoring: Scoring | None = None
    self_consistency: Annotated[Sampling | None, BeforeValidator(with_defaults)] = None
    combinatorial: Annotated[Combinatorial | None, BeforeValidator(with_defaults)] = None

    @model_validator(mode="after")
    def _usable_name(self) -> Self:
        if not (self.needs_hook or NAME.fullmatch(self.name)):
            raise ValueError("give a name of letters, digits, '-' and '_'")
        if self.self_consistency and self.combinatorial:
            raise ValueError("give `self_consistency` and `combinatorial` a strategy each")
        return self

    @property
    def sampling(self) -> Sampling | None:
        """The keys of a built-in strategy that calls the model."""
        return self.self_consistency or self.combinatorial

    @property
    def needs_hook(self) -> bool:
        return self.model_fields_set == {"name"}


class FollowUp(Section):
    """A second question, for the rows that have a reference for it."""

    prompt: Prompts
    reference: Names
    metrics: Names


NamedPrompting = Annotated[Prompting, BeforeValidator(_named)]
