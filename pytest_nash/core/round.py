"""One round of a timing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Round:
    """The seconds that each model took for one batch, and what else used the machine meanwhile."""

    reference: float | None  # None for one model alone
    candidate: float
    disturbance: str | None
    not_checked: str | None = None  # why a disturbance could have gone unseen

    @property
    def cost(self) -> float:
        """The seconds that count against `timing.max_seconds`. For one model alone, its time counts double."""
        if self.reference is None:
            return 2 * self.candidate
        return self.reference + self.candidate
