"""Faithfulness: whether the input supports each sentence of an output, by an entailment model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from pytest_nash.core.english import is_english
from pytest_nash.core.entailment import Chances, Entailment, Pair
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.metric import Metric, MetricSettings, RowScore
from pytest_nash.core.model import Output
from pytest_nash.metrics.passages import Passages, claims
from pytest_nash.suite import cells

MAX_DROP = 0.03  # see docs/faithfulness.md
METHOD = 1  # in the signature. Raise it when the score is worked out differently
LIKELY = 0.5
OTHER_LANGUAGE = "Give it a `model` for that language, use a `judge`, or remove it from `metrics`."


@dataclass(frozen=True)
class _Claim:
    """A sentence of an output, with what it is checked against."""

    of_input: Pair
    of_reference: Pair | None


def make(name: str, settings: MetricSettings) -> Metric:
    if settings.entailment is None:
        raise NashError("faithfulness needs the rows' inputs, so it can be used only in a suite.")
    model = settings.entailment
    if model.is_default:
        _require_english(settings)
    return Metric(
        name,
        batch_scores=partial(_score, model, settings.has_references),
        libraries=("transformers",),
        signature=f"model:{model.identity}|references:{'yes' if settings.has_references else 'no'}|method:{METHOD}",
        max_drop=MAX_DROP,
    )


def _require_english(settings: MetricSettings) -> None:
    """Raise unless the outputs are meant to be English, as the default model reads nothing else."""
    language = (settings.language or "").lower()
    if language and language.replace("_", "-").partition("-")[0] not in ("en", "eng", "english"):
        raise NashError(
            f"faithfulness reads only English, and this suite is in '{settings.language}'. {OTHER_LANGUAGE}"
        )
    if language:
        return
    # `is_english` gives None for texts that are too short to tell, and those are let through.
    if is_english(settings.sources) is False or is_english(settings.references) is False:
        raise NashError(
            f"faithfulness reads only English, and these rows look like another language. {OTHER_LANGUAGE} "
            "If they are English, set `languages: {target: en}`."
        )


def _score(
    model: Entailment, has_references: bool, examples: Sequence[Example], outputs: Sequence[Output]
) -> list[RowScore]:
    rows = []
    pairs_by_source: dict[str, list[Pair]] = {}
    for example, output in zip(examples, outputs, strict=True):
        source = cells.source(example)
        reference = example.targets[0] if has_references and example.targets else None
        row = _claims(output.text, source, reference)
        rows.append(row)
        pairs = pairs_by_source.setdefault(source, [])
        pairs += [claim.of_input for claim in row]
        pairs += [claim.of_reference for claim in row if claim.of_reference]
    chances = model.chances(pairs_by_source)
    return [_row_score(row, chances) for row in rows]


def _claims(output: str, source: str, reference: str | None) -> list[_Claim]:
    of_input = Passages(source)
    of_reference = Passages(reference) if reference else None
    found = []
    for text in dict.fromkeys(claims(output)):
        reference_pair = Pair(of_reference.about(text), text) if of_reference else None
        found.append(_Claim(Pair(of_input.about(text), text), reference_pair))
    return found


def _row_score(row: Sequence[_Claim], chances: Mapping[Pair, Chances]) -> RowScore:
    """Return the score of a row's worst sentence. An empty output claims nothing, and scores 0."""
    if not row:
        return RowScore([0.0], "the output has no sentence")
    worst = min(row, key=partial(_claim_score, chances=chances))
    stats = [_claim_score(worst, chances)]
    of_input = chances[worst.of_input]
    passage, sentence = worst.of_input
    if of_input.contradicted > LIKELY:
        return RowScore(stats, "the input contradicts this sentence", sentence, passage)
    if worst.of_reference and chances[worst.of_reference].contradicted > LIKELY:
        return RowScore(stats, "the reference contradicts this sentence", sentence, worst.of_reference.premise)
    if of_input.entailed < LIKELY:
        return RowScore(stats, "the input does not support this sentence", sentence, passage)
    return RowScore(stats)


def _claim_score(claim: _Claim, chances: Mapping[Pair, Chances]) -> float:
    of_input = _support(chances[claim.of_input])
    if claim.of_reference is None:
        return of_input
    return (of_input + _support(chances[claim.of_reference])) / 2


def _support(chances: Chances) -> float:
    """Return 1 for a claim that is surely entailed, 0.5 for one that is neutral, and 0 for one that is contradicted."""
    return (1 + chances.entailed - chances.contradicted) / 2
