"""Manifests whose rows are parts of a recording, and those that only look so."""

import io
import os
import wave

import numpy as np
import pytest

from pytest_nash.core.audio import Audio, Segment, hashed
from pytest_nash.core.errors import NashError
from pytest_nash.suite.examples import validation_sample
from pytest_nash.suite.loader import load_suite
from pytest_nash.suite.sources import find_source
from tests.project import jsonl
from tests.suite.audio_files import encoded
from tests.tiny_families import clip, tones, wav


def sweep(seconds, rate):
    """No two moments of it sound alike."""
    time = np.arange(seconds * rate) / rate
    return np.sin(2 * np.pi * (200 + 60 * time) * time) / 2


@pytest.fixture
def heard(tmp_path):
    """Reads rows whose clips are `talk.wav`, of 6 seconds, or `0.wav` to `2.wav`, of 2.4."""
    (tmp_path / "talk.wav").write_bytes(wav(sweep(6, 16_000)))
    for seed in range(3):
        (tmp_path / f"{seed}.wav").write_bytes(wav(tones(seed, 2.4)))

    def read(rows, keys="", audio="clip", file=None):
        rows = [{audio: file or f"{n}.wav", "text": f"row {n}"} | row for n, row in enumerate(rows)]
        (tmp_path / "rows.jsonl").write_text(jsonl(rows))
        data = f"data: {{files: {{validation: rows.jsonl}}, {keys}}}"
        (tmp_path / "s.yaml").write_text(f"nash: 1\n{data}\naudio: {audio}\nreference: text\nmetrics: [wer]")
        suite = load_suite(tmp_path / "s.yaml")
        source = find_source(suite, "auto", True, None)
        examples = validation_sample(suite, source, "whisper", 99).examples
        return sorted(examples, key=lambda example: example.targets), source.reading

    return read


@pytest.mark.parametrize(
    ("container", "codec", "rate"),
    [
        ("wav", "pcm_s24le", 44_100),
        ("flac", "flac", 22_050),
        ("mp3", "mp3", 22_050),
        ("mp4", "aac", 16_000),
        ("adts", "aac", 16_000),
        ("ogg", "libopus", 48_000),
        ("webm", "libopus", 48_000),
    ],
)
def test_a_segment_is_that_part_of_the_decoded_recording(container, codec, rate):
    recording = clip(encoded(sweep(5, rate), container, codec, rate))
    whole = recording.samples()
    assert recording.extent().seconds == pytest.approx(len(whole) / 16_000, abs=0.1)
    assert recording.extent().rate == rate
    for start, end in ((0, 0.5), (0.3, 1), (3.24, 4.5)):
        found = Segment(recording, start, end).samples()
        assert len(found) == round(16_000 * (end - start))
        at = round(16_000 * start)
        shifts = range(-16, 17) if container == "webm" else [0]  # whose times are whole milliseconds
        errors = (found[99:-99] - whole[at + shift + 99 :][: len(found) - 198] for shift in shifts)
        assert min(error.std() for error in errors) < 0.03


def test_a_segment_is_a_wav_file_for_which_little_is_read(tmp_path, monkeypatch):
    class Counted(io.FileIO):
        total = 0

        def read(self, size):
            Counted.total += size
            return super().read(size)

    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 300 * 16_000)
    content = wav(samples)
    file = tmp_path / "long.wav"
    file.write_bytes(content)
    segment = Segment(Audio(file, hashed(content), "long.wav", "row 1"), 250, 251)
    with monkeypatch.context() as patch:
        patch.setattr(type(file), "open", lambda path, mode: Counted(path))
        assert segment.read() == wav(samples[250 * 16_000 : 251 * 16_000])
    assert 0 < Counted.total < len(content) / 5
    os.utime(file, (0, 0))
    with pytest.raises(NashError, match="changed during the run"):
        segment.read()


def test_a_segment_keeps_the_rate_and_the_channels():
    with wave.open(io.BytesIO(Segment(clip(encoded(sweep(5, 8000), "flac", "flac", 8000)), 1, 3).read())) as file:
        assert (file.getframerate(), file.getnchannels(), file.getnframes()) == (8000, 2, 16_000)


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        ([{"offset": 0, "duration": 1}, {"offset": 1, "duration": 2.5}, {"offset": 4, "duration": 2}], ""),
        ([{"duration": 1}, {"offset": 1, "duration": 2.5}, {"offset": 4}], ""),
        ([{"start": "0", "end": "1"}, {"start": "1", "end": "3.5"}, {"start": "4", "end": "6.4"}], ""),
        ([{"start": 0, "duration": 1}, {"start": 1, "duration": 2.5}, {"start": 4, "duration": 2}], ""),
        ([{"Start Time": f"0:0{a}", "End Time": f"00:00:0{b}"} for a, b in ((0, 1), (1, 3.5), (4, 6))], ""),
        ([{"start": a, "end": b} for a, b in ((0, 1000), (1000, 3500), (4000, 6000))], ""),
        ([{"start": a, "stop": b} for a, b in ((0, 16_000), (16_000, 56_000), (64_000, 96_000))], ""),
        ([{"at": [0, 10]}, {"at": [10, 35]}, {"at": [40, 60]}], "times: {start: at.0, end: at.1, per_second: 10}"),
    ],
    ids=["nemo", "left out", "text", "duration", "clock", "milliseconds", "samples", "named"],
)
def test_each_row_hears_its_segment(heard, tmp_path, rows, keys):
    examples, _ = heard(rows, keys, file="talk.wav")
    whole = clip((tmp_path / "talk.wav").read_bytes()).samples()
    for example, (start, end) in zip(examples, ((0, 16_000), (16_000, 56_000), (64_000, 96_000)), strict=True):
        assert np.array_equal(example.audio.samples(), whole[start:end])
    assert len({example.audio.key for example in examples}) == 3


@pytest.mark.parametrize(
    ("row", "audio"),
    [({"start": 0.5, "end": 1.5}, "clip"), ({"offset": 1, "duration": 1}, "clip"), ({"duration": 1}, "audio_filepath")],
)
def test_a_recording_may_have_one_segment(heard, row, audio):
    examples, _ = heard([row] * 3, audio=audio)
    assert [example.audio.seconds for example in examples] == [1] * 3


@pytest.mark.parametrize(
    ("rows", "audio"),
    [
        ([{"duration": 2.4}, {"duration": 2.3}, {"duration": 2.47}], "audio_filepath"),
        ([{"duration": 2}] * 3, "audio_filepath"),
        ([{"duration": 2400}] * 3, "audio_filepath"),
        ([{"duration": 1}] * 3, "clip"),
        ([{"offset": 0, "duration": 2.39}] * 3, "clip"),
        ([{"offset": start, "duration": 2.4} for start in (0, 0.5, 71.2)], "audio_filepath"),
        ([{"start": start, "end": start + 2.4} for start in (0, 0.5, 71.2)], "clip"),
        ([{"start": start, "end": start + 2.0} for start in (0.2, 9.5, 71.2)], "clip"),
        ([{"start": 0, "end": 1}, {"start": 1, "end": 2}, {"start": 0, "end": 2}], "clip"),
        ([{"clip": "0.wav", "start": start, "end": start + 9} for start in (0, 12, 30)], "clip"),
        ([{"start": "2024-03-01", "end": "2024-03-02"}] * 3, "clip"),
    ],
    ids=[
        *("lengths", "whole seconds", "milliseconds", "no offset", "from 0", "cut already", "cut, with ends"),
        *("cut, with margins", "words", "characters", "dates"),
    ],
)
def test_columns_that_are_no_segments_change_nothing(heard, tmp_path, rows, audio):
    examples, reading = heard(rows, audio=audio)
    assert examples == heard(rows, "segments: false", audio)[0]
    assert all(example.audio.key == hashed((tmp_path / example.audio.name).read_bytes()) for example in examples)
    assert not any("were cut" in notice for notice in reading.notices)


@pytest.mark.parametrize(
    ("offset", "message"), [(7, "7 s to 8 s is no part of talk.wav, which lasts 6 s"), ("soon", "'soon' is no time")]
)
def test_a_segment_that_is_not_there_names_its_row(heard, offset, message):
    rows = [{"offset": start, "duration": 1} for start in (0, 1, offset)]
    with pytest.raises(NashError, match=f"rows.jsonl:3: {message}"):
        heard(rows, file="talk.wav")
    assert len(heard(rows, "segments: false", file="talk.wav")[0]) == 3


def test_the_clips_folder_of_common_voice_is_searched_second(heard, tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "1.wav").rename(tmp_path / "clips/1.wav")
    (tmp_path / "clips/0.wav").write_bytes(wav(tones(9, 1)))
    assert [example.audio.seconds for example in heard([{}, {}])[0]] == [2.4, 2.4]
