"""Word errors against sparsity for a pruned Whisper: python -m benchmarks.speech DIR CACHE

The sparsities share the calibration rows and the units' importance, and each one's minutes include theirs. Models and
transcripts are kept in CACHE, so a second run, with --speed on an idle machine, only times them.
"""

import argparse
import time
from pathlib import Path

import pytest_nash
from benchmarks.common import shown, table
from pytest_nash.pruning import adaptive

SUITE = Path(__file__).parents[1] / "examples/speech.yaml"
SHARED = "select_inputs", "calibrate", "importance"


def watch(seconds):
    """Make `adaptive` do its shared steps once, and note how long each step last took."""
    results = {}

    def watched(name, step):
        def run(*args):
            if name not in results or name not in SHARED:
                start = time.perf_counter()
                results[name] = step(*args)
                seconds[name] = time.perf_counter() - start
            return results[name]

        return run

    for name in (*SHARED, "recover"):
        setattr(adaptive, name, watched(name, getattr(adaptive, name)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of real rows, as for --nash-data")
    parser.add_argument("cache", type=Path)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--sparsities", type=float, nargs="+", default=[0.3, 0.45, 0.6])
    parser.add_argument("--runtime", default="transformers")
    parser.add_argument("--limit", type=int, default=120, help="clips to score")
    parser.add_argument("--speed", action="store_true")
    options = vars(parser.parse_args())
    model, seconds, lines = options.pop("model"), {}, []
    watch(seconds)
    for sparsity in options.pop("sparsities"):
        result = pytest_nash.evaluate(model, SUITE, method="adaptive", sparsity=sparsity, **options)
        wer = result.score
        minutes = f"{sum(seconds.values()) / 60:.0f} min" if "recover" in seconds else "cached"
        seconds.pop("recover", None)
        lines.append(
            [
                sparsity,
                minutes,
                f"{wer.dense:.1%}",
                f"{wer.pruned:.1%} ({wer.estimate.low:.1%}-{wer.estimate.high:.1%})",
                shown(result.speedup) if result.speedup else "",
            ]
        )
        print(*lines[-1], flush=True)
    table(["Sparsity", "Pruning", "Dense WER", "Pruned WER", "Speedup"], lines)


if __name__ == "__main__":
    main()
