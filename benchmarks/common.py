"""What the benchmarks share: real rows, paired timing, and Markdown tables."""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.backends.transformers.seq2seq import Seq2SeqModel
from pytest_nash.config.settings import Settings
from pytest_nash.core.model import Execution, ModelSpec
from pytest_nash.gate import intervals
from pytest_nash.hardware import latency
from pytest_nash.inference.generate import Predictor, Task, predict
from pytest_nash.measure import scoring
from pytest_nash.measure.speed import SpeedMeter, TimedModel, timed_examples
from pytest_nash.runner.session import Session
from pytest_nash.store.cache import Cache
from pytest_nash.suite.loader import load_suite

SUITES = Path(__file__).parents[1] / "suites"
ROUNDS = 10
SETTLE_S = 0.05  # idle OpenMP threads spin for a while, and each library has its own


def arguments(description, model, rows):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of real rows, as for --nash-data")
    parser.add_argument("--model", default=model)
    parser.add_argument("--suite", default="samsum")
    parser.add_argument("--rows", type=int, default=rows)
    return parser


def open_suite(args, folder, runtime="transformers", dtype="auto", role="dense", **settings):
    """A session on the CPU that keeps its files in `folder`, and the suite."""
    model = replace(ModelSpec.parse(args.model, Execution(dtype, runtime)), role=role)
    settings = {"device": "cpu", "data": args.data, "limit": args.rows} | settings
    session = Session(Settings(folder, folder / "baselines", folder / "cache", model, **settings))
    return session, load_suite(SUITES / f"{args.suite}.yaml")


def examples_of(session, suite):
    return session.data.sample(suite, session.models.first).examples


def token_rows(session, suite):
    texts = [example.input for example in examples_of(session, suite)]
    return tokenize(session.models.first.checkpoint, texts, suite.decoding.max_input_tokens)


def scored(session, suite, checkpoint=None, dense=None):
    """The dense model on the gated metric or, given its result, a pruned checkpoint."""
    model = Seq2SeqModel(checkpoint, Execution()) if checkpoint else session.models.first
    predictor = Predictor(Cache(session.settings.cache), session.environment.hardware)
    examples = examples_of(session, suite)
    predictions = predictor.predict(model, Task.of(model, suite, examples, dense and dense.texts))
    return scoring.score(suite, examples, predictions, session.data.metrics(suite)[:1])


def speed_meter(session, suite, pruned, steps=None):
    """A speed item's, for a torch model against the dense one. By default they decode the dense model's length."""
    dense, size = session.models.first, suite.timed_batch(session.environment.effort)
    batch = timed_examples(examples_of(session, suite), size)
    steps = steps or max(row.length for row in predict(dense, Task.of(dense, suite, batch), "finding the length"))
    candidate = Seq2SeqModel(replace(dense.checkpoint, model=pruned), session.settings.first.execution)
    timed = [TimedModel(model, batch, steps) for model in (candidate, dense)]
    return SpeedMeter(*timed, suite.decoding, "cpu", latency.undriven)


def speedup(session, suite, pruned, references_length=False):
    batch = timed_examples(examples_of(session, suite), suite.timed_batch(session.environment.effort))
    steps = references_length and max(session.models.first.count_tokens(row.targets[0]) for row in batch)
    rounds = speed_meter(session, suite, pruned, steps).more(ROUNDS)
    return intervals.median([entry.reference / entry.candidate for entry in rounds], intervals.LEVEL)


def even_importance(size):
    """Scores under which the encoder's layers are narrowed alike."""
    return {
        "encoder": [
            torch.linspace(2, 1, len(units)) * weights
            for layer in size.whole().encoder
            for units, weights in zip(layer.kept, size.encoder.unit_weights, strict=True)
        ]
    }


def in_turn(contenders, pieces):
    """Each contender's seconds and result on each piece of work. They take turns, as a machine's speed drifts."""
    seconds, results = ({name: [] for name in contenders} for _ in range(2))

    def record(name, run, piece):
        results[name].append(run(piece))

    for piece in pieces:
        for name, run in contenders.items():
            time.sleep(SETTLE_S)
            seconds[name].append(latency.seconds(partial(record, name, run, piece), torch.device("cpu")))
    return seconds, results


def ratio(top, bottom):
    return shown(intervals.mean_ratio(top, bottom))


def shown(factor):
    return f"{factor.value:.2f}x ({factor.low:.2f}-{factor.high:.2f})"


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
