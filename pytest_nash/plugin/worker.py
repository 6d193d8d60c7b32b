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
from pytest_nash.plugin.controller import KEY, meeting_place
from pytest_nash.plugin.recorder import PLANNED, WORKER
from pytest_nash.store.timing_lock import TimingLock


class Worker:
    def __init__(self, config: Any, settings: Settings) -> None:
        self._config, self._instructions = config, config.workerinput[KEY]
        config.option.loadgroup = self._instructions["grouped"]
        count = self._instructions["workers"]
        self._lock = TimingLock(meeting_place(self._instructions["run"]), config.workerinput["workerid"], count)
        workers.CURRENT.set(self._lock)
        self._wants_gpu = settings.device in ("auto", "cuda")
        if config.option.nash_model:  # one in the ini file may be there for another run, so that waits for a suite
            self._take_gpu()
        self._copy: Path | None = None
        if "baselines" in self._instructions:
            folder = tempfile.TemporaryDirectory(prefix="pytest-nash-")
            config.add_cleanup(folder.cleanup)
            self._copy = Path(folder.name)

    @classmethod
    def of(cls, config: pytest.Config) -> "Worker | None":
        worker: Any = config.pluginmanager.get_plugin(WORKER)
        return worker if isinstance(worker, cls) else None

    def adapted(self, settings: Settings) -> Settings:
        """Once the run is known to gate a model."""
        self._take_gpu()
        if self._copy is None:
            return settings
        for name, content in self._instructions["baselines"].items():
            (self._copy / name).parent.mkdir(parents=True, exist_ok=True)
            (self._copy / name).write_bytes(content)
        return replace(settings, baselines=self._copy)

    def _take_gpu(self) -> None:
        if self._wants_gpu and (gpu := gpus.for_worker(self._instructions["place"])):
            os.environ[gpus.VISIBLE] = gpu
        self._wants_gpu = False

    def worded(self, message: str, settings: Settings) -> str:
        """With the baselines where the user has them."""
        for name in (str(self._copy), settings.shown(self._copy)) if self._copy else ():
            message = message.replace(name, self._instructions["folder"])
        return message

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        """The project's other tests use the machine too."""
        with self._lock.working():
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._config.workeroutput[KEY] = self._config.stash.get(PLANNED, None)
