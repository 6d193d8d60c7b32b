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

import datasets
import lm_eval
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM

from benchmarks.common import arguments, examples_of, in_turn, open_suite, ratio, scored, table


def harness(dense, suite, examples, metric, batch_size, _):
    rows = datasets.Dataset.from_list([{"input": e.input, "references": list(e.references)} for e in examples])
    steps = suite.decoding.max_new_tokens
    task = {
        "task": suite.name,
        "custom_dataset": lambda **_: datasets.DatasetDict(test=rows),
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "input",
        "doc_to_target": lambda row: row["references"][0],
        # Left to itself, the harness lets the output run longer by the input's length.
        "generation_kwargs": {"until": [], "do_sample": False, "max_length": 1 + steps},
        "process_results": lambda row, texts: {"score": metric.score(texts[0].strip(), row["references"])},
        "metric_list": [{"metric": "score", "aggregation": "mean", "higher_is_better": True}],
    }
    settings = {"backend": "seq2seq", "batch_size": batch_size, "max_length": suite.decoding.max_input_tokens}
    with patch.object(dense.model, "tie_weights"):  # which would overwrite Flan-T5's output projection
        model = HFLM(dense.model, tokenizer=dense.tokenizer, device="cpu", truncation=True, **settings)
    found = lm_eval.evaluate(model, {suite.name: ConfigurableTask(config=task)}, bootstrap_iters=0, log_samples=False)
    return found["results"][suite.name]["score,none"]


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
            return fmean(scored(session, suite).gated_scores(metric))

        theirs = partial(harness, session.models.dense.checkpoint, suite, examples, metric)
        contenders = {"pytest-nash": ours} | {f"harness, batch {size}": partial(theirs, size) for size in args.batches}
        seconds, scores = in_turn(contenders, range(args.rounds))
    rows = [
        [name, f"{scores[name][0]:.4f}", f"{fmean(own):.1f}", ratio(seconds["pytest-nash"], own)]
        for name, own in seconds.items()
    ]
    table(["Scorer", metric.name, "Seconds", "Our share of that"], rows)


if __name__ == "__main__":
    main()
