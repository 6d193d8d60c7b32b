"""Finding and starting llama.cpp's programs."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from pytest_nash.backends.external.child import Child
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.hardware.device import is_gpu

SERVER = "llama-server"
INSTALL = "Run `conda install -c conda-forge llama.cpp` or `brew install llama.cpp`"
VERSION_TIMEOUT_S = 60


def find(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise SettingError(f"A GGUF file needs llama.cpp's {name}, which is not on PATH. {INSTALL}.")
    return str(Path(path).absolute())


@cache
def build(program: str) -> str:
    """Return what the program at this path says of its version."""
    try:
        done = subprocess.run(
            [program, "--version"], capture_output=True, text=True, errors="replace", timeout=VERSION_TIMEOUT_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SettingError(f"{program} cannot be run ({error}). {INSTALL}.") from None
    lines = (done.stdout + done.stderr).strip().splitlines()
    versions = [line.removeprefix("version:").strip() for line in lines if line.startswith("version:")]
    if not versions:
        raise SettingError(
            f"{program} does not run ({lines[-1] if lines else f'exit code {done.returncode}'}). {INSTALL}."
        )
    return versions[0]


def device_options(device: str) -> list[str]:
    """Return the options that put the whole model on a device, so that a lack of room is an error."""
    if not is_gpu(device):
        return ["--device", "none", "--gpu-layers", "0"]
    return ["--device", f"CUDA{device.partition(':')[2] or 0}", "--gpu-layers", "9999"]


def start(name: str, options: Sequence[object], variables: Mapping[str, str] = {}, folder: Path | None = None) -> Child:
    """Start a program. It does not get the caller's `LLAMA_` variables, each of which would act as an option."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("LLAMA_")}
    return Child([find(name), *map(str, options)], folder, variables={**inherited, **variables})


def run(name: str, options: Sequence[object], folder: Path) -> None:
    """Run a program to its end, in a folder. Raise if it fails."""
    child = start(name, options, folder=folder)
    try:
        if child.process.wait():
            raise NashError(f"{name} ended with exit code {child.process.returncode}.{child.stderr_tail()}")
    finally:
        child.kill()
