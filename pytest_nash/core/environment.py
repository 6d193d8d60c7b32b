"""Where a run takes place, found once at its start."""

from dataclasses import dataclass, field

from pytest_nash.core.effort import EFFORTS, Effort

Hardware = dict[str, str | int]  # cpu, threads, and gpu if one is used
TIMEOUT_S = 120.0
CONCURRENCY = 8


@dataclass(frozen=True)
class Environment:
    """The device, the hardware and the effort level of a run."""

    device: str  # cpu or cuda:N
    hardware: Hardware
    timed_hardware: Hardware  # during timing, when a worker has all the threads instead of its share
    effort_name: str
    timeout: float = TIMEOUT_S  # in seconds, for one answer of a server or a program
    concurrency: int = CONCURRENCY  # requests that a server gets at once
    earlier_hardware: Hardware = field(default_factory=dict)  # as baselines before revision 2 name it

    @property
    def effort(self) -> Effort:
        return EFFORTS[self.effort_name]
