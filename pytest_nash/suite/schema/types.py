"""What the parts of a suite file are made of."""

import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


def _number(value: Any) -> Any:
    """`60%` and `2.5x` are numbers too."""
    if isinstance(value, str) and (text := value.strip().lower()).endswith(("%", "x")):
        with suppress(ValueError):
            return round(float(text[:-1]) / (100 if text.endswith("%") else 1), 12)
    return value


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
NotNegative = Annotated[Number, Field(ge=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
