from dataclasses import dataclass
@dataclass(frozen=True)
class Output:
    text: str
    tokens: int
    cut_off: bool
