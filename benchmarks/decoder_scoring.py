"""Scoring a decoder-only model: its time beside lm-evaluation-harness's, and its memory beside plain transformers'.

python -m benchmarks.decoder_scoring DIR    (Linux; needs `pip install lm_eval accelerate`)
"""

import json
import logging
import multiprocessing
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.common import arguments, examples_of, in_turn, open_suite, ratio, table
from pytest_nash.inference.generate import Predictor, Task
from pytest_nash.measure import scoring
from pytest_nash.store.cache import Cache

PLAIN = """
import json, sys
from transformers import AutoModelForCausalLM, AutoTokenizer
name, dtype, texts, steps, size = json.load(sys.stdin)
model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
for start in range(0, len(texts), size):
    chats = [[{"role": "user", "content": text}] for text in texts[start : start + size]]
    inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    model.generate(**inputs, max_new_tokens=steps, do_sample=False)
print(open("/proc/self/status").read())
"""


def ours(session, suite, examples, _=None):
    """As `--nash-method=none` does it: with the loss on the references, which the others do not compute."""
    shutil.rmtree(session.settings.cache, ignore_errors=True)
    predictor, metrics = Predictor(Cache(session.settings.cache), {}), session.data.metrics(suite)[:1]
    model = session.models.first
    predictions = predictor.predict(model, Task.of(model, suite, examples, alone=True))
    found = scoring.score(suite, examples, predictions, metrics)
    return fmean(found.on(metrics[0]).score), [output.text for output in found.outputs]


def harness(session, suite, examples, batch_size, _):
    from lm_eval.models.huggingface import HFLM  # here, as the process whose memory is measured imports this file

    from benchmarks.harness import evaluate

    [metric, *_], dense = session.data.metrics(suite), session.models.first
    model = HFLM(
        dense.model, tokenizer=dense.tokenizer.tokenizer, backend="causal", device="cpu", batch_size=batch_size
    )
    length = {"max_gen_toks": suite.decoding.max_new_tokens}
    return evaluate(model, suite, examples, metric, length, apply_chat_template=True)


def uncut_examples(session, suite):
    """The harness cuts a long input in another place."""
    count, limit = session.models.first.count_tokens, suite.decoding.max_input_tokens
    return [example for example in examples_of(session, suite) if count(example.input) <= limit]


def megabytes(status):
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6


def plain_peak(model, dtype, texts, steps, size):
    """In a process that imports nothing of this project."""
    request = json.dumps([model, dtype, sorted(texts, key=len, reverse=True), steps, size])
    done = subprocess.run([sys.executable, "-c", PLAIN], input=request, capture_output=True, text=True, check=True)
    return megabytes(done.stdout)


def our_peak(args):
    with tempfile.TemporaryDirectory() as folder:
        session, suite = open_suite(args, Path(folder), dtype=args.dtype, role="alone")
        ours(session, suite, uncut_examples(session, suite))
    return megabytes(Path("/proc/self/status").read_text())


def main():
    parser = arguments(__doc__, "HuggingFaceTB/SmolLM2-135M-Instruct", rows=64)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--batches", type=int, nargs="+", default=[8, 16, 32], help="for the others")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--no-memory", action="store_true")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        session, suite = open_suite(args, Path(folder), dtype=args.dtype, role="alone")
        work = session, suite, uncut_examples(session, suite)
        contenders = {"pytest-nash": partial(ours, *work)}
        contenders |= {f"harness, batch {size}": partial(harness, *work, size) for size in args.batches}
        ours(session, suite, work[2][:2])
        seconds, results = in_turn(contenders, range(args.rounds))
    rows = []
    for name, taken in seconds.items():
        score, texts = results[name][0]
        same = sum(a == b for a, b in zip(texts, results["pytest-nash"][0][1], strict=True))
        rows.append(
            [
                name,
                f"{score:.4f}",
                f"{same} of {len(texts)}",
                f"{fmean(taken):.1f}",
                ratio(seconds["pytest-nash"], taken),
            ]
        )
    table(["Scorer", "Score", "Our text", "Seconds", "Our share of that"], rows)
    if args.no_memory:
        return

    texts, steps = [example.input for example in work[2]], suite.decoding.max_new_tokens
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        peak = processes.submit(our_peak, args).result()
    plain = {size: plain_peak(args.model, args.dtype, texts, steps, size) for size in args.batches}
    rows = [[f"transformers, batch {size}", f"{theirs:.0f}", f"{peak / theirs:.2f}x"] for size, theirs in plain.items()]
    table(["Process", "Peak MB", "Ours against it"], [["pytest-nash", f"{peak:.0f}", ""], *rows])


if __name__ == "__main__":
    main()
