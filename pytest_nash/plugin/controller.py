"""The controller's side of a pytest-xdist run. xdist does the scheduling."""

import shutil
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from pytest_nash.config.settings import Settings
from pytest_nash.plugin.recorder import PLANNED, Recorder

KEY = "nash"  # in what xdist sends to a worker, and brings back
HERE = ("localhost", "127.0.0.1", "::1", "")


def is_controller(config: pytest.Config) -> bool:
    distributes = config.getoption("dist", "no") != "no" and config.getoption("tx", None)
    return bool(distributes) and not config.option.collectonly


def meeting_place(run: str) -> Path:
    """Of the workers on this machine."""
    return Path(tempfile.gettempdir(), f"pytest-nash-{run}")


class Controller:
    def __init__(self, config: pytest.Config, settings: Settings, recorder: Recorder) -> None:
        self._config, self._settings, self._recorder = config, settings, recorder
        self._run = uuid.uuid4().hex
        if config.option.dist == "load":
            config.option.dist = "loadgroup"  # which treats tests that have no group as `load` does

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """A worker that replaces a dead one has its spec, and so its place."""
        spec = node.gateway.spec
        neighbours = [other for other in node.nodemanager.specs if _host(other) == _host(spec)]
        place = next(index for index, other in enumerate(neighbours) if other is spec)
        instructions = {"run": self._run, "place": place, "workers": len(neighbours)}
        instructions["grouped"] = self._config.option.dist == "loadgroup"
        if not spec.popen or spec.chdir or spec.via:
            instructions |= {"baselines": self._baselines(), "folder": self._settings.shown(self._settings.baselines)}
        node.workerinput[KEY] = instructions

    def _baselines(self) -> dict[str, bytes]:
        """A worker with a checkout of its own would otherwise gate against whatever that holds."""
        folder, found = self._settings.baselines, {}
        for file in folder.glob("*/*/*.json"):
            found[name := file.relative_to(folder).as_posix()] = b""  # which its item reports as damaged
            with suppress(OSError):
                found[name] = file.read_bytes()
        return found

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if (planned := getattr(node, "workeroutput", {}).get(KEY)) is not None:
            self._config.stash[PLANNED] = planned

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport) -> None:
        self._recorder.problems.append(f"{report.longrepr}. If it ran out of memory, rerun with fewer workers.")

    def pytest_unconfigure(self) -> None:
        shutil.rmtree(meeting_place(self._run), ignore_errors=True)


def _host(spec: Any) -> str:
    if spec.ssh:
        host = spec.ssh.split()[-1].rpartition("@")[2]
    else:
        host = str(spec.socket or "").rpartition(":")[0] or spec.vagrant_ssh or spec.via or ""
    return "" if host in HERE else str(host)
