"""Suites of clips, from files as people save them to a verdict."""

import json
import shutil
import sys

import numpy as np
import pytest

from pytest_nash.core.errors import NashError
from pytest_nash.core.estimate import Estimate
from pytest_nash.gate import quality_floor
from pytest_nash.pruning import latency_probe
from pytest_nash.search.measuring import Meter
from pytest_nash.suite.guessing.guess import guess
from pytest_nash.suite.loader import load_suite
from tests import tiny_families
from tests.project import ROOT, jsonl
from tests.search.test_search import TABLE
from tests.server import parquet
from tests.suite.audio_files import encoded
from tests.tiny_families import clip, tones, wav

SUITE = """\
nash: 1
data: {files: {train: data/train.jsonl, validation: data/validation.jsonl}}
audio: clip
languages: {source: de}
metrics: [cer]
normalize: false
generation: {max_new_tokens: 5}
"""
PROGRAM = """\
import base64, json, sys
for line in sys.stdin:
    print(json.dumps({"outputs": [str(len(base64.b64decode(clip))) for clip in json.loads(line)["audio"]]}), flush=True)
"""


@pytest.mark.parametrize(
    ("container", "codec", "rate"),
    [
        *(("wav", "pcm_s24le", 44_100), ("wav", "pcm_mulaw", 8000), ("flac", "flac", 22_050)),
        # PyAV 19.2 reads an MP3 of 44.1 kHz, but fails to write one of this length at its default bit rate.
        *(("mp3", "mp3", 48_000), ("mp4", "aac", 48_000), ("ogg", "libopus", 48_000), ("webm", "libopus", 48_000)),
    ],
)
def test_any_format_rate_and_channels_give_the_same_sound(container, codec, rate):
    found, wanted = clip(encoded(tones(0, 2, rate), container, codec, rate)).samples(), tones(0, 2)
    assert found.dtype == np.float32 and abs(len(found) - len(wanted)) < 800
    ours, theirs = (np.abs(np.fft.rfft(each[4000:20_000])) for each in (found, wanted))
    assert np.linalg.norm(ours - theirs) < 0.1 * np.linalg.norm(theirs)


def test_channels_are_averaged_exactly():
    left = (tones(0) * 2**14).round() / 2**14
    assert np.array_equal(clip(wav(np.stack([left, 0 * left], 1))).samples(), left / 2)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "is empty"),
        (wav(np.zeros(0)), "is empty"),
        (b"version https://git-lfs" * 9, "is damaged"),
        (wav(tones(0))[:5000], "is shorter than its header says"),
        (encoded(tones(0, 2, 16_000), "flac", "flac", 16_000)[:20_000], "is damaged"),
        (b"ffconcat version 1.0\nfile other.wav\n", "is damaged"),
    ],
    ids=["no bytes", "no samples", "text", "cut wav", "cut flac", "playlist"],
)
def test_a_bad_clip_names_its_row(content, problem, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(wav(tones(0)))
    with pytest.raises(NashError, match=f"row 1: the clip clip {problem}"):
        clip(content).samples()


@pytest.fixture
def speech(empty_project, tmp_path):
    tiny_families.save("whisper", empty_project.path / "tiny", tmp_path)
    (clips := empty_project.path / "suites/data/clips").mkdir(parents=True)
    for seed in range(14):
        (clips / f"{seed}.wav").write_bytes(wav(tones(seed, seconds=1.5 if seed < 2 else 0.6)))
    for split, seeds in (("validation", range(6)), ("train", range(5, 14))):
        empty_project.write(f"suites/data/{split}.jsonl", jsonl({"clip": f"clips/{seed}.wav"} for seed in seeds))
    empty_project.write("suites/speech.yaml", SUITE)
    return empty_project


def test_a_clip_that_was_not_fetched_says_how_to(speech):
    speech.write("suites/data/clips/1.wav", "version https://git-lfs.github.com/spec/v1")
    assert "1.wav is a Git LFS pointer" in speech.quality("--nash-method=none").text


def test_whisper_is_pruned_gated_timed_and_exported(speech, clock, monkeypatch):
    monkeypatch.setattr(quality_floor, "LOWEST_UNASKED", 0)  # a pruned random model keeps little of its score
    run = speech.run("--sparsity=0.4", "--nash-update")
    assert run.code == 0 and len(speech.baselines()) == 2, run.text
    assert "clips were cut" not in run.text and "left 1 row(s) out of training" in run.text
    assert speech.nash("export", "report", "--out=shipped", "--format=ctranslate2").exit_code == 0
    converted = speech.run("--nash-candidate=shipped", folder="converted")
    assert converted.results[0]["metrics"]["cer"]["pruned"] == run.results[0]["metrics"]["cer"]["pruned"]
    assert "cannot be fine-tuned here" in speech.quality("--nash-method=cofi").text


def test_whisper_is_pruned_and_reported_on_segments_with_silence(speech):
    segment = {"offset": 0.1, "duration": 0.3}
    rows = [{"clip": f"clips/{seed}.wav", **segment, "text": "bal" if seed % 5 else ""} for seed in range(14)]
    speech.write("suites/data/validation.jsonl", jsonl(rows[:6]))
    speech.write("suites/data/train.jsonl", jsonl(rows[5:]))
    speech.write("suites/speech.yaml", f"{SUITE}reference: text")
    run = speech.quality("--sparsity=0.4", "--nash-update")
    assert run.code == 0 and "clips were cut" not in run.text and "left 1 row(s) out of training" in run.text, run.text
    lines = (speech.path / "report" / run.results[0]["examples_file"]).read_text().splitlines()
    silent = {row["input"] for row in map(json.loads, lines) if row["references"] == [""]}
    assert silent == {"[clips/0.wav 0.100-0.400 s]", "[clips/5.wav 0.100-0.400 s]"}


def test_whisper_is_searched(speech, monkeypatch):
    speech.write("suites/data/validation.jsonl", jsonl({"clip": "clips/2.wav", "id": row} for row in range(20)))
    monkeypatch.setattr(Meter, "speedup", lambda self, suite, model, *rest, **more: Estimate(*[2.0] * 3))
    monkeypatch.setattr(latency_probe, "measure_even", lambda *args: TABLE)
    result = speech.nash(
        "search", "suites", "--nash-model=tiny", "--nash-cache=cache", "--out=fast", "--keep=0.05", "--trials=1"
    )
    assert result.exit_code == 0 and "pruned to" in result.output, result.output
    assert "extractor(audio" in (speech.path / "fast/model/README.md").read_text()


def test_rows_are_keyed_by_their_bytes_in_any_form(speech):
    def keys():
        speech.quality("--nash-method=none")
        [file] = speech.path.glob("report/examples/*")
        return sorted(json.loads(line)["key"] for line in file.read_text().splitlines())

    before, clips = keys(), speech.path / "suites/data/clips"
    rows = [{"clip": {"bytes": (clips / f"{seed}.wav").read_bytes(), "path": None}} for seed in range(6)]
    (clips / "0.wav").write_bytes(wav(tones(99)))
    assert len(set(keys()) - set(before)) == 1
    (clips.parent / "validation.parquet").write_bytes(parquet(rows))
    speech.write("suites/speech.yaml", SUITE.replace("validation.jsonl", "validation.parquet"))
    assert keys() == before
    assert "input      clip" in speech.nash("init", "--validation", "suites/data/validation.parquet").output
    assert load_suite(speech.path / "suites/validation.yaml").spec.audio == "clip"


@pytest.mark.parametrize(
    ("header", "inputs", "audio"),
    [
        ("file,dialogue,summary", [], None),
        ("file,dialogue,summary", ["file"], "file"),
        ("file,text,audio", [], "audio"),
    ],
)
def test_init_takes_clips_for_the_input_unless_the_texts_make_a_task(tmp_path, header, inputs, audio):
    (tmp_path / "rows.csv").write_text(f"{header}\na.wav,some words,{'b.wav' if audio == 'audio' else 'few'}\n")
    assert guess(tmp_path / "rows.csv", inputs).audio == audio


def test_faults_of_a_suite_with_audio(speech, folders):
    assert "does not take" in speech.quality("--nash-method=none", model=folders["t5"]).text
    speech.write("suites/speech.yaml", f'{SUITE}prompt: "say {{clip}}"')
    assert "takes audio and no prompt" in speech.quality("--nash-method=none").text
    speech.write("suites/speech.yaml", SUITE)
    (speech.path / "suites/data/clips/3.wav").write_bytes(b"noise" * 99)
    assert "validation.jsonl:4: the clip clips/3.wav is damaged" in speech.quality("--nash-method=none").text
    shutil.rmtree(speech.path / "suites/data/clips")
    run = speech.quality("--nash-method=none")
    assert run.code and "validation.jsonl:1: the clip" in run.text and "0.wav is missing" in run.text


def test_a_program_gets_each_file(speech):
    speech.write("size.py", PROGRAM)
    run = speech.quality("--nash-method=none", model=f"command:{sys.executable} size.py")
    lines = (speech.path / "report" / run.results[0]["examples_file"]).read_text().splitlines()
    written = {row["input"]: row["pruned"] for row in map(json.loads, lines)}
    assert written["[clips/0.wav]"] == str(len(wav(tones(0, 1.5))))


@pytest.mark.parametrize("name", ["wmt", "speech", "reasoning"])
def test_init_copies_an_example(empty_project, name):
    assert empty_project.nash("init", f"--example={name}").exit_code == 0
    copied = load_suite(empty_project.path / f"suites/{name}.yaml")
    assert copied.spec == load_suite(ROOT / f"examples/{name}.yaml").spec
    assert "nothing is overwritten" in empty_project.nash("init", f"--example={name}").output
