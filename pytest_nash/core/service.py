"""What a server can give that other models cannot: its own name for the model, and calls under load."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from pytest_nash.core.decoding import Decoding

if TYPE_CHECKING:
    from pytest_nash.core.model import Input

RETRIED = "the server failed a call that was then sent again"


@dataclass(frozen=True)
class TimedCall:
    """One timed answer to one batch."""

    seconds: float
    disturbance: str | None = None  # other work on the machine, which may have slowed the call
    first_token: float | None = None  # the seconds until a streamed reply's first token
    was_retried: bool = False  # if so, its times count for nothing
    is_empty: bool = False  # the reply had no token, or was refused. Its times count for nothing either
    load_share: float = 1  # of the requests in flight around it, the share that was not waiting to be sent again
    client_lagged: bool = False  # this process could not keep the requests in flight

    @property
    def counts(self) -> bool:
        return not self.was_retried and not self.is_empty


class Service(Protocol):
    """The server behind a model."""

    address: str  # the same for two spellings of one URL
    asked_name: str

    @property
    def retried_calls(self) -> int:
        """How many calls have been sent more than once."""

    @property
    def served_name(self) -> str | None:
        """What the server has said that its model is, or None if it has not said."""

    @property
    def may_be_an_alias(self) -> bool:
        """Whether the server may give `served_name` for several deployments that differ, as a gateway does."""

    @property
    def notices(self) -> Sequence[str]:
        """What a reader should know of this kind of server."""

    def time_calls(
        self, inputs: Sequence["Input"], decoding: Decoding, concurrency: int, streams: bool
    ) -> list[TimedCall]:
        """Time a call for each input, while `concurrency` requests are open."""
