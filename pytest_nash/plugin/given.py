"""Reading one option, from the command line or else the ini file."""

import os
from collections.abc import Collection
from pathlib import Path

import pytest

from pytest_nash.core.errors import SettingError, suggest


def flag(key: str) -> str:
    return f"--nash-{key.replace('_', '-')}"


class Given:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def on_command_line(self, key: str) -> bool:
        return self._config.getoption(f"nash_{key}") is not None

    def text(self, key: str) -> str | None:
        if self.on_command_line(key):
            if not (value := str(self._config.getoption(f"nash_{key}")).strip()):
                raise SettingError(f"{flag(key)} is empty. Give it a value, or leave it out.")
            return value
        return str(self._config.getini(f"nash_{key}")).strip() or None

    def base(self, key: str) -> Path:
        """What a relative path starts from."""
        config = self._config
        return (
            config.invocation_params.dir
            if self.on_command_line(key)
            else (config.inipath or config.rootpath / "_").parent
        )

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
