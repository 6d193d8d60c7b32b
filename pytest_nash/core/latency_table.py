"""What each part of a model costs on one device, for one batch of one suite."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from pytest_nash.core.shape import SIDES, Layer, Shape, Side

SLOTS = {"encoder": 2, "decoder": 3}


@dataclass(frozen=True)
class StackLatency:
    """Seconds. `fixed` and `unit` have an entry for each sublayer of a layer."""

    layer: float  # for being there, even if empty
    fixed: tuple[float, ...]  # for keeping any unit at all
    unit: tuple[float, ...]  # for each head or neuron

    def seconds(self, layer: Layer) -> float:
        parts = zip(layer.kept, self.fixed, self.unit, strict=True)
        return self.layer + sum(fixed + unit * len(kept) for kept, fixed, unit in parts if kept)


@dataclass(frozen=True)
class LatencyTable:
    base: float  # what no pruning removes: embeddings, the output projection and the search
    encoder: StackLatency
    decoder: StackLatency

    def of(self, side: Side) -> StackLatency:
        return self.encoder if side == "encoder" else self.decoder

    def seconds(self, shape: Shape) -> float:
        return self.base + sum(self.of(side).seconds(layer) for side in SIDES for layer in shape.layers(side))

    def to_json(self) -> dict[str, Any]:
        return {"seconds": asdict(self)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "LatencyTable":
        def positive(value: Any) -> float:
            if not 0 < float(value) < math.inf:
                raise ValueError("its seconds are not all positive numbers")
            return float(value)

        def of(side: Side) -> StackLatency:
            entry = stored["seconds"][side]
            fixed, unit = (
                tuple(positive(entry[key][slot]) for slot in range(SLOTS[side])) for key in ("fixed", "unit")
            )
            return StackLatency(positive(entry["layer"]), fixed, unit)

        return cls(positive(stored["seconds"]["base"]), *map(of, SIDES))
