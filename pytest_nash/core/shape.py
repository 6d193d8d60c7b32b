"""What a pruned model keeps of the dense one, and how many weights that is."""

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
    """The layers, units and hidden dimensions that a pruned model keeps."""

    encoder: tuple[Layer, ...]
    decoder: tuple[Layer, ...]
    hidden: tuple[int, ...] | None = None  # the hidden dimensions kept, or None for all

    def layers(self, side: Side) -> tuple[Layer, ...]:
        return self.encoder if side == "encoder" else self.decoder

    @property
    def has_even_heads(self) -> bool:
        """Whether each stack keeps one number of heads in all its attentions."""
        for side in SIDES:
            head_counts = {len(heads) for layer in self.layers(side) for heads in layer.kept[:-1]}
            if len(head_counts) != 1:
                return False
        return True

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Shape":
        encoder = tuple(_layer_from_json(layer) for layer in stored["encoder"])
        decoder = tuple(_layer_from_json(layer) for layer in stored["decoder"])
        hidden = tuple(stored["hidden"]) if "hidden" in stored else None
        return cls(encoder, decoder, hidden)


def _layer_from_json(stored: dict[str, Any]) -> Layer:
    return Layer(stored["source"], tuple(tuple(units) for units in stored["kept"]))


@dataclass(frozen=True)
class StackSize:
    """The dense sizes of one stack. A head's and a neuron's weights leave out biases."""

    layers: int
    heads: int
    neurons: int
    head_weights: int
    neuron_weights: int
    attentions: int  # in a layer: 1 in the encoder, 2 in the decoder

    def whole_layer(self, source: int) -> Layer:
        """Return the layer at this place in the dense stack, with all its units."""
        heads = tuple(range(self.heads))
        neurons = tuple(range(self.neurons))
        return Layer(source, (heads,) * self.attentions + (neurons,))

    @property
    def unit_weights(self) -> tuple[int, ...]:
        """The number of weights in one head or neuron, for each sublayer of a layer."""
        return (self.head_weights,) * self.attentions + (self.neuron_weights,)

    @property
    def layer_weights(self) -> int:
        return self.attentions * self.heads * self.head_weights + self.neurons * self.neuron_weights

    @property
    def weights(self) -> int:
        return self.layers * self.layer_weights

    def kept_weights(self, layers: tuple[Layer, ...]) -> int:
        """Count the weights of these layers' heads and neurons, as if every hidden dimension were kept."""
        heads = sum(len(units) for layer in layers for units in layer.kept[:-1])
        neurons = sum(len(layer.kept[-1]) for layer in layers)
        return heads * self.head_weights + neurons * self.neuron_weights


@dataclass(frozen=True)
class ModelSize:
    """The dense sizes of a model's two stacks, and its number of hidden dimensions."""

    encoder: StackSize
    decoder: StackSize
    width: int

    @property
    def weights(self) -> int:
        """The number of attention and FFN weights, of which sparsity is a share."""
        return self.encoder.weights + self.decoder.weights

    def whole(self) -> Shape:
        """Return the shape that keeps everything."""
        encoder = tuple(self.encoder.whole_layer(source) for source in range(self.encoder.layers))
        decoder = tuple(self.decoder.whole_layer(source) for source in range(self.decoder.layers))
        return Shape(encoder, decoder)

    def kept_width(self, shape: Shape) -> int:
        return self.width if shape.hidden is None else len(shape.hidden)

    def kept_weights(self, shape: Shape, side: Side) -> float:
        """Return the attention and FFN weights that a shape keeps in one stack, less those of cut hidden dimensions."""
        stack: StackSize = getattr(self, side)
        return stack.kept_weights(shape.layers(side)) * self.kept_width(shape) / self.width

    def sparsity(self, shape: Shape) -> float:
        kept = sum(self.kept_weights(shape, side) for side in SIDES)
        return 1 - kept / self.weights

    def encoder_sparsity(self, shape: Shape) -> float:
        return 1 - self.kept_weights(shape, "encoder") / self.encoder.weights
