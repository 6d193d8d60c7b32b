"""Runtimes and shapes on a random model of t5-base's size. It downloads nothing.

python -m benchmarks.gpu [--device cuda]

Random weights say nothing of quality, so the adaptive shape here follows random importances and the real latency table.
"""

import argparse
from functools import partial

import torch
from transformers import AutoModelForSeq2SeqLM, T5Config

from benchmarks.common import in_turn, ratio, table
from pytest_nash.backends import generation
from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers_runtime import TransformersRuntime
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.recipe import Goal
from pytest_nash.core.shape import SIDES
from pytest_nash.hardware import device, latency
from pytest_nash.models.operations import architecture, cut
from pytest_nash.pruning import greedy_shape, latency_probe, nash

RUNTIMES = {
    "transformers": TransformersRuntime,
    "native": NativeRuntime,
    "native, graphs": partial(NativeRuntime, graphs=True),
}
SPARSITY = 0.6


def random_model(layers, target):
    sizes = {"d_model": 768, "d_kv": 64, "d_ff": 3072, "num_heads": 12, "num_layers": layers}
    model = AutoModelForSeq2SeqLM.from_config(T5Config(**sizes, decoder_start_token_id=0))
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))  # tied, it would repeat one token
    return model.to(target).eval().requires_grad_(False)


def random_scores(size, side):
    stack = getattr(size, side)
    units = [(stack.heads, stack.head_weights)] * stack.attentions + [(stack.neurons, stack.neuron_weights)]
    return [torch.randn(count).exp() * weights for count, weights in units * stack.layers]


def measure(dense, inputs, decoding, rounds):
    size, steps = architecture(dense.config).size(dense.config), decoding.max_new_tokens
    scores = {side: random_scores(size, side) for side in SIDES}
    latencies = latency_probe.measure(dense, size, TransformersRuntime, inputs, steps, decoding)
    shapes = {
        "dense": size.whole(),
        "nash": nash.choose_shape(size, scores, SPARSITY),
        "adaptive": greedy_shape.choose_shape(
            size, scores, latencies, greedy_shape.budget(size, latencies, Goal(SPARSITY))
        ),
    }
    reference = generation.fixed_length_work(TransformersRuntime(dense), inputs, steps, decoding)
    for name, shape in shapes.items():
        model = cut(dense, shape, share=True)
        wanted, predicted = (
            TransformersRuntime(model).decode(inputs, decoding),
            latencies.seconds(size.whole()) / latencies.seconds(shape),
        )
        for title, build in RUNTIMES.items():
            runtime = build(model)
            same = sum(a == b for a, b in zip(runtime.decode(runtime.encode(inputs), decoding), wanted, strict=True))
            works = {"dense": reference, "own": generation.fixed_length_work(runtime, inputs, steps, decoding)}
            clocks = {key: partial(latency.seconds, work) for key, work in works.items()}
            _, seconds = in_turn(clocks, [dense.device] * rounds)
            figures = [
                f"{predicted:.2f}x" if build is TransformersRuntime else "",
                ratio(*seconds.values()),
                f"{same} of {len(inputs)}",
            ]
            yield [len(inputs), decoding.num_beams, name, len(shape.decoder), title, *figures]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batches", nargs="+", default=["1x1", "8x1", "32x4"], help="rows x beams")
    for name, default in {"layers": 12, "tokens": 150, "steps": 32, "rounds": 6}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    torch.manual_seed(0)
    dense, rows = random_model(args.layers, device.choose(args.device, strict=False)), []
    with device.repeatable():
        for batch in args.batches:
            count, beams = map(int, batch.split("x"))
            inputs = list(torch.randint(2, dense.config.vocab_size, (count, args.tokens)).to(dense.device))
            rows += measure(dense, inputs, Decoding(max_new_tokens=args.steps, num_beams=beams), args.rounds)
    print(device.hardware(dense.device), end="\n\n")
    table(["Batch", "Beams", "Shape", "Decoder layers", "Runtime", "Predicted", "Speedup", "Same tokens"], rows)


if __name__ == "__main__":
    main()
