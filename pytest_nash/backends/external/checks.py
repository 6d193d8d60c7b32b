"""What a server and a program share: they give text alone, and nothing about them is cached."""

from pytest_nash.core.errors import SettingError
from pytest_nash.core.model import ModelSpec


def refuse_execution(spec: ModelSpec) -> None:
    if spec.asked:
        remedy = "Leave it out" + ", or use the option with `candidate-` in it" * (spec.role == "reference")
        raise SettingError(f"{spec.option(min(spec.asked))} cannot change how {spec} runs. {remedy}.")


def well_formed(text: str) -> str:
    """JSON can hold half a character, which no file can."""
    return text.encode(errors="replace").decode()
