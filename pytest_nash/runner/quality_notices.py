"""What a reader should know of a quality run, besides its verdict."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from pytest_nash.core import units
from pytest_nash.core.model import REFUSED, Output
from pytest_nash.core.results import QualityFigures
from pytest_nash.core.roles import NAMES, Mode, Role
from pytest_nash.gate import quality_baseline, quality_floor
from pytest_nash.gate.looks import Judgement
from pytest_nash.gate.measurement import Measurement
from pytest_nash.measure.quality import QualityMeter
from pytest_nash.measure.usage import Usage
from pytest_nash.runner.item import Item
from pytest_nash.suite.schema.limits import Limits

# By mode: whose outputs serve as the targets, in a suite that has none.
OUTPUTS_OF = {"pruned": "dense model's", "candidate": "reference model's", "alone": "baseline's"}


def of_repeats(run: Measurement, limits: Limits) -> Iterator[str]:
    """Yield a notice for each model that does not repeat itself, with what its gate allows."""
    for role, repeat in run.repeats.items():
        if not repeat.changed:
            continue
        model = "the model" if run.reference is None else f"the {run.names.of(role)} model"
        drop = quality_baseline.allowed_drop(limits.max_quality_drop, run, role, repeat.rows)
        unsigned_drop = units.change(drop, run.metric.style).removeprefix("+")
        yield (
            f"{model} does not repeat itself: {repeat.changed:,} of {repeat.rows:,} outputs differed between two runs, "
            f"so {run.metric.label} may move by {unsigned_drop}"
        )


def of_scores(meter: QualityMeter, judgement: Judgement, every_row_must_pass: bool) -> list[str | None]:
    """Return what a reader should know of the rows and their scores."""
    now = judgement.look.run
    return [
        *meter.sample.notices,
        *meter.notices,
        *(metric.notice for metric in meter.metrics),
        judgement.look.weak,
        *quality_floor.flagged_defects(now).values(),
        *judgement.notices,
        None if every_row_must_pass else quality_floor.too_few(now),
    ]


def of_strategy(usage: Mapping[Role, Usage], mode: Mode) -> Iterator[str]:
    """Yield what the strategy noted of each model's rows."""
    for role, of_model in usage.items():
        whose = "" if mode == "alone" else f" of the {NAMES[mode].of(role)} model"
        yield from of_model.notices(whose)


def of_rows(item: Item, now: Measurement, figures: QualityFigures) -> Iterator[str]:
    """Yield a notice for inputs or outputs that were cut, and for a suite with no targets."""
    spec = item.job.suite.spec
    inputs_cut = figures["inputs_cut"]
    if inputs_cut and spec.audio:
        yield f"{inputs_cut} of {len(now.keys)} clips were cut, as they are longer than the model's window"
    elif inputs_cut and (spec.messages or spec.system):
        yield f"{inputs_cut} of {len(now.keys)} chats are over max_input_tokens or the model's limit in one turn"
    elif inputs_cut:
        yield f"{inputs_cut} of {len(now.keys)} inputs were cut, at max_input_tokens or the model's limit"
    cut_off_share = fmean(now.candidate.defects.get("cut_off") or [0])
    if spec.answer and cut_off_share > 0.5:
        yield f"{cut_off_share:.0%} of the outputs were cut off, perhaps before their answer: raise max_new_tokens"
    if item.job.suite.borrows_targets:
        yield f"the suite has no `reference`, so the {OUTPUTS_OF[item.job.mode]} outputs serve"


def of_replies(item: Item, outputs: Sequence[Output]) -> Iterator[str]:
    """Yield a count of the candidate's outputs that were not plain answers."""
    counts = {
        "were refused or filtered": sum(output.finish_reason in REFUSED for output in outputs),
        "answer a chat without its early turns, as the server found it too long": sum(
            output.turns_dropped > 0 for output in outputs
        ),
        "have reasoning or a tool call left in their text. Check the server's parsers": sum(
            output.is_unparsed for output in outputs
        ),
        "have reasoning, which is not scored but counts in their length": sum(
            bool(output.reasoning) for output in outputs
        ),
        "were cut off before any answer. Raise generation.max_new_tokens, which counts reasoning too": sum(
            bool(output.cut_off) and not output.written for output in outputs
        ),
    }
    for what, count in counts.items():
        if count:
            yield f"{count:,} of {len(outputs):,} outputs {what}"
    limit = item.limits.max_output_tokens
    most = item.job.suite.decoding.max_new_tokens
    is_the_only_bound = not item.strategy and not {"max_tokens", "max_completion_tokens"} & set(
        item.job.suite.spec.request
    )
    if limit and limit >= most and is_the_only_bound:
        yield f"max_output_tokens cannot fail, as max_new_tokens ends every output at {most:,}"
