"""A container's CPU quota, and the time for which the kernel held it back. Both versions of cgroups are read."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PROCESS = Path("/proc/self")


@dataclass(frozen=True)
class Quota:
    """A limit on CPU time, and the throttling that it has caused."""

    cores: float
    throttled_s: float  # so far, summed over the cores on which a thread had to wait


def cpu_quota() -> Quota | None:
    """Return the lowest CPU quota on this process, with the throttling by all its quotas, or None if it has none."""
    quotas = []
    for group in _groups():
        quota = _quota_of(group)
        if quota is not None:
            quotas.append(quota)
    if not quotas:
        return None
    cores = min(quota.cores for quota in quotas)
    throttled_s = sum(quota.throttled_s for quota in quotas)
    return Quota(cores, throttled_s)


def _groups() -> list[Path]:
    """List this process's cgroup and those above it, as a group counts only the throttling by its own quota."""
    try:
        memberships = (PROCESS / "cgroup").read_text().splitlines()
        mounts = (PROCESS / "mountinfo").read_text().splitlines()
    except OSError:
        return []

    path_by_controller = {}
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        for controller in controllers.split(","):
            path_by_controller[controller] = Path(path)

    groups = []
    for mount in mounts:
        if " - cgroup" in mount:
            groups += _groups_in_mount(mount, path_by_controller)
    return list(dict.fromkeys(groups))


def _groups_in_mount(mount: str, path_by_controller: dict[str, Path]) -> list[Path]:
    """List the folders of this process's group and of its parents, under the mount on one line of `mountinfo`."""
    fields = mount.split()
    root = Path(fields[3])
    mount_point = Path(fields[4])
    filesystem, _, options = fields[fields.index("-") + 1 :]
    is_version_1 = filesystem == "cgroup"
    if is_version_1 and "cpu" not in options.split(","):
        return []
    controller = "cpu" if is_version_1 else ""  # version 2 names no controller
    path = path_by_controller.get(controller, root)
    below_root = path.relative_to(root) if path.is_relative_to(root) else Path()
    return [mount_point / group for group in (below_root, *below_root.parents)]


def _quota_of(group: Path) -> Quota | None:
    """Return a group's own quota, or None if it has none."""
    with suppress(OSError, ValueError, KeyError):  # a group without a quota has "max" or -1, or lacks the file
        if (group / "cpu.max").exists():
            quota, period = (group / "cpu.max").read_text().split()
        else:
            quota = (group / "cpu.cfs_quota_us").read_text()
            period = (group / "cpu.cfs_period_us").read_text()
        if int(quota) > 0:
            return Quota(int(quota) / int(period), _throttled_seconds(group))
    return None


def _throttled_seconds(group: Path) -> float:
    lines = (group / "cpu.stat").read_text().splitlines()
    stats = dict(line.split() for line in lines)
    if "throttled_usec" in stats:
        return int(stats["throttled_usec"]) / 1e6
    return int(stats["throttled_time"]) / 1e9
