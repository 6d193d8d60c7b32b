"""An item's stored baseline: finding it, and checking the checkpoint's generation settings against it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_nash.core.check import Check
from pytest_nash.gate import baselines
from pytest_nash.gate.baselines import Baseline
from pytest_nash.gate.rules import for_review
from pytest_nash.runner.item import Item


@dataclass(frozen=True)
class StoredFiles:
    """What the baselines folder holds for one item, on this data source and hardware."""

    file: Path  # where its baseline is stored
    signature: dict[str, Any]
    existing: list[Baseline]  # the baselines that storing a new one would replace

    @classmethod
    def read(cls, file: Path, signature: dict[str, Any]) -> "StoredFiles":
        return cls(file, signature, baselines.in_place(file, signature))

    @property
    def applicable(self) -> list[Baseline]:
        """The baselines that this run may be held to. Only format 1 can have several."""
        return baselines.applicable(self.existing, self.signature)


def own_decoding(item: Item) -> dict[str, object]:
    """Return the decoding settings that the named checkpoints come with. A suite's `generation` sets them aside."""
    settings = dict(item.first.info.own_decoding)
    if item.job.mode == "candidate":
        settings |= {f"candidate's {key}": value for key, value in item.source.model().info.own_decoding.items()}
    return settings


def own_decoding_checks(item: Item, old: Baseline | None) -> list[Check]:
    """Return a check for review if the checkpoints' own decoding settings differ from the baseline's.

    A deployment uses those settings, and no other gate sees them.
    """
    if old is None or "own_decoding" not in old.content:
        return []
    stored = old.parsed(lambda content: dict(content["own_decoding"]))
    changes = baselines.differences(stored, own_decoding(item))
    if not changes:
        return []
    message = (
        f"the checkpoint's generation settings have changed ({', '.join(changes.values())}). "
        "A deployment would use them, and the gate does not: it uses the suite's `generation`"
    )
    return [for_review(Check("own_decoding", "inconclusive", message), item.settings.decisive)]
