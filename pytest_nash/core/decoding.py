"""Decoding settings. All are explicit, as checkpoints carry defaults of their own."""

from dataclasses import asdict, dataclass, replace
from typing import Any

# The settings that are not stored while they have these values, as the earliest stored files lack them.
OMITTED_DEFAULTS: dict[str, Any] = {
    "stop": [],
    "chat": True,
    "min_new_tokens": 0,
    "temperature": 0,
    "source_language": None,
    "target_language": None,
}


@dataclass(frozen=True)
class Decoding:
    """The settings by which a model turns an input into an output."""

    max_input_tokens: int = 512
    max_new_tokens: int = 128
    num_beams: int = 1
    length_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    stop: tuple[str, ...] = ()  # an output ends before the first of these texts
    chat: bool = True  # whether a chat template is applied, if the model has one
    min_new_tokens: int = 0  # before the end token
    source_language: str | None = None  # for a model that has a token for each language
    target_language: str | None = None
    temperature: float = 0  # above 0, each input is sampled from the whole distribution, by its `seed`

    def to_json(self) -> dict[str, Any]:
        """Return the settings as JSON, without those that have their value in `OMITTED_DEFAULTS`."""
        values = asdict(self) | {"stop": list(self.stop)}
        return {key: value for key, value in values.items() if (key, value) not in OMITTED_DEFAULTS.items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Decoding":
        stop = tuple(stored.get("stop", ()))
        return replace(cls(**stored), stop=stop)

    def before_stop(self, text: str) -> str:
        """Return the text up to the first stop text in it, or all of it if it has none."""
        positions = [text.index(stop) for stop in self.stop if stop in text]
        return text[: min(positions)] if positions else text
