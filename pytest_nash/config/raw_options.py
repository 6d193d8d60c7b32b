"""Reading one option's text, and turning it into a value or a usage error."""

import math
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from pytest_nash.core import secrets
from pytest_nash.core.errors import SettingError, suggest

DATA_MODES = ("auto", "hub", "sample")
URL = re.compile(r"[!-~]+")


def flag(key: str) -> str:
    return f"--nash-{key.replace('_', '-')}"


@dataclass(frozen=True)
class RawOptions:
    """The command line and the ini file. A function's keyword arguments count as a command line."""

    arguments: Mapping[str, object]
    working_folder: Path
    root: Path
    ini: Mapping[str, object] = field(default_factory=dict)
    ini_file: Path | None = None

    def on_command_line(self, key: str) -> bool:
        return self.arguments.get(key) is not None

    def text(self, key: str) -> str | None:
        if self.on_command_line(key):
            if not (value := str(self.arguments[key]).strip()):
                raise SettingError(f"{flag(key)} is empty. Give it a value, or leave it out.")
            return value
        return str(self.ini.get(key, "")).strip() or None

    def base(self, key: str) -> Path:
        """What a relative path starts from."""
        if self.on_command_line(key):
            return self.working_folder
        return self.ini_file.parent if self.ini_file else self.root

    def refuse(self, keys: Collection[str], reason: str) -> None:
        if clash := next(filter(self.on_command_line, keys), None):
            raise SettingError(f"{reason}, so {flag(clash)} has no meaning. Leave one of them out.")

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        if (value := self.text(key)) is not None and value not in choices:
            raise SettingError(f"{flag(key)}={value} is unknown. {suggest(value, choices)}")
        return value

    def count(self, key: str) -> int | None:
        if (value := self.text(key)) is not None and not (value.isdecimal() and int(value) > 0):
            raise SettingError(f"{flag(key)}={value}: give a whole number above 0.")
        return int(value) if value else None

    def seconds(self, key: str) -> float | None:
        if (value := self.text(key)) is None:
            return None
        if not (re.fullmatch(r"\d{1,6}(\.\d+)?s?", value) and (seconds := float(value.removesuffix("s")))):
            raise SettingError(f"{flag(key)}={value}: give a number of seconds above 0.")
        return seconds

    def folder(self, key: str) -> Path | None:
        if (value := self.text(key)) is None:
            return None
        path = Path(os.path.normpath(self.base(key) / Path(value).expanduser()))
        if not next(part for part in (path, *path.parents) if part.exists()).is_dir():
            raise SettingError(f"{flag(key)}={value}: a file is in the way. Give a folder.")
        return path

    def model(self, key: str) -> str | None:
        if (value := self.text(key)) is None:
            return None
        path = self.base(key) / Path(value).expanduser()
        return os.path.normpath(path) if os.path.isdir(path) else value  # noqa: PTH112 (false for a name too long)


def parse_sparsities(text: str, flag: str = "--sparsity") -> tuple[float, ...]:
    values = []
    for part in text.split(","):
        try:
            value = float(part.strip().removesuffix("%")) / (100 if part.strip().endswith("%") else 1)
        except ValueError:
            value = math.nan
        if not 0 <= value < 1:
            hint = f"Did you mean {value / 100:g}?" if 1 < value < 100 else "For example: 0.6, or 0.5,0.7 for a sweep."
            raise SettingError(f"{flag}={text}: give the share of weights to remove, from 0 to below 1. {hint}")
        values.append(round(abs(value), 6))
    return tuple(dict.fromkeys(values))


def parse_speedups(text: str) -> tuple[float, ...]:
    try:
        values = [round(float(part.strip().lower().removesuffix("x")), 3) for part in text.split(",")]
    except ValueError:
        values = [math.nan]
    if not all(1 < value < math.inf for value in values):
        raise SettingError(f"--nash-target-speedup={text}: give a factor above 1, such as 2.5, or 2,3 for a sweep.")
    return tuple(dict.fromkeys(values))


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})\s*/\s*(\d{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise SettingError(f"--nash-shard={text}: give this job's number, from 1, and the number of jobs, as in 1/3.")
    return int(match[1]), int(match[2])


def parse_data(text: str, base: Path) -> str | Path:
    if text in DATA_MODES:
        return text
    if not (folder := base / Path(text).expanduser()).is_dir():
        raise SettingError(f"--nash-data={text}: no such folder. Give a folder, or one of {', '.join(DATA_MODES)}.")
    return folder.resolve()


def parse_server(location: str) -> tuple[str, str]:
    """The model and the base URL of `MODEL@URL`. No message quotes it, as it may hold a secret."""
    match = re.fullmatch(r"(.+?)@(https?://.+)", location)
    if not match or not _is_url(match[2]):
        raise SettingError("Name a server as openai:MODEL@URL, such as openai:my-model@http://localhost:8000/v1.")
    if "@" in (parts := urlsplit(match[2])).netloc or parts.query or parts.fragment:
        raise SettingError("A server's URL is stored, so it may hold no password and no query. Set OPENAI_API_KEY.")
    path = re.sub("(/chat)?/completions$", "", parts.path.rstrip("/")) or "/v1"
    return match[1], parts._replace(path=path).geturl()


def parse_webhook(url: str) -> str:
    if not _is_url(url):
        raise SettingError(
            "--nash-webhook or NASH_WEBHOOK is no http(s) URL (not shown, as it is a secret). Correct it."
        )
    secrets.remember_webhook(url)
    return url


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and URL.fullmatch(url))
    except ValueError:
        return False
