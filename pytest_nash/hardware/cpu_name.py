"""The processor's name, by which speed baselines are told apart."""

import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

CPUINFO = Path("/proc/cpuinfo")
INTEL_FAMILY = "6"  # a model number never repeats within this family
PRODUCT_NUMBER = re.compile(r"\b\d\w{3}")  # as in EPYC 7R13 and Ryzen 9 7950X


def full() -> str:
    """Return the short name, followed by whatever tells apart the processors that share it."""
    return ", ".join([short(), *_details()])


def short() -> str:
    """Return the processor's name and model number. Virtual machines give one name to many generations."""
    fields = dict(_fields())
    if "model name" in fields and "model" in fields:
        return f"{fields['model name']} (model {fields['model']})"
    return platform.processor() or platform.machine()


def _details() -> list[str]:
    """Return what tells this processor from others that have the same short name."""
    fields = dict(_fields())
    if "CPU part" in fields:  # ARM, which may mix kinds of core
        parts = sorted({value for key, value in _fields() if key == "CPU part"})
        return [f"implementer {fields.get('CPU implementer')}", f"part {'+'.join(parts)}"]
    if platform.system() == "Darwin":
        return _mac_brand()
    family = fields.get("cpu family", INTEL_FAMILY)
    if family == INTEL_FAMILY or PRODUCT_NUMBER.search(fields.get("model name", "")):
        return []
    return [f"family {family}"]


def _mac_brand() -> list[str]:
    with suppress(OSError, subprocess.CalledProcessError):
        brand = subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True)
        return [brand.strip()]
    return []


@cache
def _fields() -> list[tuple[str, str]]:
    """Return the keys and values of /proc/cpuinfo, for all cores. The list is empty if the file cannot be read."""
    with suppress(OSError):
        return re.findall(r"^(.+?)\s*: (.*)$", CPUINFO.read_text(), re.MULTILINE)
    return []
