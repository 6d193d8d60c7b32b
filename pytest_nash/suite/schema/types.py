"""The value types and the base class that the sections of a suite file share."""

import json
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from pytest_nash.core.errors import SettingError
from pytest_nash.core.text import parse_size


def _parse_number(value: Any) -> Any:
    """Read `60%` and `2.5x` as numbers. Anything else is left for pydantic to judge."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if not text.endswith(("%", "x")):
        return value
    try:
        number = float(text[:-1])
    except ValueError:
        return value
    if text.endswith("%"):
        number /= 100
    return round(number, 12)


def _parse_seconds(value: Any) -> Any:
    """Read `250ms` and `1.5s` as seconds. Anything else is left for pydantic to judge."""
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"([\d.]+)\s*(ms|s)", value.strip())
    if not match:
        return value
    number = float(match[1])
    return number / 1000 if match[2] == "ms" else number


def _parse_bytes(value: Any) -> Any:
    """Read a size such as `2GB` as bytes. A bare number is refused, as its unit would be a guess."""
    try:
        return parse_size(str(value), "")
    except SettingError:
        raise ValueError("give a size with its unit, such as 2GB or 500MB") from None


def listed(value: Any) -> Any:
    """Read a lone value as a list of one."""
    return value if isinstance(value, list) else [value]


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"give a regular expression ({error})") from None
    return pattern


def _as_plain_json(value: dict[str, Any]) -> dict[str, Any]:
    """Return a mapping without the YAML parser's own types. A date becomes text again."""
    plain: dict[str, Any] = json.loads(json.dumps(value, default=str, allow_nan=False))
    return plain


JsonObject = Annotated[dict[str, Any], AfterValidator(_as_plain_json)]
Patterns = Annotated[list[Annotated[str, AfterValidator(_check_pattern)]], BeforeValidator(listed)]
Names = Annotated[list[str], BeforeValidator(listed), Field(min_length=1)]
Number = Annotated[float, BeforeValidator(_parse_number)]
Count = Annotated[int, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, lt=1)]
Positive = Annotated[Number, Field(gt=0)]
Seconds = Annotated[float, BeforeValidator(_parse_seconds), Field(gt=0)]
Size = Annotated[int, BeforeValidator(_parse_bytes), Field(gt=0)]
NotNegative = Annotated[Number, Field(ge=0)]


class Section(BaseModel):
    """A mapping in a suite file. It is frozen, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
