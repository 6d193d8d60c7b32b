"""What a reader should know of how an item's models were run."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from pytest_nash.core.model import ModelInfo
from pytest_nash.core.roles import NAMES
from pytest_nash.runner.item import Item
from pytest_nash.runner.job import Job
from pytest_nash.suite.schema.suite import FLOORS, Suite


def about_models(item: Item) -> Iterator[str]:
    job, infos = item.job, [model.info for model in item.models]
    yield from (notice for info in infos for notice in info.notices)
    if not job.suite.choices(item.first.info.family):
        yield from (notice for info in infos for notice in _decoding_set_aside(info, job.suite))
    yield from _differences(infos, job)
    stated = job.suite.spec.gates.at(item.environment.effort_name, item.data.is_bundled_sample(job.suite))
    if job.mode == "alone" and getattr(stated, FLOORS[job.kind]) is not None:
        yield f"{FLOORS[job.kind]} compares two models, so it is not checked on one alone"


def _decoding_set_aside(info: ModelInfo, suite: Suite) -> Iterator[str]:
    used = asdict(suite.decoding)
    stated = suite.spec.generation.model_fields_set | suite.prompting.generation.model_fields_set
    if own := [
        f"{key}: {value}" for key, value in info.own_decoding.items() if key not in stated and used.get(key) != value
    ]:
        listed = ", ".join(own)
        yield f"the checkpoint's own decoding settings are set aside ({listed}); the suite's `generation` applies"


def _differences(infos: Sequence[ModelInfo], job: Job) -> Iterator[str]:
    def way(info: ModelInfo) -> str:
        parts = ("in", info.precision), ("under" if info.in_process else "as", info.runtime)
        return " ".join(f"{word} {name}" for word, name in parts if name)

    ways, names = list(map(way, infos)), NAMES[job.mode]
    if all(ways) and len(set(ways)) > 1:
        yield f"the {names.dense} model runs {ways[0]}, and the {names.pruned} {ways[1]}"
    if len({job.suite.template(info.family) for info in infos}) > 1:
        yield "the two models get different prompts, as `prompt` has one for each family"
