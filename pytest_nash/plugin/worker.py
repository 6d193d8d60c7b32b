"""A pytest-xdist worker: its GPU, its timing lock, and its copy of the controller's baselines."""

import os
import tempfile
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_nash.config.settings import Settings
from pytest_nash.core import workers
from pytest_nash.hardware import gpus
from pytest_nash.plugin.controller import KEY, lock_folder
from pytest_nash.plugin.recorder import PLANNED, WORKER
from pytest_nash.store.timing_lock import TimingLock


class Worker:
    """The plugin that follows the controller's instructions in an xdist worker."""

    def __init__(self, config: Any, settings: Settings) -> None:
        self._config = config
        self._instructions = config.workerinput[KEY]
        config.option.loadgroup = self._instructions["grouped"]

        worker_id = config.workerinput["workerid"]
        self._lock = TimingLock(lock_folder(self._instructions["run"]), worker_id, self._instructions["workers"])
        workers.CURRENT.set(self._lock)

        self._wants_gpu = settings.device in ("auto", "cuda")
        # Take a GPU now only if the command line names a model. With a model in the ini file, this run may still
        # gate nothing, so `prepare` takes the GPU once a suite is found.
        if config.option.nash_model:
            self._take_gpu()

        self._baselines_copy: Path | None = None
        if "baselines" in self._instructions:
            folder = tempfile.TemporaryDirectory(prefix="pytest-nash-")
            config.add_cleanup(folder.cleanup)
            self._baselines_copy = Path(folder.name)

    @classmethod
    def of(cls, config: pytest.Config) -> "Worker | None":
        """Return the run's worker plugin, or None if this process has none."""
        worker: Any = config.pluginmanager.get_plugin(WORKER)
        return worker if isinstance(worker, cls) else None

    def prepare(self, settings: Settings) -> Settings:
        """Take a GPU, write the controller's baselines, and return settings that use them.

        This is called once the run is known to gate a model.
        """
        self._take_gpu()
        if self._baselines_copy is None:
            return settings
        for name, content in self._instructions["baselines"].items():
            file = self._baselines_copy / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        return replace(settings, baselines=self._baselines_copy)

    def _take_gpu(self) -> None:
        """Make only this worker's GPU visible, if the device is `auto` or `cuda`. Later calls do nothing."""
        if not self._wants_gpu:
            return
        gpu = gpus.for_worker(self._instructions["place"])
        if gpu:
            os.environ[gpus.VISIBLE] = gpu
        self._wants_gpu = False

    def restore_paths(self, message: str, settings: Settings) -> str:
        """Return the message with the user's baselines folder in place of this worker's copy."""
        if self._baselines_copy is None:
            return message
        for path in (str(self._baselines_copy), settings.shown(self._baselines_copy)):
            message = message.replace(path, self._instructions["folder"])
        return message

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        """Mark this worker as busy in the timing lock during every test, as any test can disturb a timing."""
        with self._lock.working():
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """Send the controller the list of the run's items."""
        self._config.workeroutput[KEY] = self._config.stash.get(PLANNED, None)
