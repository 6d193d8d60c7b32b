"""The controller's side of a pytest-xdist run. xdist does the scheduling."""

import shutil
import tempfile
import uuid
from pathlib import Path
from typing import Any

import pytest

from pytest_nash.config.settings import Settings
from pytest_nash.plugin.recorder import PLANNED, Recorder

KEY = "nash"  # the key of this plugin's entry in xdist's `workerinput` and `workeroutput`
LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1", "")


def is_controller(config: pytest.Config) -> bool:
    """Return whether this process hands its tests to xdist workers."""
    distributes = config.getoption("dist", "no") != "no" and config.getoption("tx", None)
    return bool(distributes) and not config.option.collectonly


def lock_folder(run_id: str) -> Path:
    """Return the folder in which a run's workers on this machine keep their timing lock."""
    return Path(tempfile.gettempdir(), f"pytest-nash-{run_id}")


class Controller:
    """The plugin that sends each xdist worker its instructions, and records how the worker ended."""

    def __init__(self, config: pytest.Config, settings: Settings, recorder: Recorder) -> None:
        self._config = config
        self._settings = settings
        self._recorder = recorder
        self._run_id = uuid.uuid4().hex
        if config.option.dist == "load":
            # `loadgroup` keeps a group of tests on one worker, and schedules all other tests as `load` does.
            config.option.dist = "loadgroup"

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Tell a worker its place among the workers of its host, and send it the baselines if it needs them."""
        spec = node.gateway.spec
        same_host = [other for other in node.nodemanager.specs if _host(other) == _host(spec)]
        # A worker that replaces a dead one has the same spec, and so takes the same place.
        place = next(index for index, other in enumerate(same_host) if other is spec)
        instructions = {
            "run": self._run_id,
            "place": place,
            "workers": len(same_host),
            "grouped": self._config.option.dist == "loadgroup",
        }
        # A worker with a checkout of its own would otherwise gate against whatever baselines that holds.
        has_own_checkout = not spec.popen or spec.chdir or spec.via
        if has_own_checkout:
            instructions["baselines"] = self._read_baselines()
            instructions["folder"] = self._settings.shown(self._settings.baselines)
        node.workerinput[KEY] = instructions

    def _read_baselines(self) -> dict[str, bytes]:
        """Return the content of every baseline file, by its path below the baselines folder."""
        folder = self._settings.baselines
        contents = {}
        for file in folder.glob("*/*/*.json"):
            name = file.relative_to(folder).as_posix()
            try:
                contents[name] = file.read_bytes()
            except OSError:
                contents[name] = b""  # its item will report it as damaged
        return contents

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Take the list of the run's items from a worker, as the controller collects nothing itself."""
        planned = getattr(node, "workeroutput", {}).get(KEY)
        if planned is not None:
            self._config.stash[PLANNED] = planned

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport) -> None:
        """Record a worker's crash as a problem of the run."""
        self._recorder.problems.append(f"{report.longrepr}. If it ran out of memory, rerun with fewer workers.")

    def pytest_unconfigure(self) -> None:
        shutil.rmtree(lock_folder(self._run_id), ignore_errors=True)


def _host(spec: Any) -> str:
    """Return the host on which a worker's execnet spec runs it, or "" for this machine."""
    if spec.ssh:
        destination = spec.ssh.split()[-1]  # after any options: [user@]host
        host = destination.rpartition("@")[2]
    else:
        socket_host = str(spec.socket or "").rpartition(":")[0]
        host = socket_host or spec.vagrant_ssh or spec.via or ""
    return "" if host in LOCAL_HOSTS else str(host)
