"""Run the doctor's checks, and show its report a line at a time."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from pytest_nash.commands.doctor import findings, machine
from pytest_nash.commands.doctor.trials import DeviceChecks
from pytest_nash.hardware import device as devices


def examine(device_name: str, cache: Path, show: Callable[[str], object]) -> bool:
    """Run every check, passing each line of the report to `show`. Return whether no check failed."""
    device = devices.choose(device_name, strict=False)
    start = time.monotonic()
    counts: Counter[str] = Counter()
    devices.follow_cpu_quota()
    with tempfile.TemporaryDirectory(prefix="pytest-nash-") as home:
        model_checks = DeviceChecks(Path(home), device)
        # Each section yields (title, check) pairs. No check runs until the loop below calls it.
        sections = {
            "Versions": machine.version_checks(),
            "Device": machine.device_checks(device),
            "Data": machine.data_checks(cache),
            f"Random models on {device}, against the CPU in float32": model_checks.run_checks(),
            f"Pruning and gating on {device}": model_checks.pruning(),
        }
        for heading, checks in sections.items():
            show(heading)
            for title, check in checks:
                finding = findings.run(title, check)
                show(str(finding))
                counts[finding.status] += 1
    tally = f"{counts['ok']} ok, {counts['skipped']} skipped, {counts['FAILED']} failed"
    show(f"\n{tally}, on {device}, in {time.monotonic() - start:.0f} s")
    return counts["FAILED"] == 0
