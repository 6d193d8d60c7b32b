"""What the parts of a suite file are made of."""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _number(value: Any) -> Any:
    """`60%` and `2.5x` are numbers too."""
    if isinstance(value, str) and (text := value.strip().lower()).endswith(("%", "x")):
        with suppress(ValueError):
            return round(float(text[:-1]) / (100 if text.endswith("%") else 1), 12)
    return value


Number = Annotated[float, BeforeValidator(_number)]
Count = Annotated[int, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, lt=1)]
Positive = Annotated[Number, Field(gt=0)]
NotNegative = Annotated[Number, Field(ge=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
