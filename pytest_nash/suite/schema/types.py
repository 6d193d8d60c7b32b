"""What the parts of a suite file are made of."""

import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from pytest_nash.core.errors import SettingError
from pytest_nash.core.text import parse_size


def _number(value: Any) -> Any:
    """`60%` and `2.5x` are numbers too."""
    if isinstance(value, str) and (text := value.strip().lower()).endswith(("%", "x")):
        with suppress(ValueError):
            return round(float(text[:-1]) / (100 if text.endswith("%") else 1), 12)
    return value


def _seconds(value: Any) -> Any:
    """`250ms` and `1.5s` too."""
    if isinstance(value, str) and (match := re.fullmatch(r"([\d.]+)\s*(m?)s", value.strip())):
        return float(match[1]) / (1000 if match[2] else 1)
    return value


def _bytes(value: Any) -> Any:
    """A bare number is refused, as its unit would be a guess."""
    try:
        return parse_size(str(value), "")
    except SettingError:
        raise ValueError("give a size with its unit, such as 2GB or 500MB") from None


def listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"give a regular expression ({error})") from None
    return pattern


Patterns = Annotated[list[Annotated[str, AfterValidator(_compiles)]], BeforeValidator(listed)]
Names = Annotated[list[str], BeforeValidator(listed), Field(min_length=1)]
Number = Annotated[float, BeforeValidator(_number)]
Count = Annotated[int, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, lt=1)]
Positive = Annotated[Number, Field(gt=0)]
Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
Size = Annotated[int, BeforeValidator(_bytes), Field(gt=0)]
NotNegative = Annotated[Number, Field(ge=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
