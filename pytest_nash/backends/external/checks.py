"""The checks on settings and outputs that the server backend and the program backend share."""

from pytest_nash.core.errors import SettingError
from pytest_nash.core.model import ModelSpec


def refuse_execution(spec: ModelSpec) -> None:
    """Raise if a dtype or a runtime was set for this model, as neither can change how another process runs it."""
    if not spec.asked:
        return
    remedy = "Leave it out"
    if spec.role == "reference":
        remedy += ", or use the option with `candidate-` in it"
    option = spec.option(min(spec.asked))
    raise SettingError(f"{option} cannot change how {spec} runs. {remedy}.")


def well_formed(text: str) -> str:
    """Replace each lone surrogate (half of a character) with "?". JSON can hold one, but a UTF-8 file cannot."""
    return text.encode(errors="replace").decode()
