"""How well faithfulness and ROUGE-L agree with people, row by row.

python -m benchmarks.faithfulness.agreement DIR OUT --splits test
"""

from pathlib import Path

from scipy.stats import spearmanr

from benchmarks.common import table
from benchmarks.faithfulness import judged
from pytest_nash.core.metric import MetricSettings
from pytest_nash.metrics.registry import built_in


def main():
    parser = judged.arguments(__doc__)
    parser.add_argument("out", type=Path, help="for the cache")
    parser.add_argument("--splits", nargs="+", default=["test"], choices=["valid", "test", "all"])
    args = parser.parse_args()
    metrics = {
        "faithfulness": judged.faithfulness(args.out),
        "without references": judged.faithfulness(args.out, has_references=False),
        "ROUGE-L": built_in("rougeL", MetricSettings()),
    }
    lines = []
    for split in args.splits:
        outputs = [each for each in judged.read(args.data) if split in ("all", each.split)]
        people = [each.consistency for each in outputs]
        correlations = [spearmanr(judged.scores(metric, outputs), people).statistic for metric in metrics.values()]
        lines.append([split, len(outputs), *(f"{value:.3f}" for value in correlations)])
    table(["Split", "Outputs", *metrics], lines)


if __name__ == "__main__":
    main()
