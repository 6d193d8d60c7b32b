"""The keys of a suite file."""

import re
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import Effort
from pytest_nash.core.errors import NashError
from pytest_nash.core.extensions import ZERO_SHOT, Strategy
from pytest_nash.suite import prompts
from pytest_nash.suite.protocol import Training
from pytest_nash.suite.section import Count, NotNegative, Number, Positive, Section, Share

T = TypeVar("T")
MAX_TIMING_S = 120.0
PAPER_BEAMS = 4


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _numbered(value: Any) -> Any:
    pairs = enumerate(value) if isinstance(value, list) else value.items() if isinstance(value, dict) else None
    return value if pairs is None else {_word(key): _word(word) for key, word in pairs}


def _word(value: Any) -> Any:
    """With the zeros of `007`, which YAML reads as a number."""
    return str(value).zfill(getattr(value, "_width", None) or 0) if isinstance(value, bool | int) else value


def _one_file(value: Any) -> Any:
    return {"train": value} if isinstance(value, str) else value


def _names_a_column(template: str) -> str:
    if not prompts.columns(template):
        raise ValueError('a prompt must name a column in braces, and be quoted, as in "summarize: {text}"')
    return template


def _no_path(name: str) -> str:
    """The Hub's clients make folders of these."""
    if re.search(r"^[/~.]|^\w:|\\|/\.\.?(/|$)", name):
        raise ValueError("give a name on the Hub; a path belongs under `files`")
    return name


def _prompt_for_all(value: Any) -> Any:
    return value if isinstance(value, dict) else {"default": value}


def _labels_for_all(value: Any) -> Any:
    by_family = isinstance(value, dict) and any(isinstance(entry, dict | list) for entry in value.values())
    return value if by_family else {"default": value}


HubName = Annotated[str, AfterValidator(_no_path)]
Template = Annotated[str, AfterValidator(_names_a_column)]
Labels = Annotated[dict[str, str], BeforeValidator(_numbered)]


class Files(Section):
    train: str | None = None
    validation: str | None = None


class Join(Section):
    file: str
    on: str


class Split(Section):
    validation: Count | None = None
    train: Count | None = None
    seed: int = 0


class Data(Section):
    hub: HubName | None = None
    config: HubName | None = None
    revision: HubName | None = None
    files: Annotated[Files | None, BeforeValidator(_one_file)] = None
    join: Join | None = None
    columns: dict[str, str] = {}
    split: Split | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.hub is None) == (self.files is None):
            raise ValueError("give either `hub` or `files`")
        if self.files and (self.config or self.revision):
            raise ValueError("`config` and `revision` go with `hub`, not with `files`")
        if self.files and self.split and (self.files.validation or not self.files.train):
            raise ValueError("`split` divides one file: give it as `files: NAME`")
        if self.files and not (self.files.train or self.files.validation):
            raise ValueError("give `files` a path, or a `train` and a `validation` path")
        return self


class ByFamily(Section, Generic[T]):
    """A value for all models, or one for each family, as they were trained on different formats."""

    default: T | None = None
    t5: T | None = None
    flan_t5: T | None = Field(default=None, alias="flan-t5")
    bart: T | None = None

    def of(self, family: str) -> T | None:
        own: T | None = getattr(self, family.replace("-", "_"))
        return own or self.default


class Generation(Section):
    max_input_tokens: Annotated[int, Field(gt=2)] = Decoding.max_input_tokens
    max_new_tokens: Count = Decoding.max_new_tokens
    num_beams: Count = Decoding.num_beams
    length_penalty: float = Decoding.length_penalty
    no_repeat_ngram_size: Annotated[int, Field(ge=0)] = Decoding.no_repeat_ngram_size


class Timing(Section):
    batch_size: Count | None = None
    max_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = MAX_TIMING_S


class Limits(Section):
    max_quality_drop: Share = 0.01
    max_loss_increase: NotNegative = 0.03
    max_slowdown: Share = 0.10
    max_latency_increase: NotNegative = 0.50
    min_retention: Annotated[Number, Field(gt=0, le=2)] | None = None
    min_speedup: Positive | None = None


class Gates(Limits):
    quick: Limits = Limits()
    standard: Limits = Limits()
    paper: Limits = Limits()
    sample: Limits = Limits()

    def at(self, effort: str, on_sample: bool = False) -> Limits:
        """The general limits, overridden by those set for this effort, and then by those for the bundled sample."""
        limits = self.model_dump(include=set(Limits.model_fields)) | getattr(self, effort).model_dump(
            exclude_unset=True
        )
        return Limits(**limits | (self.sample.model_dump(exclude_unset=True) if on_sample else {}))


class Figure(Section):
    model: str
    score: Annotated[float, Field(ge=0, le=1)]
    speedup: Positive | None = None


class Published(Section):
    source: str
    metric: str | None = None
    results: list[Figure]


class Spec(Section):
    nash: Annotated[Literal[1], BeforeValidator(lambda value: 1 if value == "1" else value)]
    data: Data
    prompt: Annotated[ByFamily[Template], BeforeValidator(_prompt_for_all)]
    reference: Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)]
    metrics: Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)]
    strategies: Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)] = [ZERO_SHOT]
    labels: Annotated[ByFamily[Labels], BeforeValidator(_labels_for_all)] = ByFamily[Labels]()
    generation: Generation = Generation()
    timing: Timing = Timing()
    gates: Gates = Gates()
    calibrate_on: Annotated[list[str], BeforeValidator(lambda value: [] if value is None else _listed(value))] = []
    training: Training = Training()
    published: Published | None = None


@dataclass(frozen=True, eq=False)
class Suite:
    path: Path
    spec: Spec
    calibration: tuple["Suite", ...] = ()  # the suites that `calibrate_on` names
    strategy: Strategy | None = None

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def strategy_name(self) -> str | None:
        """Unless it is the default, which ids and signatures leave out."""
        return self.strategy.name if self.strategy and self.strategy.name != ZERO_SHOT else None

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Those that it names, for any family."""
        templates = filter(None, self.spec.prompt.model_dump().values())
        return tuple(
            dict.fromkeys([*(name for own in templates for name in prompts.columns(own)), *self.spec.reference])
        )

    @property
    def teachers(self) -> tuple["Suite", ...]:
        """The suites whose training rows make this one's pruned model."""
        return self.calibration or (self,)

    @property
    def trains_on(self) -> "Suite":
        """The one of them whose settings count."""
        return self.teachers[0]

    def at(self, effort: str | None) -> "Suite":
        """With the defaults that the effort changes."""
        generation = self.spec.generation
        if effort != "paper" or "num_beams" in generation.model_fields_set:
            return self
        generation = generation.model_copy(update={"num_beams": PAPER_BEAMS})
        return replace(self, spec=self.spec.model_copy(update={"generation": generation}))

    @property
    def decoding(self) -> Decoding:
        return Decoding(**self.spec.generation.model_dump())

    @property
    def changed_decoding(self) -> dict[str, Any]:
        """The decoding settings that are not at their default."""
        defaults = asdict(Decoding())
        return {key: value for key, value in asdict(self.decoding).items() if value != defaults[key]}

    def timed_batch(self, effort: Effort) -> int:
        return self.spec.timing.batch_size or effort.timed_batch

    def template(self, family: str) -> str:
        if not (template := self.spec.prompt.of(family)):
            raise NashError(f"{self.path}: no prompt for a {family} model. Add `{family}:` or `default:` to `prompt`.")
        return template
