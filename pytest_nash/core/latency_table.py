"""What each part of a model costs on one device, for one batch of one suite."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from pytest_nash.core.shape import SIDES, Layer, Shape, Side

SLOTS = {"encoder": 2, "decoder": 3}  # the sublayers in a layer


@dataclass(frozen=True)
class StackLatency:
    """The seconds that the parts of one stack take. `fixed` and `unit` have an entry for each sublayer of a layer."""

    layer: float  # for a layer, even an empty one
    fixed: tuple[float, ...]  # for a sublayer that keeps at least one unit
    unit: tuple[float, ...]  # for each head or neuron

    def seconds(self, layer: Layer) -> float:
        """Predict the seconds of one layer. A sublayer that keeps no units costs nothing."""
        sublayers = zip(layer.kept, self.fixed, self.unit, strict=True)
        return self.layer + sum(fixed + unit * len(kept) for kept, fixed, unit in sublayers if kept)


@dataclass(frozen=True)
class LatencyTable:
    """The seconds that each part of a model takes, from which a shape's latency is predicted."""

    base: float  # what no pruning removes: embeddings, the output projection and the search
    encoder: StackLatency
    decoder: StackLatency

    def of(self, side: Side) -> StackLatency:
        return self.encoder if side == "encoder" else self.decoder

    def seconds(self, shape: Shape) -> float:
        """Predict the seconds that a model of this shape takes."""
        layer_seconds = [self.of(side).seconds(layer) for side in SIDES for layer in shape.layers(side)]
        return self.base + sum(layer_seconds)

    def to_json(self) -> dict[str, Any]:
        return {"seconds": asdict(self)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "LatencyTable":
        seconds = stored["seconds"]
        base = _checked_seconds(seconds["base"])
        encoder = _stack_from_json(seconds["encoder"], SLOTS["encoder"])
        decoder = _stack_from_json(seconds["decoder"], SLOTS["decoder"])
        return cls(base, encoder, decoder)


def _stack_from_json(stored: dict[str, Any], slots: int) -> StackLatency:
    fixed = tuple(_checked_seconds(stored["fixed"][slot]) for slot in range(slots))
    unit = tuple(_checked_seconds(stored["unit"][slot]) for slot in range(slots))
    return StackLatency(_checked_seconds(stored["layer"]), fixed, unit)


def _checked_seconds(value: Any) -> float:
    """Return stored seconds as a float. Raise a ValueError unless they are positive and finite."""
    seconds = float(value)
    if not 0 < seconds < math.inf:
        raise ValueError("its seconds are not all positive numbers")
    return seconds
