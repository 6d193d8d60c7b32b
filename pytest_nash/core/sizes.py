"""Numbers of bytes, as people write them."""

import re

from pytest_nash.core.errors import SettingError

PREFIXES = ["", "k", "M", "G", "T"]
SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?)b?|b)", re.IGNORECASE)


def parse_size(text: str, flag: str) -> int:
    if not (match := SIZE.fullmatch(text)):
        raise SettingError(f"{flag}={text}: give a size with its unit, such as 20GB or 500MB.")
    power = [prefix.lower() for prefix in PREFIXES].index((match[2] or "").lower())
    return round(float(match[1]) * int((1024 if match[3] else 1000) ** power))


def shown_size(size: int) -> str:
    power = min(len(PREFIXES) - 1, (len(str(size)) - 1) // 3)
    return f"{round(size / 1000**power, 1):g}{PREFIXES[power]}B"
