"""The time that faithfulness takes, against a plain float32 loop over the same model and pairs of sentences.

python -m benchmarks.faithfulness.speed DIR
"""

import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.common import in_turn, ratio, table
from benchmarks.faithfulness import judged
from pytest_nash.core.entailment import Chances, Entailment
from pytest_nash.core.metric import MetricSettings
from pytest_nash.metrics.registry import built_in
from pytest_nash.runner.entailment import locate


def plain_loop():
    """Return the metric on a model that is given one pair at a time, and remembers nothing."""
    folder = locate(Path("suite.yaml"), None, None)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)

    @torch.no_grad()
    def classify(pair):
        inputs = tokenizer(*pair, truncation=True, max_length=512, return_tensors="pt")
        entailed, _, contradicted = model(**inputs).logits[0].softmax(-1).tolist()
        return Chances(entailed, contradicted)

    def chances(groups):
        return {pair: classify(pair) for pairs in groups.values() for pair in pairs}

    return built_in("faithfulness", MetricSettings(entailment=Entailment(chances, "plain")))


def main():
    parser = judged.arguments(__doc__)
    parser.add_argument("--rows", type=int, default=32, help="in each of the pieces that are timed in turn")
    parser.add_argument("--pieces", type=int, default=3)
    args = parser.parse_args()
    everything = judged.read(args.data)
    outputs = [each for each in everything if each.system == everything[0].system]  # which share no pair
    pieces = [outputs[piece * args.rows : (piece + 1) * args.rows] for piece in range(args.pieces)]
    with tempfile.TemporaryDirectory() as cache:
        metrics = {"a plain loop": plain_loop(), "faithfulness": judged.faithfulness(Path(cache))}
        for metric in metrics.values():
            judged.scores(metric, outputs[-2:])  # loads the model
        runs = {name: lambda piece, metric=metric: judged.scores(metric, piece) for name, metric in metrics.items()}
        seconds, found = in_turn(runs, pieces)
        again = judged.faithfulness(Path(cache))
        start = time.perf_counter()
        judged.scores(again, [each for piece in pieces for each in piece])
        cached = time.perf_counter() - start
    rows = sum(len(piece) for piece in pieces)
    plain = seconds["a plain loop"]
    lines = [[name, f"{sum(times) / rows:.3f}", ratio(times, plain)] for name, times in seconds.items()]
    lines.append(["scored before", f"{cached / rows:.3f}", f"{cached / sum(plain):.3f}x"])
    table(["Code", "Seconds a row", "Share of the loop's time"], lines)
    theirs, ours = (torch.tensor(found[name]) for name in metrics)
    print(f"The scores differ by at most {(ours - theirs).abs().max():.4f}.")


if __name__ == "__main__":
    main()
