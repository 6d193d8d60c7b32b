"""A clip of audio, which is known by a hash of its bytes and decoded only when it is needed."""

import hashlib
import io
from functools import cached_property, total_ordering
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError, SettingError

RATE = 16_000
# A playlist could make FFmpeg open other files, or addresses.
CONTAINERS = "wav,w64,flac,mp3,ogg,mov,matroska,aac,aiff,caf,au,amr,asf,nistsphere,wv"
UNKNOWN_SIZE = 2**31 - 2**16  # or more, in a WAV file that was streamed


@total_ordering
class Audio:
    def __init__(self, source: Path | bytes, key: str, name: str, place: str) -> None:
        """`key` is the `hashed` content, and `place` the row's."""
        self._source, self.key, self.name, self.place = source, key, name, place

    def __str__(self) -> str:
        """Baselines are stored under hashes of this, so it must never change."""
        return f"audio:{self.key}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Audio) and other.key == self.key

    def __lt__(self, other: "Audio") -> bool:
        return self.key < other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def read(self) -> bytes:
        """The file's content."""
        try:
            content = self._source if isinstance(self._source, bytes) else self._source.read_bytes()
        except OSError as error:
            raise self._unusable(f"cannot be read ({error.strerror})") from None
        if hashed(content) != self.key:
            raise NashError(f"{self.place}: the clip {self.name} changed during the run. Run again.")
        return content

    def samples(self, rate: int = RATE) -> Any:
        """A float32 array of one channel, the mean of all."""
        import numpy as np

        av, content = _library(), self.read()
        if not content:
            raise self._unusable("is empty")
        if content[:4] == b"RIFF" and len(content) < int.from_bytes(content[4:8], "little") < UNKNOWN_SIZE:
            raise self._unusable("is shorter than its header says")
        resampler = av.AudioResampler("fltp", rate=rate)
        try:
            with av.open(io.BytesIO(content), options={"format_whitelist": CONTAINERS}) as file:
                frames = [part for frame in file.decode(audio=0) for part in resampler.resample(frame)]
                parts = [frame.to_ndarray().mean(0) for frame in (*frames, *resampler.resample(None))]
        except (av.FFmpegError, ValueError, IndexError, OSError):
            raise self._unusable("is damaged, or is not audio") from None
        if not sum(map(len, parts)):
            raise self._unusable("is empty")
        if not np.isfinite(samples := np.concatenate(parts)).all():
            raise self._unusable("is damaged, as some samples are not numbers")
        return samples

    @cached_property
    def seconds(self) -> float:
        return len(self.samples()) / RATE

    def _unusable(self, problem: str) -> NashError:
        return NashError(f"{self.place}: the clip {self.name} {problem}. Replace it, or remove that row.")


def hashed(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def _library() -> Any:
    try:
        import av
    except ImportError:
        raise SettingError("Audio needs PyAV, which is not installed. Run: pip install av") from None
    return av
