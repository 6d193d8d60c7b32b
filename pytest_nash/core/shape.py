"""What a pruned model keeps of the dense one, and what that weighs."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

Side = Literal["encoder", "decoder"]
SIDES: tuple[Side, Side] = ("encoder", "decoder")


@dataclass(frozen=True)
class Layer:
    """A kept layer: its place in the dense stack, and the dense indices that each sublayer keeps.

    `kept` is (heads, neurons) in the encoder, and (heads, cross-attention heads, neurons) in the decoder.
    """

    source: int
    kept: tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Shape:
    encoder: tuple[Layer, ...]
    decoder: tuple[Layer, ...]
    hidden: tuple[int, ...] | None = None  # the hidden dimensions kept, unless all are

    def layers(self, side: Side) -> tuple[Layer, ...]:
        return self.encoder if side == "encoder" else self.decoder

    @property
    def has_even_heads(self) -> bool:
        """Whether each stack keeps one number of heads in all its attentions."""
        return all(len({len(heads) for layer in self.layers(s) for heads in layer.kept[:-1]}) == 1 for s in SIDES)

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Shape":
        encoder, decoder = (
            tuple(Layer(layer["source"], tuple(map(tuple, layer["kept"]))) for layer in stored[side]) for side in SIDES
        )
        return cls(encoder, decoder, tuple(stored["hidden"]) if "hidden" in stored else None)


@dataclass(frozen=True)
class StackSize:
    """The dense sizes of one stack. A head's and a neuron's weights leave out biases."""

    layers: int
    heads: int
    neurons: int
    head_weights: int
    neuron_weights: int
    attentions: int

    def whole_layer(self, source: int) -> Layer:
        return Layer(source, (tuple(range(self.heads)),) * self.attentions + (tuple(range(self.neurons)),))

    @property
    def unit_weights(self) -> tuple[int, ...]:
        """For each sublayer of a layer."""
        return (self.head_weights,) * self.attentions + (self.neuron_weights,)

    @property
    def layer_weights(self) -> int:
        return self.attentions * self.heads * self.head_weights + self.neurons * self.neuron_weights

    @property
    def weights(self) -> int:
        return self.layers * self.layer_weights

    def kept_weights(self, layers: tuple[Layer, ...]) -> int:
        heads = sum(len(units) for layer in layers for units in layer.kept[:-1])
        return heads * self.head_weights + sum(len(layer.kept[-1]) for layer in layers) * self.neuron_weights


@dataclass(frozen=True)
class ModelSize:
    encoder: StackSize
    decoder: StackSize
    width: int

    @property
    def weights(self) -> int:
        """Attention and FFN weights: what sparsity is a share of."""
        return self.encoder.weights + self.decoder.weights

    def whole(self) -> Shape:
        encoder, decoder = (tuple(map(s.whole_layer, range(s.layers))) for s in (self.encoder, self.decoder))
        return Shape(encoder, decoder)

    def kept_width(self, shape: Shape) -> int:
        return self.width if shape.hidden is None else len(shape.hidden)

    def kept_weights(self, shape: Shape, side: Side) -> float:
        stack: StackSize = getattr(self, side)
        return stack.kept_weights(shape.layers(side)) * self.kept_width(shape) / self.width

    def sparsity(self, shape: Shape) -> float:
        return 1 - sum(self.kept_weights(shape, side) for side in SIDES) / self.weights

    def encoder_sparsity(self, shape: Shape) -> float:
        return 1 - self.kept_weights(shape, "encoder") / self.encoder.weights
