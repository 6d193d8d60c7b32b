"""The two models of a run, and what they are called.

The candidate is the model that is gated. The reference is the model beside it, if there is one.
In stored files their keys are always `pruned` and `dense`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

T = TypeVar("T")
Mode = Literal["pruned", "candidate", "alone"]  # what is gated: a model pruned here, a second model, or the only one
Role = Literal["dense", "pruned"]  # the stored keys of the reference and the candidate


@dataclass(frozen=True)
class Names:
    """The names of the two models in messages and reports."""

    reference: str
    candidate: str

    def of(self, role: Role) -> str:
        return self.reference if role == "dense" else self.candidate


NAMES: dict[Mode, Names] = {
    "pruned": Names("dense", "pruned"),
    "candidate": Names("reference", "candidate"),
    "alone": Names("baseline", "now"),
}


def by_role(reference: T | None, candidate: T) -> dict[Role, T]:
    """Return the value of each model that ran, under its stored key."""
    if reference is None:
        return {"pruned": candidate}
    return {"dense": reference, "pruned": candidate}


def stored_pair(reference: T | None, candidate: T) -> dict[Role, T]:
    """Return the models' values under both stored keys. Format 1 has a lone model's value under each."""
    return {"dense": candidate if reference is None else reference, "pruned": candidate}


def mode_of_signature(signature: Mapping[str, object]) -> Mode:
    """Return the mode of the run that stored a baseline."""
    modes: dict[object, Mode] = {"none": "alone", "candidate": "candidate"}
    return modes.get(signature["method"], "pruned")
