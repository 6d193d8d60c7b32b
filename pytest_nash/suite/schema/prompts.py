"""The keys of a suite file that say how a model is asked."""

from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.families import FAMILIES
from pytest_nash.core.hooks import NAME
from pytest_nash.suite import templates
from pytest_nash.suite.schema.strategies import Combinatorial, Sampling, with_defaults
from pytest_nash.suite.schema.types import Count, JsonObject, Names, Section, listed

T = TypeVar("T")
Scoring = Literal["generation", "likelihood"]
OWN_FIELDS = ("model", "messages", "prompt", "inputs", "stream", "n")  # of a request


def _check_names_a_column(template: str) -> str:
    if not templates.columns(template):
        raise ValueError('a prompt must name a column in braces, and be quoted, as in "summarize: {text}"')
    return template


def _expand_lone_prompt(value: Any) -> Any:
    """Read a lone prompt as the default for every family."""
    return value if isinstance(value, dict) else {"default": value}


def _expand_bare_name(value: Any) -> Any:
    """Read a bare strategy name as `{name: NAME}`."""
    return value if isinstance(value, dict) else {"name": value}


def _expand_bare_count(value: Any) -> Any:
    """Read `shots: N` as `shots: {count: N}`."""
    return value if value is None or isinstance(value, dict) else {"count": value}


class _ForAllFamilies(Section, Generic[T]):
    """A default value, and one for any model family that needs its own, as their training formats differ."""

    default: T | None = None

    def of(self, family: str) -> T | None:
        """Return the value for a family, or else the default."""
        for_family: T | None = vars(self).get(family)
        return for_family or self.default


if TYPE_CHECKING:
    ByFamily = _ForAllFamilies
else:  # at run time, the class also has a key for each family
    _family_keys = {family.name: (T | None, None) for family in FAMILIES}
    ByFamily = create_model("ByFamily", __base__=(_ForAllFamilies[T], Generic[T]), **_family_keys)


class Generation(Section):
    """The decoding settings under `generation`."""

    max_input_tokens: Annotated[int, Field(gt=2)] = Decoding.max_input_tokens
    max_new_tokens: Count = Decoding.max_new_tokens
    min_new_tokens: Annotated[int, Field(ge=0)] = Decoding.min_new_tokens
    num_beams: Count = Decoding.num_beams
    length_penalty: float = Decoding.length_penalty
    no_repeat_ngram_size: Annotated[int, Field(ge=0)] = Decoding.no_repeat_ngram_size
    stop: Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(listed)] = ()


def _check_request(request: dict[str, Any]) -> dict[str, Any]:
    taken = [field for field in OWN_FIELDS if field in request]
    if taken:
        raise ValueError(f"`{taken[0]}` is set for each call, so a suite cannot set it: remove it")
    return request


def _check_braces(template: str) -> str:
    if any('"' in name for name in templates.columns(template)):
        raise ValueError("braces name a column: to show JSON, double them, as in {{ and }}")
    return template


SystemPrompt = Annotated[str, AfterValidator(_check_braces)]
Request = Annotated[JsonObject, AfterValidator(_check_request)]
Template = Annotated[str, AfterValidator(_check_names_a_column)]
Prompts = Annotated[ByFamily[Template], BeforeValidator(_expand_lone_prompt)]


class Shots(Section):
    """The worked examples before a question: how many, and their file. With no file, training rows are used."""

    count: Count
    file: str | None = None
    base: str | None = None  # the URL or folder that `file` starts from
    after: str | None = None  # this line and all above it are left out
    start: str | None = None  # what each shot's first line starts with

    @model_validator(mode="after")
    def _check_has_file(self) -> Self:
        if self.file is None and (self.base or self.after or self.start):
            raise ValueError("`base`, `after` and `start` describe a `file`: name one")
        return self


class Prompting(Section):
    """One entry under `strategies`: a name, and any settings that the suite gives that strategy."""

    name: str
    prompt: Prompts = ByFamily[Template]()
    shots: Annotated[Shots | None, BeforeValidator(_expand_bare_count)] = None
    generation: Generation = Generation()
    scoring: Scoring | None = None
    self_consistency: Annotated[Sampling | None, BeforeValidator(with_defaults)] = None
    combinatorial: Annotated[Combinatorial | None, BeforeValidator(with_defaults)] = None

    @model_validator(mode="after")
    def _check_name_and_kind(self) -> Self:
        if not (self.needs_hook or NAME.fullmatch(self.name)):
            raise ValueError("give a name of letters, digits, '-' and '_'")
        if self.self_consistency and self.combinatorial:
            raise ValueError("give `self_consistency` and `combinatorial` a strategy each")
        return self

    @property
    def sampling(self) -> Sampling | None:
        """The settings under `self_consistency` or `combinatorial`, or None if the strategy has neither."""
        return self.self_consistency or self.combinatorial

    @property
    def needs_hook(self) -> bool:
        """Whether the suite gives only a name, so that a hook must provide the strategy."""
        return self.model_fields_set == {"name"}


class FollowUp(Section):
    """A second question, for the rows that have a target for it."""

    prompt: Prompts
    reference: Names
    metrics: Names


NamedPrompting = Annotated[Prompting, BeforeValidator(_expand_bare_name)]
