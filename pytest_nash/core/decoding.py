"""Decoding settings. All are explicit, as checkpoints carry defaults of their own."""

from dataclasses import asdict, dataclass, replace
from typing import Any

UNSTATED: dict[str, Any] = {"stop": [], "chat": True, "min_new_tokens": 0, "temperature": 0}
UNSTATED |= {"source_language": None, "target_language": None}


@dataclass(frozen=True)
class Decoding:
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
        """Without the later settings at their defaults, as stored files lack them."""
        values = asdict(self) | {"stop": list(self.stop)}
        return {key: value for key, value in values.items() if (key, value) not in UNSTATED.items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Decoding":
        return replace(cls(**stored), stop=tuple(stored.get("stop", ())))

    def before_stop(self, text: str) -> str:
        return text[: min((text.index(stop) for stop in self.stop if stop in text), default=None)]
