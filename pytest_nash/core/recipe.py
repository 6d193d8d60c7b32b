"""How a model is to be pruned, as plain data."""

from dataclasses import dataclass, field

from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.model import Execution
from pytest_nash.core.results import SparsityJson
from pytest_nash.core.text import slug


@dataclass(frozen=True)
class Method:
    """The facts about a pruning method that are needed before torch is imported."""

    needs_latency_table: bool = False
    learns_masks_at: tuple[str, ...] = ()  # the effort levels at which it learns masks from the targets


# Each method is the module of its name in `pruning/`, with a function `make(request)`.
METHODS = {
    "nash": Method(learns_masks_at=("paper",)),
    "adaptive": Method(needs_latency_table=True),
    "cofi": Method(learns_masks_at=tuple(EFFORTS)),
}


@dataclass(frozen=True)
class Goal:
    """The aim of pruning: a sparsity, a speedup, or a sparsity of the encoder alone."""

    sparsity: float | None = None
    speedup: float | None = None
    encoder: float | None = None

    def __str__(self) -> str:
        if self.encoder is not None:
            return f"encoder{self.encoder:g}"
        return f"{self.speedup:g}x" if self.speedup else f"{self.sparsity:g}"

    def to_json(self, achieved: float | None) -> SparsityJson:
        """Return the goal as JSON, with the sparsity that was achieved, if it is known."""
        stored = SparsityJson(requested=self.sparsity, achieved=achieved)
        if self.speedup is not None:
            stored["target_speedup"] = self.speedup
        if self.encoder is not None:
            stored["requested_encoder"] = self.encoder
        return stored

    @classmethod
    def from_json(cls, stored: SparsityJson) -> "Goal":
        return cls(stored["requested"], stored.get("target_speedup"), stored.get("requested_encoder"))


@dataclass(frozen=True)
class Recipe:
    """The method, the goal and the options that give one pruned model."""

    method: str = "nash"
    goal: Goal = field(default_factory=lambda: Goal(0.6))
    decoder_layers: int | None = None
    layer_choice: str | None = None  # None for the uniform choice
    even_heads: bool = False
    calibrate_on: tuple[str, ...] = ()
    execution: Execution = field(default_factory=Execution)  # of the pruned model

    @property
    def prunes(self) -> bool:
        return self.goal.sparsity != 0

    @property
    def needs_latency_table(self) -> bool:
        return self.prunes and self._method.needs_latency_table

    def learns_masks(self, effort: str | None) -> bool:
        """Tell whether the method learns masks at this effort level. None counts as `quick`."""
        return (effort or "quick") in self._method.learns_masks_at

    @property
    def _method(self) -> Method:
        """The facts about the method, which are the defaults for a method that a hook adds."""
        return METHODS.get(self.method, Method())

    def __str__(self) -> str:
        """Return the recipe's name. Defaults are left out, so that a setting added later renames nothing."""
        parts = [slug(self.method), str(self.goal)]
        if self.decoder_layers:
            parts.append(f"{self.decoder_layers}layers")
        if self.layer_choice:
            parts.append(self.layer_choice)
        if self.even_heads:
            parts.append("even")
        if self.calibrate_on:
            suites = "+".join(self.calibrate_on)
            parts.append(slug(f"on-{suites}"))
        return "-".join(parts)
