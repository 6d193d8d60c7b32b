"""Scoring a dense model, beside lm-evaluation-harness on the same loaded model, rows and metric.

python -m benchmarks.scoring DIR    (needs `pip install lm_eval accelerate`)
"""

import logging
import shutil
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from lm_eval.models.huggingface import HFLM

from benchmarks.common import arguments, examples_of, in_turn, open_suite, ratio, scored, table
from benchmarks.harness import evaluate


def harness(dense, suite, examples, metric, batch_size, _):
    settings = {"backend": "seq2seq", "batch_size": batch_size, "max_length": suite.decoding.max_input_tokens}
    with patch.object(dense.model, "tie_weights"):  # which would overwrite Flan-T5's output projection
        model = HFLM(dense.model, tokenizer=dense.tokenizer, device="cpu", truncation=True, **settings)
    # Left to itself, the harness lets the output run longer by the input's length.
    return evaluate(model, suite, examples, metric, {"max_length": 1 + suite.decoding.max_new_tokens})[0]


def main():
    parser = arguments(__doc__, "google/flan-t5-small", rows=128)
    parser.add_argument("--batches", type=int, nargs="+", default=[8, 16, 32], help="for the harness")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        session, suite = open_suite(args, Path(folder))
        [metric, *_], examples = session.data.metrics(suite), examples_of(session, suite)

        def ours(_):
            """With the two losses, which the harness does not compute."""
            shutil.rmtree(session.settings.cache, ignore_errors=True)
            return fmean(scored(session, suite).on(metric).score)

        theirs = partial(harness, session.models.first.checkpoint, suite, examples, metric)
        contenders = {"pytest-nash": ours} | {f"harness, batch {size}": partial(theirs, size) for size in args.batches}
        seconds, scores = in_turn(contenders, range(args.rounds))
    rows = [
        [name, f"{scores[name][0]:.4f}", f"{fmean(own):.1f}", ratio(seconds["pytest-nash"], own)]
        for name, own in seconds.items()
    ]
    table(["Scorer", metric.name, "Seconds", "Our share of that"], rows)


if __name__ == "__main__":
    main()
