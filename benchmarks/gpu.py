"""Runtimes, shapes and pruning on a random model of t5-base's size. It downloads nothing.

python -m benchmarks.gpu [--device cuda]

The main figures come first, and it starts nothing new after --minutes. Random weights say nothing of quality, so the
adaptive shape here follows random importances and the real latency table.
"""

import argparse
import time
from functools import partial
from itertools import product

import torch

from benchmarks.common import in_turn, ratio, table
from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers import generation
from pytest_nash.backends.transformers.runtime import TransformersRuntime
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.recipe import Goal
from pytest_nash.core.shape import SIDES
from pytest_nash.hardware import device, latency, tensor_memory
from pytest_nash.hardware.modes import as_deployed, repeatable
from pytest_nash.models import random_model
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import cut
from pytest_nash.pruning import greedy_shape, latency_probe, nash

RUNTIMES = {
    "transformers": TransformersRuntime,
    "native": NativeRuntime,
    "native, graphs": partial(NativeRuntime, graphs=True),
}
T5_BASE = {"d_model": 768, "d_kv": 64, "d_ff": 3072, "num_heads": 12, "vocab_size": 32128}
SPARSITY = 0.6


def random_checkpoint(layers, target):
    model = random_model.encoder_decoder("t5", **T5_BASE, num_layers=layers)
    head = torch.randn_like(model.lm_head.weight)  # tied to the embedding, it would repeat one token
    model.lm_head.weight = torch.nn.Parameter(head, requires_grad=False)
    return Checkpoint(model.to(target), random_model.tokenizer(), model.config)


def random_scores(size, side):
    stack = getattr(size, side)
    units = [(stack.heads, stack.head_weights)] * stack.attentions + [(stack.neurons, stack.neuron_weights)]
    return [torch.randn(count).exp() * weights for count, weights in units * stack.layers]


def shape_named(name, dense, inputs, decoding):
    size, scores = dense.size, {side: random_scores(dense.size, side) for side in SIDES}
    if name != "adaptive":
        return size.whole() if name == "dense" else nash.choose_shape(size, scores, SPARSITY)
    costs = latency_probe.measure(dense.model, size, TransformersRuntime, inputs, decoding.max_new_tokens, decoding)
    return greedy_shape.choose_shape(size, scores, costs, greedy_shape.budget(size, costs, Goal(SPARSITY)))


def time_shape(dense, name, batch, args):
    """Under each runtime, against the dense model's `generate`."""
    rows, beams = map(int, batch.split("x"))
    inputs = list(torch.randint(2, dense.config.vocab_size, (rows, args.tokens)).to(target := dense.model.device))
    decoding = Decoding(max_new_tokens=args.steps, num_beams=beams)
    model = cut(dense.model, shape := shape_named(name, dense, inputs, decoding), share=True)
    runtimes = {"dense": TransformersRuntime(dense.model)} | {title: make(model) for title, make in RUNTIMES.items()}
    works = {title: generation.fixed_length_work(run, inputs, args.steps, decoding) for title, run in runtimes.items()}
    written = {title: runtime.decode(runtime.encode(inputs), decoding) for title, runtime in runtimes.items()}
    for work in works.values():
        latency.warm_up(work, target)
    _, seconds = in_turn(
        {title: partial(latency.seconds, work) for title, work in works.items()}, [target] * args.rounds
    )
    for title in RUNTIMES:
        same = sum(a == b for a, b in zip(written[title], written["transformers"], strict=True))
        yield [
            rows,
            beams,
            name,
            len(shape.decoder),
            title,
            ratio(seconds["dense"], seconds[title]),
            f"{same} of {rows}",
        ]


def time_pruning(dense, effort, args):
    """By nash, on texts that have references. The memory includes the dense model, and counting it slows a CPU."""
    texts, decoding = random_model.texts(args.rows, longest=2 * args.tokens), Decoding(max_new_tokens=args.steps)
    references = dict(zip(texts, random_model.texts(args.rows, seed=1, longest=args.steps + 3), strict=True))
    prune = partial(nash.prune, dense, texts, decoding, SPARSITY, EFFORTS[effort], references=references)
    with repeatable(), tensor_memory.watching(dense.model) as peak:
        seconds = latency.seconds(prune, dense.model.device)
    print(f"Pruning by nash at {effort} effort took {seconds:.0f} s and {peak() / 1e9:.1f} GB.", end="\n\n", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batches", nargs="*", default=["8x1", "1x1", "32x4"], help="rows x beams")
    parser.add_argument("--efforts", nargs="*", default=["quick", "standard"], help="at which to time pruning")
    parser.add_argument("--minutes", type=float, default=7)
    parser.add_argument("--tf32", action="store_true")
    for name, default in {"layers": 12, "tokens": 150, "steps": 32, "rounds": 6, "rows": 5120}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args(arguments)
    deadline = time.monotonic() + 60 * args.minutes
    torch.manual_seed(0)
    dense, rows = random_checkpoint(args.layers, device.choose(args.device, strict=False)), []
    print(device.hardware(dense.model.device), end="\n\n", flush=True)
    for name, batch in product(("dense", "nash", "adaptive"), args.batches):
        if time.monotonic() >= deadline:
            rows.append([*batch.split("x"), name, "", "not run, for want of time", "", ""])
            continue
        with as_deployed(args.tf32):
            rows += time_shape(dense, name, batch, args)
    table(["Batch", "Beams", "Shape", "Decoder layers", "Runtime", "Speedup", "Same tokens"], rows)
    for effort in args.efforts:
        if time.monotonic() >= deadline:
            print(f"Pruning at {effort} effort was not run, for want of time. An empty --batches runs pruning alone.")
            continue
        time_pruning(dense, effort, args)


if __name__ == "__main__":
    main()
