"""Dividing a machine's GPUs between workers, without starting CUDA."""

import os

VISIBLE = "CUDA_VISIBLE_DEVICES"


def visible() -> list[str]:
    """Return the visible GPUs as the environment names them: by number or by UUID."""
    listed = os.environ.get(VISIBLE)
    if listed is None:
        return [str(number) for number in range(_installed_count())]
    names = []
    for entry in listed.split(","):
        name = entry.strip()
        if not name or name.startswith("-"):  # CUDA reads the list only up to an empty or negative entry
            break
        names.append(name)
    return names


def for_worker(place: int) -> str | None:
    """Return the GPU for the worker with this index on its machine, or None if there are no GPUs."""
    names = visible()
    return names[place % len(names)] if names else None


def _installed_count() -> int:
    """Return the number of GPUs that the driver reports, or 0 if there is no driver."""
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            return int(pynvml.nvmlDeviceGetCount())
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return 0
