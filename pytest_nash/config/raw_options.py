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
URL_CHARACTERS = re.compile(r"[!-~]+")  # printable ASCII, without the space
AZURE_QUERY = re.compile(r"api-version=(\d{4}-\d\d-\d\d(-preview)?|preview|latest|v1)")


def flag(key: str) -> str:
    """Return an option's spelling on the command line, such as `--nash-cache-size` for `cache_size`."""
    return f"--nash-{key.replace('_', '-')}"


@dataclass(frozen=True)
class RawOptions:
    """Unchecked options from the command line and the ini file. Keyword arguments count as a command line."""

    arguments: Mapping[str, object]
    working_folder: Path
    root: Path
    ini: Mapping[str, object] = field(default_factory=dict)
    ini_file: Path | None = None

    def on_command_line(self, key: str) -> bool:
        return self.arguments.get(key) is not None

    def text(self, key: str) -> str | None:
        """Return an option's text from the command line, or else from the ini file, or else None."""
        if not self.on_command_line(key):
            return str(self.ini.get(key, "")).strip() or None
        value = str(self.arguments[key]).strip()
        if not value:
            raise SettingError(f"{flag(key)} is empty. Give it a value, or leave it out.")
        return value

    def base(self, key: str) -> Path:
        """Return the folder that a relative path in this option starts from."""
        if self.on_command_line(key):
            return self.working_folder
        return self.ini_file.parent if self.ini_file else self.root

    def refuse(self, keys: Collection[str], reason: str) -> None:
        """Raise if any of these options is on the command line. `reason` says why it would have no meaning."""
        for key in keys:
            if self.on_command_line(key):
                raise SettingError(f"{reason}, so {flag(key)} has no meaning. Leave one of them out.")

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        """Read an option whose value must be one of the choices."""
        value = self.text(key)
        if value is not None and value not in choices:
            raise SettingError(f"{flag(key)}={value} is unknown. {suggest(value, choices)}")
        return value

    def count(self, key: str) -> int | None:
        """Read an option as a whole number above 0."""
        value = self.text(key)
        if value is None:
            return None
        if not value.isdecimal() or int(value) == 0:
            raise SettingError(f"{flag(key)}={value}: give a whole number above 0.")
        return int(value)

    def seconds(self, key: str) -> float | None:
        """Read an option as a number of seconds above 0, such as `30` or `1.5s`."""
        value = self.text(key)
        if value is None:
            return None
        number = value.removesuffix("s")
        if not re.fullmatch(r"\d{1,6}(\.\d+)?", number) or float(number) == 0:
            raise SettingError(f"{flag(key)}={value}: give a number of seconds above 0.")
        return float(number)

    def folder(self, key: str) -> Path | None:
        """Read an option as the path of a folder, which need not exist yet."""
        value = self.text(key)
        if value is None:
            return None
        path = Path(os.path.normpath(self._path(key, value)))
        nearest_existing = next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())
        if not nearest_existing.is_dir():
            raise SettingError(f"{flag(key)}={value}: a file is in the way. Give a folder.")
        return path

    def model(self, key: str) -> str | None:
        """Read an option that names a model. Return a folder's full path, and any other name as it was given."""
        value = self.text(key)
        if value is None:
            return None
        path = self._path(key, value)
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            return os.path.normpath(path)
        return value

    def _path(self, key: str, value: str) -> Path:
        return self.base(key) / Path(value).expanduser()


def parse_sparsities(text: str, option: str = "--sparsity") -> tuple[float, ...]:
    """Read a list such as `0.5,70%` as distinct shares from 0 to below 1. An error names `option`."""
    values = []
    for part in text.split(","):
        value = parse_share(part.strip())
        if not 0 <= value < 1:
            hint = f"Did you mean {value / 100:g}?" if 1 < value < 100 else "For example: 0.6, or 0.5,0.7 for a sweep."
            raise SettingError(f"{option}={text}: give the share of weights to remove, from 0 to below 1. {hint}")
        values.append(round(abs(value), 6))  # abs turns -0.0 into 0.0
    return tuple(dict.fromkeys(values))


def parse_share(text: str) -> float:
    """Read `0.6` or `60%` as a number. Return NaN for text that is neither."""
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        return math.nan
    return number / 100 if text.endswith("%") else number


def parse_speedups(text: str) -> tuple[float, ...]:
    """Read a list such as `2,2.5x` as distinct factors above 1."""
    values = []
    for part in text.split(","):
        number = part.strip().lower().removesuffix("x")
        try:
            value = round(float(number), 3)
        except ValueError:
            value = math.nan
        if not 1 < value < math.inf:
            raise SettingError(f"--nash-target-speedup={text}: give a factor above 1, such as 2.5, or 2,3 for a sweep.")
        values.append(value)
    return tuple(dict.fromkeys(values))


def parse_shard(text: str) -> tuple[int, int]:
    """Read `I/N` as this job's number, from 1, and the number of jobs."""
    match = re.fullmatch(r"(\d{1,6})\s*/\s*(\d{1,6})", text)
    if match:
        number = int(match[1])
        total = int(match[2])
        if 1 <= number <= total:
            return number, total
    raise SettingError(f"--nash-shard={text}: give this job's number, from 1, and the number of jobs, as in 1/3.")


def parse_data(text: str, base: Path) -> str | Path:
    """Read `--nash-data` as one of the DATA_MODES, or else as a folder that exists."""
    if text in DATA_MODES:
        return text
    folder = base / Path(text).expanduser()
    if not folder.is_dir():
        raise SettingError(f"--nash-data={text}: no such folder. Give a folder, or one of {', '.join(DATA_MODES)}.")
    return folder.resolve()


def parse_server(location: str) -> tuple[str, str]:
    """Return the model and the base URL of `MODEL@URL`. No error quotes the location, as it may hold a secret.

    The base URL leaves out a final `/completions` or `/chat/completions`. If no path remains, its path is `/v1`.
    """
    match = re.fullmatch(r"(.+?)@(https?://.+)", location)
    if not match or not _is_url(match[2]):
        raise SettingError("Name a server as openai:MODEL@URL, such as openai:my-model@http://localhost:8000/v1.")
    model, url = match.groups()
    parts = urlsplit(url)
    if "@" in parts.netloc or parts.fragment or (parts.query and not AZURE_QUERY.fullmatch(parts.query)):
        raise SettingError(
            "A server's URL is stored, so it may hold no password, and no query but api-version. Set OPENAI_API_KEY."
        )
    base_path = re.sub("(/chat)?/completions$", "", parts.path.rstrip("/")) or "/v1"
    return model, parts._replace(path=base_path).geturl()


def parse_webhook(url: str) -> str:
    """Check and return a webhook's URL, and have it masked in every message from now on."""
    if not _is_url(url):
        raise SettingError(
            "--nash-webhook or NASH_WEBHOOK is no http(s) URL (not shown, as it is a secret). Correct it."
        )
    secrets.remember_webhook(url)
    return url


def _is_url(url: str) -> bool:
    """Tell whether a text is an http(s) URL with a host and a usable port, in printable ASCII with no space."""
    try:
        parts = urlsplit(url)
        port = parts.port  # raises if the port is not a number from 0 to 65535
    except ValueError:
        return False
    if parts.scheme not in ("http", "https") or not parts.hostname or port == 0:
        return False
    return bool(URL_CHARACTERS.fullmatch(url))
