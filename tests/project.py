"""A user's project in a temporary folder, and runs of pytest in it."""

import json
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from pytest_nash.commands import app as cli
from pytest_nash.core.decoding import Decoding
from pytest_nash.models import checkpoint
from tests import tiny

ROOT = Path(__file__).parents[1]
SUITE = """\
nash: 1
data:
  files: {train: train.jsonl, validation: validation.jsonl}
prompt: "{text}"
reference: target
metrics: [rougeL]
generation: {max_new_tokens: 6}
"""


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@cache
def toy_rows(model):
    """The references are the model's own outputs, so it scores 1, and any harm to it shows."""
    dense, texts = checkpoint.load(model), tiny.texts(56)
    outputs = tiny.outputs(dense, texts, Decoding(max_new_tokens=6))
    rows = [{"id": f"row{i}", "text": texts[i], "target": output.text} for i, output in enumerate(outputs)]
    return [row for row in rows if row["target"]]


@dataclass
class Run:
    outcome: pytest.RunResult
    results: list

    @property
    def code(self):
        return self.outcome.ret

    @property
    def text(self):
        return f"{self.outcome.stdout}\n{self.outcome.stderr}"

    @property
    def verdicts(self):
        return [result["verdict"] for result in self.results]

    @property
    def substance(self):
        """What no way of splitting a run may change."""
        return [
            (row["id"], row["verdict"], row.get("metrics"), row.get("losses"), row["checks"]) for row in self.results
        ]


class Project:
    def __init__(self, pytester):
        self.pytester, self.path = pytester, pytester.path
        self.layers = 4  # in each stack of the toy model

    def add_toy(self, model):
        shutil.copytree(model, self.path / "tiny")
        self.layers = json.loads((model / "config.json").read_text())["num_layers"]
        self.write("suites/train.jsonl", jsonl(toy_rows(model)[:16]))
        self.write("suites/validation.jsonl", jsonl(toy_rows(model)[16:]))
        self.suite()

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text, encoding="utf-8")

    def suite(self, extra="", name="toy", **replacements):
        text = SUITE
        for key, value in replacements.items():
            line = next(line for line in text.splitlines() if line.strip().startswith(f"{key}:"))
            text = text.replace(line.strip(), f"{key}: {value}")
        self.write(f"suites/{name}.yaml", f"{text}{extra}\n")

    def sharing_suite(self, name):
        """One that gates `toy`'s pruned model."""
        self.suite("calibrate_on: toy", name=name, files="{validation: validation.jsonl}", prompt='"bal {text}"')

    def run(self, *args, model="tiny", device="cpu", folder="report", suites=("suites",)):
        shutil.rmtree(self.path / folder, ignore_errors=True)
        options = [f"--nash-report={folder}", "--nash-cache=cache", f"--nash-device={device}"]
        options += [f"--nash-model={model}"] if model else []
        outcome = self.pytester.runpytest_inprocess(
            "-p", "pytest_nash.plugin", *options, *args, *suites, no_reraise_ctrlc=True
        )
        report = self.path / folder / "results.json"
        return Run(outcome, json.loads(report.read_text())["results"] if report.exists() else [])

    def quality(self, *args, **options):
        return self.run("-k", "quality", *args, **options)

    def speed(self, *args, **options):
        return self.run("-k", "speed", *args, **options)

    def nash(self, *args):
        return CliRunner().invoke(cli.app, args, catch_exceptions=False)

    def damage(self, folder="tiny"):
        """Save the project's model with much noise in its decoder."""
        model = tiny.model("flan-t5", num_layers=self.layers)
        for block in model.decoder.block:
            weight = block.layer[-1].DenseReluDense.wo.weight
            weight.add_(torch.randn_like(weight))
        tiny.save(self.path / folder, model)

    def baselines(self):
        return {file: file.read_bytes() for file in sorted(self.path.glob("baselines/*/*/*"))}

    def stored_column(self, name):
        """Return a column of the one baseline that is stored."""
        [content] = map(json.loads, self.baselines().values())
        return [line[content["columns"].index(name)] for line in content["rows"].values()]

    def edit_baseline(self, edit):
        [file] = self.baselines()
        content = json.loads(file.read_text())
        edit(content)
        file.write_text(json.dumps(content))
        return file


class ScriptedProject(Project):
    """Each row's input is its number and a few words, and is its reference too."""

    def __init__(self, pytester, models):
        super().__init__(pytester)
        self.models, texts = models, [f"{row} {text}" for row, text in enumerate(tiny.texts(40))]
        self.rows = [{"text": text, "target": text, "half": row // 20} for row, text in enumerate(texts)]
        self.options = ["-p", "tests.scripted", "--nash-model=script:dense", "--nash-candidate=script:candidate"]
        self.write("suites/validation.jsonl", jsonl(self.rows))
        self.suite()

    def suite(self, extra="", **replacements):
        super().suite(extra, **{"files": "{validation: validation.jsonl}"} | replacements)

    def damage(self):
        """Make the candidate leave out its last word."""
        self.models["candidate"] = lambda text: text.rpartition(" ")[0]

    def run(self, *args, **options):
        return super().run(*self.options, *args, model=None, **options)
