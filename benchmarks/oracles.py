"""Translation's and speech's figures beside independent ones: python -m benchmarks.oracles DIR

Real systems' outputs go through the gate, and their scores are set beside the published ones, and their BLEU intervals
beside sacrebleu's bootstrap. Dense Whisper's transcripts are compared with those of transformers' `generate`.
DIR/wmt/oracle and DIR/speech/oracle hold those outputs, each with a published.json.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path

import transformers as hf
from faster_whisper import decode_audio
from sacrebleu import BLEU
from sacrebleu.significance import PairedTest

import pytest_nash
from benchmarks import common
from pytest_nash.loading.pretrained import quiet

EXAMPLES = Path(__file__).parents[1] / "examples"


class Column(pytest_nash.Model):
    """`column:FILE#NAME` answers a row's number with that column of the row."""

    def __init__(self, spec, environment):
        file, _, name = spec.location.rpartition("#")
        self.texts = [row[name] for row in read(Path(file))]

    def generate(self, inputs, decoding):
        return [self.texts[int(row.text)] for row in inputs]

    @classmethod
    def pytest_nash_backends(cls):
        return {"column": cls}


def read(file):
    return list(map(json.loads, file.read_bytes().splitlines()))


def gated(file, column, folder, **keys):
    rows = [row | {"number": str(number)} for number, row in enumerate(read(file))]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    suite = {"nash": 1, "data": {"files": {"validation": "rows.jsonl"}}, "prompt": "{number}", **keys}
    (folder / "oracle.yaml").write_text(json.dumps(suite))
    options = {"method": "none", "limit": len(rows), "cache": folder / "cache", "plugins": [Column]}
    return pytest_nash.evaluate(f"column:{file}#{column}", folder / "oracle.yaml", **options).metrics


def translation(oracle, folder):
    published, rows = json.loads((oracle / "published.json").read_bytes()), read(file := oracle / "outputs.jsonl")
    systems = [(system, [row[system] for row in rows]) for system in published]
    bleu = BLEU(references=[[row["refA"] for row in rows]])
    theirs = dict(zip(published, PairedTest(systems, {"BLEU": bleu}, None, "bs")()[1]["BLEU"], strict=True))
    for system, scores in published.items():
        for name, references in {"A": ["refA"], "all": ["refA", "refC", "refD"]}.items():
            found = gated(file, system, folder, reference=references, metrics=["bleu", "chrf"])
            for metric, score in found.items():
                yield f"{system}, {metric}-{name}", 100 * score.pruned, scores[f"{metric}-{name}"]
            if name == "A":
                estimate = found["bleu"].estimate
                yield f"{system}, half of BLEU's interval", 50 * (estimate.high - estimate.low), theirs[system].ci


def speech(oracle, folder):
    for name, line in json.loads((oracle / "published.json").read_bytes()).items():
        found = gated(
            oracle / f"{name}.jsonl", "hypothesis", folder, reference="reference", metrics="wer", normalize=False
        )
        yield f"{name}, WER", 100 * found["wer"].pruned, float(re.search(r"error_rate=([\d.]+)", line)[1])


def same_as_generate(name, data, clips, folder):
    options = {"method": "none", "data": data, "limit": clips, "cache": folder / "cache"}
    examples = pytest_nash.evaluate(name, EXAMPLES / "speech.yaml", **options).examples
    model, processor = (
        hf.WhisperForConditionalGeneration.from_pretrained(name),
        hf.WhisperProcessor.from_pretrained(name),
    )
    for example in examples:
        samples = decode_audio(str(data / "speech" / example["input"].strip("[]")))
        features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
        with quiet():  # or it warns of its length limits on every clip
            [tokens] = model.generate(features, language="en", max_new_tokens=128)
        text = processor.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        yield text.strip() == example["pruned"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda text: Path(text).resolve(), help="a folder of real rows")
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--clips", type=int, default=120)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        figures = [
            *translation(args.data / "wmt/oracle", Path(scratch)),
            *speech(args.data / "speech/oracle", Path(scratch)),
        ]
        common.table(["Figure", "The gate", "Independent"], [(name, f"{a:.5f}", f"{b:.5f}") for name, a, b in figures])
        if args.clips:
            same = list(same_as_generate(args.model, args.data, args.clips, Path(scratch)))
            print(f"{args.model} gave generate's text on {sum(same)} of {len(same)} clips")


if __name__ == "__main__":
    main()
