"""Summaries that people judged, and the metrics as a suite would score them."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

from pytest_nash.core.example import Example
from pytest_nash.core.metric import MetricSettings
from pytest_nash.core.model import Output
from pytest_nash.hardware import device
from pytest_nash.metrics.registry import built_in
from pytest_nash.runner.entailment import EntailmentModels
from pytest_nash.store.cache import Cache


@dataclass(frozen=True)
class Judged:
    example: Example
    system: str
    output: Output
    consistency: float
    split: str


def arguments(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with rows.jsonl and outputs.jsonl")
    return parser


def read(folder):
    """Return every system's outputs. Rows that name no split are dealt to `valid` and `test` in turn."""
    rows = [json.loads(line) for line in (folder / "rows.jsonl").read_text().splitlines()]
    splits = {row["id"]: row.get("split", "test" if place % 2 else "valid") for place, row in enumerate(rows)}
    examples = {
        row["id"]: Example(row["id"], row["id"], row["source"], (row["reference"],), 0, row=row, columns=("source",))
        for row in rows
    }
    lines = [json.loads(line) for line in (folder / "outputs.jsonl").read_text().splitlines()]
    return [
        Judged(examples[line["id"]], line["system"], Output(line["output"]), line["consistency"], splits[line["id"]])
        for line in lines
        if line["system"] != "reference"
    ]


def faithfulness(cache, has_references=True):
    """Return the metric with its default model, on the CPU, with its cache in that folder."""
    models = EntailmentModels(Cache(cache), device.find_environment("cpu", "quick", False))
    entailment = models.get(Path("suite.yaml"), None, None)
    return built_in("faithfulness", MetricSettings(has_references=has_references, entailment=entailment))


def scores(metric, judged):
    found = metric.score([each.example for each in judged], [each.output for each in judged])
    return [row.stats[0] for row in found]
