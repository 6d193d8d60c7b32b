"""An item's stored baseline: finding it, and the checks that its mere circumstances call for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_nash.core.results import Check
from pytest_nash.gate import baselines
from pytest_nash.gate.baselines import Baseline
from pytest_nash.gate.rules import for_review
from pytest_nash.runner.item import Item


@dataclass(frozen=True)
class StoredFiles:
    """What the baselines folder holds for one item, at this place."""

    file: Path  # where its baseline is stored
    signature: dict[str, Any]
    there: list[Baseline]  # all that storing one would replace

    @classmethod
    def read(cls, file: Path, signature: dict[str, Any]) -> "StoredFiles":
        return cls(file, signature, baselines.in_place(file, signature))

    @property
    def applicable(self) -> list[Baseline]:
        """The baselines that this run may be held to. Only format 1 can have several."""
        return baselines.applicable(self.there, self.signature)


def own_decoding(item: Item) -> dict[str, object]:
    """Return the decoding settings that the named checkpoints come with. A suite's `generation` sets them aside."""
    settings = dict(item.first.info.own_decoding)
    if item.job.mode == "candidate":
        settings |= {f"candidate's {key}": value for key, value in item.source.model().info.own_decoding.items()}
    return settings


def own_decoding_checks(item: Item, old: Baseline | None) -> list[Check]:
    """Return a check for review if those settings have changed, as they are deployed, and no gate sees them."""
    if old is None or "own_decoding" not in old.content:
        return []
    changes = baselines.differences(old.parsed(lambda content: dict(content["own_decoding"])), own_decoding(item))
    if not changes:
        return []
    message = (
        f"the checkpoint's generation settings have changed ({', '.join(changes.values())}). "
        "A deployment would use them, and the gate does not: it uses the suite's `generation`"
    )
    return [for_review(Check("own_decoding", "inconclusive", message), item.settings.decisive)]
