"""A clip of audio, which is identified by a hash of its bytes and decoded only when it is needed."""

import hashlib
import io
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, total_ordering
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError, SettingError

RATE = 16_000  # samples per second
# The formats that may be opened. A playlist is not among them, as it could make FFmpeg open other files or addresses.
CONTAINERS = "wav,w64,flac,mp3,ogg,mov,matroska,aac,aiff,caf,au,amr,asf,nistsphere,wv"
UNKNOWN_SIZE = 2**31 - 2**16  # a WAV file that was streamed states this size in its header, or more
KEY_LENGTH = 24
LEAD_IN_S = 0.5  # decoded before a segment, as a compressed frame depends on earlier ones
MAX_CACHED_SEGMENTS = 32  # in memory, so that a timed batch is not cut again in every round


@dataclass(frozen=True)
class Extent:
    """A file's length, and its samples per second."""

    seconds: float
    rate: int


@total_ordering
class Audio:
    """A clip in a file or in memory. Clips are compared and ordered by the hash of their content."""

    def __init__(self, source: Path | bytes, key: str, name: str, place: str) -> None:
        """Describe a clip. `key` is the hash of its content, and `place` names the clip's row in messages."""
        self._source = source
        self.key = key
        self.name = name
        self.place = place

    def __str__(self) -> str:
        """Return the text that stands for the clip. It must never change, as baselines are stored under its hash."""
        return f"audio:{self.key}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Audio) and other.key == self.key

    def __lt__(self, other: "Audio") -> bool:
        return self.key < other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def read(self) -> bytes:
        """Return the file's content. Raise an error if it is no longer the content that was hashed."""
        try:
            content = self._source if isinstance(self._source, bytes) else self._source.read_bytes()
        except OSError as error:
            raise self._unusable_error(f"cannot be read ({error.strerror})") from None
        if hashed(content) != self.key:
            raise self._changed_error()
        return content

    def samples(self, rate: int = RATE) -> Any:
        """Decode the clip to a float32 array of one channel, which is the mean of all its channels."""
        import numpy as np

        av = _import_av()
        content = self.read()
        if not content:
            raise self._unusable_error("is empty")
        if _is_truncated_wav(content):
            raise self._unusable_error("is shorter than its header says")

        resampler = av.AudioResampler("fltp", rate=rate)  # float32 [channels, time]
        with self._open(content) as file:
            frames = []
            for frame in file.decode(audio=0):
                frames += resampler.resample(frame)
            frames += resampler.resample(None)  # flushes the resampler
            parts = [frame.to_ndarray().mean(0) for frame in frames]
        if not any(len(part) for part in parts):
            raise self._unusable_error("is empty")

        samples = np.concatenate(parts)
        if not np.isfinite(samples).all():
            raise self._unusable_error("is damaged, as some samples are not numbers")
        return samples

    @cached_property
    def seconds(self) -> float:
        return len(self.samples()) / RATE

    def extent(self) -> Extent:
        """Return the file's length and rate. The length is taken from its packets, as a header's may be a guess."""
        with self._open(self._source) as file:
            stream = file.streams.audio[0]
            ends = (packet.pts + (packet.duration or 0) for packet in file.demux(stream) if packet.pts is not None)
            ticks = max(ends) - (stream.start_time or 0)
            return Extent(float(ticks * stream.time_base), stream.codec_context.sample_rate)

    @contextmanager
    def _open(self, source: Path | bytes) -> Iterator[Any]:
        """Open the source with PyAV. An error in opening or decoding it is reported as a damaged clip."""
        av = _import_av()
        try:
            with (
                io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as content,
                av.open(content, "r", options={"format_whitelist": CONTAINERS}) as file,
            ):
                yield file
        except (av.FFmpegError, ValueError, IndexError, OSError):
            raise self._unusable_error("is damaged, or is not audio") from None

    def _changed_error(self) -> NashError:
        return NashError(f"{self.place}: the clip {self.name} changed during the run. Run again.")

    def _unusable_error(self, problem: str) -> NashError:
        return NashError(f"{self.place}: the clip {self.name} {problem}. Replace it, or remove that row.")


class Segment(Audio):
    """The part of a recording between two times, in seconds. It is read as a WAV file of just that part."""

    def __init__(self, recording: Audio, start: float, end: float) -> None:
        times = f"{start:.3f}-{end:.3f}"
        key = hashed(f"{recording.key} {times}".encode())
        super().__init__(recording._source, key, f"{recording.name} {times} s", recording.place)
        self._start = round(start, 3)
        self._end = round(end, 3)
        self._modified = self._modification_time()

    def read(self) -> bytes:
        """Return the segment as a 16-bit WAV file, with the recording's rate and channels.

        Raise an error if the recording's file was modified after this segment was made.
        """
        if self._modification_time() != self._modified:
            raise self._changed_error()
        return _as_wav(self)

    def _modification_time(self) -> int | None:
        """Return when the recording's file was last modified, or None for a recording in memory."""
        try:
            return None if isinstance(self._source, bytes) else self._source.stat().st_mtime_ns
        except OSError as error:
            raise self._unusable_error(f"cannot be read ({error.strerror})") from None

    def _decode(self) -> tuple[Any, int]:
        """Seek to the segment and decode it. Return its samples, as int16 [time, channels], and their rate."""
        import numpy as np

        resampler = _import_av().AudioResampler("s16")  # int16, with the channels interleaved
        with self._open(self._source) as file:
            first_frame = next(file.decode(audio=0), None)
        if first_frame is None:
            raise self._unusable_error("is empty")

        # The recording's clock need not start at zero.
        origin = first_frame.time or 0.0
        start_time = origin + self._start
        end_time = origin + self._end
        with self._open(self._source) as file:
            stream = file.streams.audio[0]
            if self._start > LEAD_IN_S:
                file.seek(int((start_time - LEAD_IN_S) / stream.time_base), stream=stream)
            frames = []
            for frame in file.decode(stream):
                if frame.time >= end_time:
                    break
                frames.append(frame)
            int16_frames = []
            for frame in frames:
                int16_frames += resampler.resample(frame)
        if not int16_frames:
            raise self._unusable_error("is empty")

        samples = np.concatenate([frame.to_ndarray().reshape(frame.samples, -1) for frame in int16_frames])
        lead_in = max(0, round((start_time - frames[0].time) * first_frame.rate))
        length = round((self._end - self._start) * first_frame.rate)
        return samples[lead_in : lead_in + length], first_frame.rate


@lru_cache(MAX_CACHED_SEGMENTS)
def _as_wav(segment: Segment) -> bytes:
    samples, rate = segment._decode()
    return wav_file(samples, rate)


def _is_truncated_wav(content: bytes) -> bool:
    """Return whether this is a WAV file that is shorter than its header says."""
    stated_size = int.from_bytes(content[4:8], "little")
    return content[:4] == b"RIFF" and len(content) < stated_size < UNKNOWN_SIZE


def wav_file(samples: Any, rate: int) -> bytes:
    """Return the content of a WAV file, for int16 samples [time, channels]."""
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setnchannels(samples.shape[1])
        file.setsampwidth(samples.itemsize)
        file.setframerate(rate)
        file.writeframes(samples.tobytes())
    return content.getvalue()


def hashed(content: bytes) -> str:
    """Return the key of a clip with this content."""
    return hashlib.sha256(content).hexdigest()[:KEY_LENGTH]


def hashed_file(path: Path) -> str:
    """Return what `hashed` gives for the file's content, without holding a long recording in memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:KEY_LENGTH]


def _import_av() -> Any:
    """Import PyAV, or say how to install it."""
    try:
        import av
    except ImportError:
        raise SettingError("Audio needs PyAV, which is not installed. Run: pip install av") from None
    return av
