"""Getting a suite's strategy ready, if it calls the model: a built-in one from its keys, or a hook's as it is."""

from functools import cache, partial
from pathlib import Path

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.inference.cache_keys import versions
from pytest_nash.inference.calls import Calls
from pytest_nash.inference.strategy_model import ReadyStrategy
from pytest_nash.loading import hub
from pytest_nash.loading.embedding import Embedder
from pytest_nash.store.network import Network
from pytest_nash.strategies import qubo, reasons
from pytest_nash.strategies.combinatorial import Merge, combinatorial
from pytest_nash.strategies.self_consistency import self_consistency
from pytest_nash.suite.schema.strategies import Sampling
from pytest_nash.suite.schema.suite import Suite


class Strategies:
    """Within a run they share the model's samples, an embedder, and the reasons that it has merged."""

    def __init__(self, calls: Calls, device: str) -> None:
        self.calls = calls
        self._folder = cache(partial(embedder_folder, network=Network()))
        self._embedder = cache(partial(Embedder, device=device))
        self._merged = cache(_remembering)

    def ready(self, suite: Suite) -> ReadyStrategy | None:
        ready = partial(ReadyStrategy, suite, calls=self.calls)
        if votes := suite.prompting.self_consistency:
            vote = partial(self_consistency, votes)
            return ready(vote, vote, provenance=_provenance(votes), later_calls=0)
        if keys := suite.prompting.combinatorial:
            libraries: tuple[str, ...] = ()
            if keys.select != "linear":
                qubo.libraries()
                libraries = ("dwave-samplers",)
            embedder = self._embedder(self._folder(suite.path, keys.embedder))
            merges = self._merged(embedder), partial(reasons.merge, embedder)
            provenance = _provenance(keys) | {"strategy_embedder": embedder.fingerprint} | versions(libraries)
            scored, timed = (partial(combinatorial, keys, merge) for merge in merges)
            return ready(scored, timed, provenance=provenance, later_calls=1)
        if suite.strategy and suite.strategy.calls_model:
            return ready(suite.strategy.function, suite.strategy.function, provenance={})
        return None


def embedder_folder(suite_file: Path, name: str, network: Network) -> Path:
    """A folder, from the suite's, or else a Hub name."""
    beside = suite_file.parent / Path(name).expanduser()
    try:
        return hub.locate(str(beside) if beside.is_dir() else name, network)
    except NashError as error:
        raise NashError(f"{suite_file}: combinatorial.embedder: {error}") from None


def _remembering(embedder: Embedder) -> Merge:
    return cache(partial(reasons.merge, embedder))


def _provenance(keys: Sampling) -> dict[str, object]:
    return {
        f"strategy_{key}": digest(value, 12) if key.endswith("prompt") else value
        for key, value in keys.model_dump().items()
    }
