"""Preparing a strategy that calls the model: a built-in one from the suite's settings, or one that a hook added."""

from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.hardware import threads
from pytest_nash.inference.cache_keys import versions
from pytest_nash.inference.calls import Calls
from pytest_nash.inference.strategy_model import ReadyStrategy
from pytest_nash.store.network import Network
from pytest_nash.strategies import qubo, reasons
from pytest_nash.strategies.combinatorial import Merge, combinatorial
from pytest_nash.strategies.self_consistency import self_consistency
from pytest_nash.suite.schema.strategies import Combinatorial, Sampling
from pytest_nash.suite.schema.suite import Suite

if TYPE_CHECKING:
    from pytest_nash.loading.embedding import Embedder


class Strategies:
    """The strategies of a run. They share the model's samples, an embedder, and the reasons that it has merged."""

    def __init__(self, calls: Calls, device: str) -> None:
        self.calls = calls
        self._folder = cache(partial(embedder_folder, network=Network()))
        self._embedder = cache(partial(_load_embedder, device=device))
        self._cached_merge = cache(_cached_merge)

    def ready(self, suite: Suite) -> ReadyStrategy | None:
        """Return the suite's strategy, ready to run, or None if it only writes a prompt."""
        voting_keys = suite.prompting.self_consistency
        if voting_keys:
            vote = partial(self_consistency, voting_keys)
            return ReadyStrategy(suite, vote, vote, self.calls, _provenance(voting_keys), later_calls=0)
        if suite.prompting.combinatorial:
            return self._combinatorial(suite, suite.prompting.combinatorial)
        if suite.strategy and suite.strategy.calls_model:
            return ReadyStrategy(suite, suite.strategy.function, suite.strategy.function, self.calls, provenance={})
        return None

    def _combinatorial(self, suite: Suite, keys: Combinatorial) -> ReadyStrategy:
        libraries: tuple[str, ...] = ()
        if keys.select != "linear":
            qubo.libraries()  # raises if they are not installed
            libraries = ("dwave-samplers",)
        embedder = self._embedder(self._folder(suite.path, keys.embedder))
        provenance = _provenance(keys) | {"strategy_embedder": embedder.fingerprint} | versions(libraries)
        scored = partial(combinatorial, keys, self._cached_merge(embedder))
        timed = partial(combinatorial, keys, partial(reasons.merge, embedder))
        return ReadyStrategy(suite, scored, timed, self.calls, provenance, later_calls=1)


def embedder_folder(suite_file: Path, name: str, network: Network) -> Path:
    """Find an embedder: in the folder of that name beside the suite, or else on the Hub."""
    from pytest_nash.loading import hub

    beside = suite_file.parent / Path(name).expanduser()
    try:
        return hub.locate(str(beside) if beside.is_dir() else name, network)
    except NashError as error:
        raise NashError(f"{suite_file}: combinatorial.embedder: {error}") from None


def _load_embedder(folder: Path, device: str) -> "Embedder":
    from pytest_nash.loading.embedding import Embedder

    threads.hand_to_torch()  # in a run on a server, torch was not imported until now
    return Embedder(folder, device=device)


def _cached_merge(embedder: "Embedder") -> Merge:
    return cache(partial(reasons.merge, embedder))


def _provenance(keys: Sampling) -> dict[str, object]:
    """Return a strategy's keys as a baseline records them, with a hash in place of each prompt."""
    return {
        f"strategy_{key}": digest(value, 12) if key.endswith("prompt") else value
        for key, value in keys.model_dump().items()
    }
