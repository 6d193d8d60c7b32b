"""What a container hides or limits. The kernel's files are stand-ins in the form that its documentation gives."""

from itertools import chain, repeat
from types import SimpleNamespace

import pynvml
import pytest
import torch

from pytest_nash.commands.doctor import findings, machine
from pytest_nash.hardware import cgroups, contention, cpu_name, device, gpu_load
from pytest_nash.hardware.cgroups import Quota
from pytest_nash.hardware.contention import CpuTimes, Load

CUDA = torch.device("cuda", 0)
VERSION_2 = {"cpu.max": "200000 100000", "cpu.stat": "usage_usec 9\nnr_throttled 4\nthrottled_usec 1500000"}
VERSION_1 = {"cpu.cfs_quota_us": "200000", "cpu.cfs_period_us": "100000", "cpu.stat": "throttled_time 1500000000"}


@pytest.mark.parametrize(
    ("membership", "root", "kind", "groups", "expected"),
    [
        ("0::/", "/", "cgroup2 cgroup2 rw", {".": VERSION_2}, Quota(2, 1.5)),
        ("0::/pod/job", "/", "cgroup2 none rw", {"pod": VERSION_2, "pod/job": {"cpu.max": "max 1"}}, Quota(2, 1.5)),
        ("0::/a/b", "/", "cgroup2 none rw", {"a": VERSION_2 | {"cpu.max": "5 10"}, "a/b": VERSION_2}, Quota(0.5, 3)),
        ("3:cpu,cpuacct:/docker/7", "/docker/7", "cgroup cgroup rw,cpu,cpuacct", {".": VERSION_1}, Quota(2, 1.5)),
        ("3:cpu:/", "/", "cgroup cgroup rw,cpu", {".": VERSION_1 | {"cpu.cfs_quota_us": "-1"}}, None),
        ("3:cpuset:/", "/", "cgroup cgroup rw,cpuset", {".": VERSION_1}, None),
    ],
)
def test_the_lowest_quota_above_the_process_is_found(tmp_path, monkeypatch, membership, root, kind, groups, expected):
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    (tmp_path / "mountinfo").write_text(f"36 27 0:32 {root} {tmp_path}/mounted rw shared:4 - {kind}\n")
    for group, files in groups.items():
        (tmp_path / "mounted" / group).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / "mounted" / group / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    assert cgroups.cpu_quota() == expected


@pytest.mark.parametrize(("cores", "variable", "threads"), [(2, "", 2), (2.5, "", 2), (0.5, "", 1), (2, "8", 8)])
def test_threads_follow_the_quota_unless_they_are_set(monkeypatch, cores, variable, threads):
    monkeypatch.setattr(cgroups, "cpu_quota", lambda: Quota(cores, 0))
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    torch.set_num_threads(8)
    found = device.find_environment("cpu", None, strict=True)
    report = findings.run("", machine._quota)
    torch.set_num_threads(1)
    assert (found.timed_hardware["threads"], found.earlier_hardware["threads"]) == (threads, 8)
    assert ("would be throttled" in report.detail) == (threads > cores)


@pytest.mark.parametrize(("throttled", "disturbed"), [(0, False), (0.01, False), (0.5, True)])
def test_a_throttled_round_is_disturbed(throttled, disturbed):
    before = CpuTimes(0, 0, 0, 0, 64, Quota(2, 7))
    after = CpuTimes(1, 2, 2, 0, 64, Quota(2, 7 + throttled))
    assert ("CPU quota of 2" in str(contention.between(before, after, threads=2).disturbance)) == disturbed


@pytest.mark.parametrize(("foreign", "disturbed"), [(0.25, False), (2, True)])
def test_the_allowance_grows_with_the_cores(foreign, disturbed):
    load = contention.between(CpuTimes(0, 0, 0, 0, 64), CpuTimes(1, 32, 32 + foreign, 0, 64), threads=32)
    assert bool(load.disturbance) == disturbed


def test_time_stolen_from_a_few_of_many_cores_is_seen():
    assert "the host" in contention.between(CpuTimes(0, 0, 0, 0, 64), CpuTimes(1, 1, 1, 1, 64), threads=2).disturbance


def test_a_sandbox_without_cpu_times_is_not_called_quiet():
    assert contention.between(CpuTimes(0, 0, 0, 0, 2), CpuTimes(1, 2, 0, 0, 2), threads=2).not_checked


@pytest.fixture
def nvml(monkeypatch):
    """A GPU whose utilisation is the next of `readings`, with a clock that only sleeping moves."""
    state = SimpleNamespace(readings=repeat(0), now=0.0, prefix="GPU-")

    def handle(uuid):
        if uuid != f"{state.prefix}7":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)

    def utilisation(handle):
        if state.prefix == "MIG-":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return SimpleNamespace(gpu=next(state.readings))

    def sleep(seconds):
        state.now += seconds

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlShutdown", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", handle)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", utilisation)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(uuid="7"))
    monkeypatch.setattr(gpu_load, "time", SimpleNamespace(monotonic=lambda: state.now, sleep=sleep))
    return state


def test_our_own_work_is_waited_out_and_another_jobs_is_not(nvml):
    nvml.readings = chain(repeat(100, round(2 / gpu_load.POLL_S)), repeat(0))
    assert gpu_load.look(CUDA) == Load()
    nvml.readings = repeat(30)
    assert gpu_load.look(CUDA) == Load(gpu_load.BUSY)


def test_a_mig_instance_is_said_to_be_unchecked(nvml):
    nvml.prefix = "MIG-"
    assert "as under MIG" in gpu_load.look(CUDA).not_checked


def test_a_job_in_the_middle_of_timing_marks_the_rounds_on_both_sides_of_its_pause(nvml):
    def rounds():
        for number in range(8):
            nvml.now += gpu_load.LOOK_EVERY_S / 2 + 0.1
            nvml.readings = repeat(90 if number == 3 else 0)
            yield number

    assert [number for number, load in gpu_load.watched(rounds(), CUDA) if load.disturbance] == [2, 3, 4, 5]


def test_a_missing_driver_is_said_to_be_unchecked(nvml, monkeypatch):
    def no_driver():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)

    monkeypatch.setattr(pynvml, "nvmlInit", no_driver)
    assert "not checked, as NVML failed" in gpu_load.look(CUDA).not_checked


@pytest.fixture
def named(monkeypatch):
    def name(fields):
        monkeypatch.setattr(cpu_name, "_fields", lambda: list(fields.items()))
        return cpu_name.full()

    monkeypatch.setattr(cpu_name.platform, "system", lambda: "Linux")
    return name


def test_processors_that_share_a_name_are_told_apart(named):
    arms = [{"CPU implementer": "0x41", "CPU part": part} for part in ("0xd0c", "0xd40")]
    epycs = [{"cpu family": family, "model": "1", "model name": "AMD EPYC"} for family in ("23", "25")]
    assert len(set(map(named, arms + epycs))) == 4


@pytest.mark.parametrize(("family", "name"), [("6", "Intel Xeon Processor"), ("25", "AMD EPYC 7R13 48-Core")])
def test_a_name_that_is_enough_is_kept(named, family, name):
    assert named({"cpu family": family, "model": "1", "model name": name}) == f"{name} (model 1)"
