"""Reading one option, from the command line or else the ini file."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pytest_nash.core.errors import SettingError, suggest


def flag(key: str) -> str:
    return f"--nash-{key.replace('_', '-')}"


@dataclass(frozen=True)
class Given:
    """A function's keyword arguments count as a command line."""

    arguments: Mapping[str, object]
    working: Path  # the folder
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
            return self.working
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
        return os.path.normpath(path) if path.is_dir() else value
