"""Runs that are killed, or that run out of disk or memory. A child is forked, as a new one would import torch again."""

import itertools
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import time
from functools import partial

import pytest
import torch

from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.hardware import latency

pytestmark = [pytest.mark.filterwarnings("ignore:.*use of fork"), pytest.mark.shallow]
CHANGES = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.truncate", "os.utime"}


def start(project, *args, before=lambda: None, **options):
    def child():
        before()
        os._exit(project.run(*args, **options).code)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    return process


def exit_code(process):
    process.join()
    return process.exitcode


def signal_at(step, number, places):
    """Just before the process changes a file below one of the places for that time, or syncs one."""
    steps, sync = itertools.count(), os.fsync
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored

    def note(path):
        if str(path).startswith(places) and next(steps) == step:
            os.kill(os.getpid(), number)

    def hook(event, args):
        if event in CHANGES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
            note(args[0])

    os.fsync = lambda handle: note(os.readlink(f"/proc/self/fd/{handle}")) or sync(handle)  # noqa: PTH115
    sys.addaudithook(hook)


class Update:
    """An update that changes every baseline, and the way back to before it."""

    def __init__(self, project, *args):
        self.project, self.args = project, (*args, "--nash-update=all")
        project.run(*self.args)
        self.old = project.baselines()
        project.damage()
        began = time.monotonic()
        project.run(*self.args)
        self.seconds, self.new = time.monotonic() - began, project.baselines()
        assert self.old.keys() == self.new.keys()
        assert all(self.old[file] != self.new[file] for file in self.old)

    def start(self, before=lambda: None, cold=True):
        for file, content in self.old.items():
            file.write_bytes(content)
        if cold:
            shutil.rmtree(self.project.path / "cache")
        return start(self.project, *self.args, before=before)

    def check(self):
        assert all(file.read_bytes() in (self.old[file], self.new[file]) for file in self.old)
        assert self.project.run(*self.args).code == 0
        assert self.project.baselines() == self.new

    def signal_at_each_step(self, number, folders, cold):
        places = tuple(str(self.project.path / folder) for folder in folders)
        step = 0
        while exit_code(self.start(partial(signal_at, step, number, places), cold)):
            self.check()
            step += 1
        return step


@pytest.fixture
def steady(project, clock):
    clock["noise"] = 0
    return project


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_signal_at_any_step_of_storing_leaves_the_old_baseline_or_the_new(scripted, number):
    assert Update(scripted, "-k", "quality").signal_at_each_step(number, ["baselines"], cold=False) >= 4


@pytest.mark.long
def test_kills_at_every_write_step(steady):
    steps = Update(steady).signal_at_each_step(signal.SIGKILL, ["baselines", "cache", "report"], cold=True)
    print(f"{steps} steps")
    assert steps > 50


@pytest.mark.long
def test_kills_at_50_random_moments(steady):
    update, rng, kills = Update(steady), random.Random(0), 0
    while kills < 50:
        process = update.start()
        process.join(rng.uniform(0, 1.5 * update.seconds))
        process.kill()
        kills += exit_code(process) == -signal.SIGKILL
        update.check()


@pytest.mark.shared_cache
def test_a_full_disk_fails_the_update_and_keeps_the_baseline(project):
    def no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        sys.stdout = sys.stderr = sys.__stdout__ = open(os.devnull, "w")  # noqa: PTH123, SIM115
        project.pytester.runpytest_inprocess = lambda *args, **_: os._exit(pytest.main(["-s", *args]))

    update = Update(project, "-k", "quality")
    assert exit_code(update.start(no_room)) == 1
    assert project.baselines() == update.old
    assert not [*project.path.rglob("*.tmp")]
    update.check()


def test_two_runs_at_once_prune_once(project):
    def spy():
        sys.addaudithook(lambda event, args: event == "os.rename" and "/models/" in str(args[1]) and note())

    def note():
        project.write(f"pruned-by/{os.getpid()}", "")

    runs = [start(project, "-k", "quality", "--nash-update", before=spy, folder=name) for name in ("one", "two")]
    assert list(map(exit_code, runs)) == [0, 0]
    assert len([*project.path.glob("pruned-by/*")]) == 1
    assert project.quality().verdicts == ["pass"]


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA out of memory"), None])
@pytest.mark.shared_cache
def test_scoring_halves_a_batch_that_does_not_fit(project, monkeypatch, error):
    [whole], decode, room = project.quality("--sparsity=0").results, NativeRuntime.decode, 11

    def cramped(self, memories, *args, **options):
        if len(memories) > room:
            raise error or torch.empty(2**60, dtype=torch.uint8)  # which raises the CPU's own error
        return decode(self, memories, *args, **options)

    monkeypatch.setattr(NativeRuntime, "decode", cramped)
    shutil.rmtree(project.path / "cache")
    [halved] = project.quality("--sparsity=0").results
    assert halved["metrics"] == whole["metrics"]
    assert [notice.rpartition("halved to ")[2] for notice in halved["notices"]] == ["20", "10"]
    room = 0
    [result] = project.quality("--sparsity=0", "--nash-limit=9").results
    assert (result["verdict"], result["message"][:24]) == ("error", "toy: out of memory. Try ")


@pytest.mark.shared_cache
def test_timing_never_halves_its_batch(project, monkeypatch):
    monkeypatch.setattr(latency, "seconds", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    run = project.run("--sparsity=0")
    assert run.verdicts == ["new", "error"]
    run.outcome.stdout.fnmatch_lines(["toy: out of memory while timing a batch of 1.*timing.batch_size in *toy.yaml*"])


@pytest.mark.shared_cache
def test_a_broken_suite_stops_no_other(project):
    project.suite("gates: {min_retension: 0.9}", name="a_typo")
    project.suite(name="b_no_rows", files="{validation: absent.jsonl}")
    run = project.quality("--sparsity=0")
    assert (run.code, run.verdicts) == (1, ["error", "new"])
    [problem] = json.loads((project.path / "report/results.json").read_text())["run"]["problems"]
    assert "a_typo.yaml:8: unknown key" in problem
    project.write("suites/test_broken.py", "import absent")
    assert project.quality("--sparsity=0").code == 2


@pytest.mark.shared_cache
def test_a_run_bounds_the_kernel_caches_that_the_caller_has_not(project, monkeypatch):
    monkeypatch.delenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", raising=False)
    monkeypatch.setenv("LRU_CACHE_CAPACITY", "500")
    project.quality("--sparsity=0")
    assert (os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"], os.environ["LRU_CACHE_CAPACITY"]) == ("192", "500")
