"""A suite file's top-level keys (`Spec`), and the loaded suite that the other folders use (`Suite`)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pytest_nash.core import reasoning, tool_calls
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import Effort
from pytest_nash.core.errors import NashError
from pytest_nash.core.families import FAMILIES
from pytest_nash.core.hooks import ZERO_SHOT, Strategy
from pytest_nash.suite import columns, patterns, templates
from pytest_nash.suite.schema.data import Cleaning, Data
from pytest_nash.suite.schema.limits import Gates
from pytest_nash.suite.schema.metrics import MetricEntries, MetricEntry
from pytest_nash.suite.schema.prompts import (
    ByFamily,
    FollowUp,
    Generation,
    NamedPrompting,
    Prompting,
    Prompts,
    Request,
    Scoring,
    SystemPrompt,
    Template,
)
from pytest_nash.suite.schema.training import Training
from pytest_nash.suite.schema.types import (
    Count,
    Names,
    Patterns,
    Positive,
    Section,
    listed,
)

MAX_TIMING_S = 120.0
MAX_CONCURRENCY = 512
PAPER_BEAMS = 4
JSON_METRICS = frozenset({"json", "json_fields"})
AS_WRITTEN = Prompting(name=ZERO_SHOT)


def _labels_as_dict(labels: Any) -> Any:
    """Return labels as a dict with text keys and values. A list is keyed by position."""
    if isinstance(labels, list):
        labels = dict(enumerate(labels))
    if not isinstance(labels, dict):
        return labels
    return {_as_text(key): _as_text(word) for key, word in labels.items()}


def _as_text(value: Any) -> Any:
    """Return as text what YAML has read as a boolean or a whole number, keeping the zeros of `007`."""
    if not isinstance(value, bool | int):
        return value
    width = getattr(value, "_width", None) or 0  # the YAML parser records it for a number with leading zeros
    return str(value).zfill(width)


def _labels_for_all(value: Any) -> Any:
    """Take labels that name no model family as the default for all."""
    by_family = isinstance(value, dict) and any(isinstance(entry, dict | list) for entry in value.values())
    return value if by_family else {"default": value}


def _check_must_pass(value: Any) -> Any:
    is_column = isinstance(value, str) and value.strip()
    if not is_column and not isinstance(value, bool):
        raise ValueError("give true, or the name of a column that marks the rows")
    return value


Labels = Annotated[dict[str, str], BeforeValidator(_labels_as_dict)]


class TimingKeys(Section):
    batch_size: Count | None = None
    max_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = MAX_TIMING_S
    concurrency: Annotated[int, Field(gt=0, le=MAX_CONCURRENCY)] = 1  # requests in flight, for the absolute limits


class Figure(Section):
    """One model's published result."""

    model: str
    score: Annotated[float, Field(ge=0, le=1)]
    speedup: Positive | None = None


class Published(Section):
    source: str
    metric: str | None = None
    results: list[Figure]


class Languages(Section):
    source: str | None = None
    target: str | None = None


class Spec(Section):
    """A suite file's top-level keys."""

    nash: Annotated[Literal[1], BeforeValidator(lambda value: 1 if value == "1" else value)]
    data: Data
    prompt: Prompts = ByFamily[Template]()  # needed, unless there are `messages` or `audio`
    system: SystemPrompt | None = None
    messages: str | None = None  # the column of chats
    request: Request = {}
    id: str | None = None  # the column that names a row to people
    store_outputs: bool = False  # whether a baseline keeps the outputs' text, and not only their hashes
    audio: str | None = None
    languages: Languages = Languages()
    normalize: bool = True  # for wer and cer
    reference: Names = []  # without any, the first model's outputs are the references
    metrics: MetricEntries
    # True for every row, or the name of a column that marks some.
    must_pass: Annotated[bool | str, BeforeValidator(_check_must_pass)] = False
    chat: bool = True  # if not, the model's chat template is left out
    examples: list[dict[str, Annotated[str, BeforeValidator(_as_text)]]] = []
    clean: dict[str, Cleaning] = {}
    slice_by: str | None = None
    answer: Patterns = []
    scoring: Scoring = "generation"
    follow_up: FollowUp | None = None
    strategies: Annotated[list[NamedPrompting], BeforeValidator(listed), Field(min_length=1)] = [AS_WRITTEN]
    labels: Annotated[ByFamily[Labels], BeforeValidator(_labels_for_all)] = ByFamily[Labels]()
    generation: Generation = Generation()
    timing: TimingKeys = TimingKeys()
    gates: Gates = Gates()
    calibrate_on: Annotated[list[str], BeforeValidator(lambda value: [] if value is None else listed(value))] = []
    training: Training = Training()
    published: Published | None = None

    @property
    def metric_names(self) -> list[str]:
        return [entry.name for entry in self.metrics]

    @property
    def written_language(self) -> str | None:
        """The language of the outputs. A transcript is in the language of its audio."""
        spoken = self.languages.source if self.audio else None
        return self.languages.target or spoken

    @property
    def replies_are_targets(self) -> bool:
        """Whether each chat's last turn, by the assistant, is its target."""
        return self.reference == [self.messages]

    @model_validator(mode="before")
    @classmethod
    def _default_to_replies(cls, keys: Any) -> Any:
        """Make the chats their own `reference`, unless the suite gives another one, or null."""
        if not isinstance(keys, dict) or not isinstance(keys.get("messages"), str):
            return keys
        with_default = {"reference": keys["messages"]} | keys
        if with_default["reference"] is None:
            del with_default["reference"]
        return with_default

    @model_validator(mode="after")
    def _check_chat_keys(self) -> Self:
        has_prompt = "prompt" in self.model_fields_set
        if not (has_prompt or self.messages or self.audio):
            raise ValueError("the key 'prompt' is required, unless there are `messages` or `audio`: add it")
        if self.audio and (self.messages or self.system):
            raise ValueError("`messages` and `system` are for text, and do not go with `audio`: remove them")
        strategy_keys = {key for strategy in self.strategies for key in strategy.model_fields_set}
        if self.messages and (has_prompt or strategy_keys & {"prompt", "shots"}):
            raise ValueError("`messages` takes the place of `prompt` and `shots`: remove one or the other")
        return self

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.audio and (self.examples or any(strategy.shots for strategy in self.strategies)):
            raise ValueError("`examples` and `shots` are for text, and do not go with `audio`: remove them")
        if self.data.times and not self.audio:
            raise ValueError("`data.times` needs `audio`: add it")
        splits_per_slice = self.data.split and self.data.split.per_slice
        if not self.slice_by and (self.data.slices or splits_per_slice):
            raise ValueError("`data.slices` and `data.split.per_slice` need `slice_by`: add it")
        for strategy in self.strategies:
            generation = self.generation.model_dump() | strategy.generation.model_dump(exclude_unset=True)
            if generation["min_new_tokens"] > generation["max_new_tokens"]:
                raise ValueError("`generation.min_new_tokens` is above `max_new_tokens`: lower it")
        has_shots_from_rows = any(strategy.shots and not strategy.shots.file for strategy in self.strategies)
        if not self.reference and (self.follow_up or has_shots_from_rows):
            raise ValueError("`follow_up`, and `shots` from the rows, need `reference`: add it")
        if self.follow_up and set(self.follow_up.metrics) & set(self.metric_names):
            raise ValueError("`follow_up` is reported by its metrics' names: give it others than the suite's")
        names = {strategy.name for strategy in self.strategies}
        distinct_strategies = {strategy.model_dump_json() for strategy in self.strategies}
        if len(names) < len(distinct_strategies):
            raise ValueError("two `strategies` have one name: rename one")
        return self


@dataclass(frozen=True, eq=False)
class Suite:
    """A loaded suite file, under one of its strategies."""

    path: Path
    spec: Spec
    calibration: tuple["Suite", ...] = ()  # the suites that `calibrate_on` names
    strategy: Strategy | None = None  # the strategy's implementation; `prompting` has its settings
    prompting: Prompting = AS_WRITTEN
    gates_error_rate: bool = False  # whether its first metric is an error rate. If so, a target may be empty
    built_in_metrics: frozenset[str] = frozenset()  # those of its metrics that are neither its own nor a hook's

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def has_assertions(self) -> bool:
        """Whether the targets are checks of an output, and not right outputs."""
        return "assertions" in self.built_in_metrics

    @property
    def has_right_outputs(self) -> bool:
        """Whether the data gives right outputs to compare with. Assertions are not right outputs."""
        return bool(self.spec.reference) and not self.has_assertions

    @property
    def targets_are_whole_outputs(self) -> bool:
        """Whether a target is the very text that a model should write for a text input.

        It may not be if `answer` narrows the output, if it is JSON, or if only the project's own metric reads it.
        """
        if not self.has_right_outputs or self.spec.answer or self.spec.audio or self.has_json_targets:
            return False
        return bool(self.built_in_metrics - self.metrics_without_targets)

    @property
    def metrics_without_targets(self) -> frozenset[str]:
        """The metrics that give a true score without any target: the judge's questions, schemas and faithfulness."""
        defined_here = frozenset(entry.name for entry in self.spec.metrics if entry.is_defined_here)
        return defined_here | (self.built_in_metrics & {"faithfulness", "json_schema"})

    @property
    def has_json_targets(self) -> bool:
        """Whether a `reference` cell that holds an object or a list is one JSON value."""
        return not self.built_in_metrics.isdisjoint({*JSON_METRICS, "tool_calls"})

    @property
    def borrows_targets(self) -> bool:
        """Whether a model's outputs must serve as the targets, as a metric needs targets and the data has none."""
        return not self.spec.reference and not self.metrics_without_targets.issuperset(self.spec.metric_names)

    @property
    def strategy_name(self) -> str | None:
        """The strategy's name, or None for the default, which ids and signatures leave out."""
        return self.prompting.name if self.prompting.name != ZERO_SHOT else None

    @property
    def is_multi_call(self) -> bool:
        return bool(self.prompting.sampling or (self.strategy and self.strategy.calls_model))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns of the data files that the suite names, for any family and strategy."""
        spec = self.spec
        prompts = [spec.prompt, *(strategy.prompt for strategy in spec.strategies)]
        if spec.follow_up:
            prompts.append(spec.follow_up.prompt)
        named = [name for prompt in prompts for name in _columns_in(prompt.model_dump().values())]
        named += [*_columns_in([spec.system]), *spec.reference, *spec.clean]
        if spec.follow_up:
            named += spec.follow_up.reference
        named += [name for name in (spec.messages, spec.slice_by, spec.audio, spec.id) if name]
        if isinstance(spec.must_pass, str):
            named.append(spec.must_pass)
        # The columns that `examples` makes are not in the files, so list the columns that its templates name instead.
        made = {name for example in spec.examples for name in example}
        named = [name for name in named if name not in made]
        for example in spec.examples:
            named += _columns_in(example.values())
        return tuple(dict.fromkeys(part for name in named for part in columns.read_by(name)))

    @cached_property
    def follow_up(self) -> "Suite | None":
        """The suite's second question, as a suite over the same rows."""
        if self.spec.follow_up is None:
            return None
        inherited = ("data", "generation", "chat", "system", "request", "audio", "languages", "normalize")
        shared_keys = {key: getattr(self.spec, key) for key in inherited}
        follow_up_keys = dict(self.spec.follow_up)
        follow_up_keys["metrics"] = [MetricEntry(name=name) for name in dict.fromkeys(self.spec.follow_up.metrics)]
        return Suite(self.path, Spec.model_construct(nash=1, **shared_keys, **follow_up_keys))

    @property
    def calibration_suites(self) -> tuple["Suite", ...]:
        """The suites whose training rows make this one's pruned model."""
        return self.calibration or (self,)

    @property
    def main_calibration_suite(self) -> "Suite":
        """The calibration suite whose settings count."""
        return self.calibration_suites[0]

    def at(self, effort: str | None) -> "Suite":
        """Return the suite at this effort. `paper` effort uses beam search, unless the suite sets `num_beams`."""
        generation = self.spec.generation
        if effort != "paper" or "num_beams" in generation.model_fields_set:
            return self
        generation = generation.model_copy(update={"num_beams": PAPER_BEAMS})
        return replace(self, spec=self.spec.model_copy(update={"generation": generation}))

    @property
    def decoding(self) -> Decoding:
        """The suite's decoding settings, overridden by those that its strategy sets."""
        keys = self.spec.generation.model_dump() | self.prompting.generation.model_dump(exclude_unset=True)
        languages = self.spec.languages
        return Decoding(**keys, chat=self.spec.chat, source_language=languages.source, target_language=languages.target)

    @property
    def changed_decoding(self) -> dict[str, Any]:
        """The decoding settings that are not at their default."""
        defaults = Decoding().to_json()
        return {key: value for key, value in self.decoding.to_json().items() if value != defaults.get(key)}

    def timed_batch(self, effort: Effort) -> int:
        """Return the number of rows in a batch that is timed."""
        return self.spec.timing.batch_size or effort.timed_batch

    def template(self, family: str) -> str:
        """Return the prompt's template for a model family. Only a suite with messages or audio may have none."""
        template = self.prompting.prompt.of(family) or self.spec.prompt.of(family) or ""
        if template or self.spec.messages or self.spec.audio:
            return template
        if any(known.name == family for known in FAMILIES):
            raise NashError(f"{self.path}: no prompt for a {family} model. Add `{family}:` or `default:` to `prompt`.")
        raise NashError(f"{self.path}: no prompt for this model. Add `default:` to `prompt`.")

    def text_template(self, family: str) -> str:
        """Return the template of all that a model without a chat template reads."""
        chats = f"{{{self.spec.messages}}}" if self.spec.messages else None
        return "\n\n".join(part for part in (self.spec.system, chats, self.template(family)) if part)

    def labels(self, family: str) -> list[str]:
        """Return the distinct labels for a model family."""
        words = self.spec.labels.of(family) or {}
        return list(dict.fromkeys(words.values()))

    def choices(self, family: str) -> list[str]:
        """Return the labels that are scored by likelihood, or none if the model generates."""
        if (self.prompting.scoring or self.spec.scoring) != "likelihood":
            return []
        if self.is_multi_call:
            raise NashError(
                f"{self.path}: the strategy '{self.prompting.name}' generates text, which `scoring: likelihood` "
                "does not. Give that strategy `scoring: generation`."
            )
        labels = self.labels(family)
        if len(labels) < 2:
            raise NashError(f"{self.path}: `scoring: likelihood` needs two `labels` or more for {family}. Add them.")
        return labels

    def answer(self, text: str) -> str:
        """Narrow a text by each `answer` pattern that matches, to its last match or that match's first group."""
        for pattern in self.spec.answer:
            match = patterns.last_match(pattern, text, f"{self.path}: answer")
            if match is not None:
                text = match.strip()
        return text

    def answers(self, targets: Sequence[str]) -> tuple[str, ...]:
        """Take any reasoning out of each target, narrow it by `answer`, and drop those that end up empty.

        Assertions and tool calls are returned unchanged. So are targets that are all empty, if an error rate is gated.
        """
        if self.has_assertions or any(map(tool_calls.are_in, targets)):
            return tuple(targets)
        if self.gates_error_rate and not any(targets):
            return tuple(targets)
        narrowed = [self.answer(reasoning.split(target).answer) for target in targets]
        return tuple(answer for answer in narrowed if answer)


def _columns_in(texts: Iterable[str | None]) -> list[str]:
    """Return the columns that these templates name."""
    return [name for text in texts if text for name in templates.columns(text)]
