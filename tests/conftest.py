import copy
import gc
import itertools
import os
import random
import re
from dataclasses import replace
from functools import cache, partial
from importlib import metadata
from types import ModuleType
from unittest.mock import Mock

import pygal  # noqa: F401 (it replaces a finder on sys.meta_path, which pytester would take away again)
import pytest
import torch
from _pytest.fixtures import FixtureFunctionDefinition, FixtureManager
from _pytest.pytester import SysModulesSnapshot

from pytest_nash.backends.external import client
from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers import generation
from pytest_nash.core.effort import EFFORTS
from pytest_nash.gate import quality_floor, rounds
from pytest_nash.hardware import gpu_load, latency
from pytest_nash.hardware.contention import Load
from pytest_nash.measure import repeats, speed
from pytest_nash.models import checkpoint
from pytest_nash.report import html
from pytest_nash.runner import duration  # noqa: F401 (now, so that it keeps the real clock)
from pytest_nash.store import http
from tests import scripted as backend
from tests import tiny
from tests.chat_server import KEY, ChatServer
from tests.project import Project, ScriptedProject
from tests.server import Server

CHARTS = ("trade_off", "latencies", "history")


def pytest_configure():
    """The tests run in a process per core, and threads gain nothing on tiny models."""
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
    torch.set_num_threads(1)
    # A run would lower these, and then compile the same few kernels for every test.
    os.environ.update(ONEDNN_PRIMITIVE_CACHE_CAPACITY="1024", LRU_CACHE_CAPACITY="1024")


def pytest_collection_finish():
    """A run collects garbage between models, which would walk through all that torch and transformers define."""
    gc.freeze()
    gc.set_threshold(50_000)


def in_large_frame(run):
    """Call from a frame whose chunk has room for all deeper ones, or CPython would map and unmap chunks all along."""
    run()


in_large_frame.__code__ = in_large_frame.__code__.replace(co_stacksize=2**16)


def pytest_runtest_setup(item):
    item.runtest = partial(in_large_frame, item.runtest)


def pytest_runtest_logfinish():
    """Keep what a test imported or cached out of later collections of garbage too."""
    gc.collect()
    gc.freeze()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("early") is None)
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))


@pytest.fixture(autouse=True)
def one_thread():
    """Threads that a test leaves on would spin against the other process, and make all later tests far slower."""
    yield
    left = torch.get_num_threads()
    torch.set_num_threads(1)
    assert left == 1


class ReadOnce(metadata.PathDistribution):
    """An installed package whose metadata is not read again."""

    entry_points = property(cache(metadata.Distribution.entry_points.fget))
    files = property(cache(metadata.Distribution.files.fget))


@cache
def has_fixtures(module_or_class):
    members = (getattr(module_or_class, name, None) for name in dir(module_or_class))
    return any(type(member) is FixtureFunctionDefinition for member in members)


def read_fixtures(manager, plugin, plugin_name, read=FixtureManager.pytest_plugin_registered):
    """Search a plugin for fixtures only if it has some. Most of pytest's own have none."""
    if has_fixtures(plugin if isinstance(plugin, ModuleType | type) else type(plugin)):
        read(manager, plugin, plugin_name)


@pytest.fixture(scope="session", autouse=True)
def quick_start():
    """Do once what every nested run would repeat: find plugins and fixtures, ask git for a tag, compile the report."""
    find = metadata.distributions
    installed = [ReadOnce(package._path) for package in find()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metadata, "distributions", lambda **where: find(**where) if where else iter(installed))
        patch.setattr(FixtureManager, "pytest_plugin_registered", read_fixtures)
        patch.setattr("pytest_benchmark.plugin.get_tag", lambda: "unversioned")
        patch.setattr(html, "template", cache(html.template))
        patch.setattr(os, "fsync", lambda handle: None)  # no test cuts the power
        yield


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """A saved tiny model of each family. Read only."""
    root = tmp_path_factory.mktemp("dense")
    return {family: tiny.save(root / family, tiny.model(family)) for family in tiny.FAMILIES}


@pytest.fixture(params=tiny.FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="session")
def checkpoints(folders):
    return {family: checkpoint.load(folder) for family, folder in folders.items()}


@pytest.fixture(scope="session")
def shallow_folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("shallow")
    models = {family: tiny.model(family, **tiny.two_layers(family)) for family in tiny.FAMILIES}
    return {family: tiny.save(root / family, model) for family, model in models.items()}


@pytest.fixture(scope="session")
def shallow_checkpoints(shallow_folders):
    return {family: checkpoint.load(folder) for family, folder in shallow_folders.items()}


@pytest.fixture
def dense(family, request):
    """A tiny model that the test may change. A stack has four layers, or two if the test is marked `shallow`."""
    source = "shallow_checkpoints" if request.node.get_closest_marker("shallow") else "checkpoints"
    return copy.deepcopy(request.getfixturevalue(source)[family])


@pytest.fixture
def empty_project(pytester, monkeypatch, request):
    """A folder to run pytest in, outside CI, on a machine that counts as idle. Pruning trains for one epoch."""
    for name in [name for name in os.environ if re.fullmatch("CI|(CI|GITHUB|NASH|PYTEST_XDIST)_.*", name)]:
        monkeypatch.delenv(name)
    if not request.node.get_closest_marker("charts"):  # each takes longer than a tiny model's pruning
        monkeypatch.setattr(html, "charts", Mock(**{f"{name}.return_value": "" for name in CHARTS}))
    if not request.node.get_closest_marker("full_effort"):
        for name, effort in EFFORTS.items():
            monkeypatch.setitem(EFFORTS, name, replace(effort, epochs=1))
    monkeypatch.setattr(SysModulesSnapshot, "restore", lambda self: None)  # torch cannot be imported twice
    monkeypatch.setattr(latency, "cpu_load", lambda since, device: Load())
    monkeypatch.setattr(gpu_load, "look", lambda device: Load())
    monkeypatch.setattr(latency, "QUIET_S", 0.001)
    monkeypatch.setattr(speed, "MAX_WAIT_S", 0.05)
    monkeypatch.setattr(rounds, "LOOKS", rounds.LOOKS[:3])
    return Project(pytester)


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """The cache's folders that tests share. A test that deletes its own cache goes on without them."""
    return [tmp_path_factory.mktemp(kind, numbered=False) for kind in ("models", "outputs")]


def unchecked_runtime(model, rows, decoding, choose=generation.like_generate):
    """Take the native runtime in float32 without first comparing it with `generate`, which takes as long as scoring."""
    return NativeRuntime(model) if model.dtype == torch.float32 else choose(model, rows, decoding)


@pytest.fixture
def project(empty_project, shared_cache, request, monkeypatch):
    """A tiny model, as deep as `dense`, and a suite for it. The cache is empty without the marker `shared_cache`."""
    # A pruned random model keeps little of its score, and few tests are about that.
    monkeypatch.setattr(quality_floor, "LOWEST_UNASKED", 0)
    source = "shallow_folders" if request.node.get_closest_marker("shallow") else "folders"
    empty_project.add_toy(request.getfixturevalue(source)["flan-t5"])
    if request.node.get_closest_marker("shared_cache"):
        monkeypatch.setattr(generation, "like_generate", unchecked_runtime)
        (empty_project.path / "cache").mkdir()
        for folder in shared_cache:
            (empty_project.path / "cache" / folder.name).symlink_to(folder)
    return empty_project


@pytest.fixture
def scripted(empty_project, monkeypatch):
    """A project that gates `script:candidate` against `script:dense`. At first both copy their input, and score 1."""
    monkeypatch.setattr(backend, "SCRIPTS", {"dense": str, "candidate": str})
    return ScriptedProject(empty_project.pytester, backend.SCRIPTS)


@pytest.fixture
def clock(monkeypatch):
    """Scripted seconds for the dense and the pruned model, with a little noise, so that no test depends on timing."""
    script = {"dense": 1.0, "pruned": 0.5, "noise": 0.01}
    sides, rng = itertools.cycle(["dense", "pruned"]), random.Random(0)

    paired_round = latency.paired_round

    def seconds(work, device):
        return script[work if isinstance(work, str) else next(sides)] * rng.lognormvariate(0, script["noise"])

    monkeypatch.setattr(latency, "seconds", seconds)
    monkeypatch.setattr(latency, "paired_round", lambda dense, pruned, *rest: paired_round("dense", "pruned", *rest))
    return script


@pytest.fixture
def scored_once(monkeypatch):
    """For tests that count calls: no second run checks whether the model repeats itself."""
    monkeypatch.setattr(repeats, "second_run", lambda first, measure, looks: None)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(http, "BACKOFF_S", 0)
    with Server() as running:
        yield running


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE_S", 0.001)


@pytest.fixture
def chat(scripted, monkeypatch):
    """A mock chat server, which `scripted` gates alone. At first it repeats the last turn, and so scores 1."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ChatServer() as running:
        scripted.options = [f"--nash-model={running.name}", "--nash-method=none"]
        yield running
