import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pytest_nash.commands import app as cli
from pytest_nash.core.errors import SettingError
from pytest_nash.core.text import parse_size, shown_size
from pytest_nash.store import integrity
from pytest_nash.store.cache import Cache


def fetch(cache, key, kind="outputs", content=b"x" * 100):
    return cache.fetch(cache.path(kind, key), lambda: content, Path.read_bytes, lambda own, to: to.write_bytes(own))


def test_an_entry_that_still_reads_but_has_changed_is_rebuilt(tmp_path, capsys):
    fetch(cache := Cache(tmp_path), 1)
    cache.path("outputs", 1).write_bytes(bytes(100))
    assert fetch(cache, 1) == b"x" * 100
    assert "rebuilding the damaged cache entry" in capsys.readouterr().err


def test_the_cap_removes_the_least_recently_used_that_nobody_is_working_on(tmp_path):
    cache = Cache(tmp_path, cap=300)
    fetch(cache, "download", "data")
    for key in range(3):
        fetch(cache, key)
        os.utime(cache.path("outputs", key), (key, key))
    fetch(cache, 0)
    with integrity.claimed(cache.path("outputs", 1)):
        fetch(cache, 3)
    assert [cache.path("outputs", key).exists() for key in range(4)] == [True, True, False, True]
    assert cache.path("data", "download").exists()


def test_a_read_only_cache_is_read(tmp_path, monkeypatch):
    def refuse(*args, **options):
        raise PermissionError(13, "Permission denied")

    fetch(cache := Cache(tmp_path, cap=1), 1)
    for name in ("open", "mkdir", "utime", "replace"):  # root would ignore permissions
        monkeypatch.setattr(os, name, refuse)
    assert [fetch(cache, key, content=b"new") for key in (1, 2)] == [b"x" * 100, b"new"]


def test_the_command_shows_the_cache_and_clears_only_what_is_the_caches(tmp_path):
    def nash(*args):
        return CliRunner().invoke(cli.app, ["cache", f"--cache={tmp_path}", *args])

    for kind in ("models", "outputs", "data"):
        fetch(Cache(tmp_path), 1, kind, bytes(1500))
    (own := tmp_path / "models/mine.safetensors").touch()
    (history := tmp_path / "history" / ("0" * 16)).mkdir(parents=True)
    assert ["models", "1", "1.5kB", "pruned", "models"] in map(str.split, nash().output.splitlines())
    assert "Did you mean 'models'" in nash("--clear", "model").output
    assert [nash("--clear", *kinds).output.splitlines()[0] for kinds in (["data"], [])] == ["freed 1.5kB", "freed 3kB"]
    assert own.exists()
    assert history.exists()


@pytest.mark.parametrize(("text", "size"), [("20GB", 20 * 10**9), ("1.5 mib", 1572864), ("2k", 2000), ("0B", 0)])
def test_sizes(text, size):
    assert parse_size(text, "") == size
    assert parse_size(shown_size(size), "") == pytest.approx(size, rel=0.05)


@pytest.mark.parametrize("text", ["20", "-1GB", "GB", "1PB"])
def test_a_size_needs_a_number_and_a_unit(text):
    with pytest.raises(SettingError, match="such as 20GB"):
        parse_size(text, "--nash-cache-size")
