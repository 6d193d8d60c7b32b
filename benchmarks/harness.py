"""lm-evaluation-harness on a suite's rows and metric."""

import datasets
import lm_eval
from lm_eval.api.task import ConfigurableTask


def evaluate(model, suite, examples, metric, generation, **options):
    """The score of one of its `LM`s, and the outputs."""
    rows, texts = (
        datasets.Dataset.from_list([{"input": e.input, "references": list(e.targets)} for e in examples]),
        {},
    )

    def score(row, outputs):
        texts[row["input"]] = outputs[0].strip()
        return {"score": metric.score_text(texts[row["input"]], row["references"])}

    task = {
        "task": suite.name,
        "custom_dataset": lambda **_: datasets.DatasetDict(test=rows),
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "input",
        "doc_to_target": lambda row: row["references"][0],
        "generation_kwargs": {"until": [], "do_sample": False, **generation},
        "process_results": score,
        "metric_list": [{"metric": "score", "aggregation": "mean", "higher_is_better": True}],
    }
    tasks = {suite.name: ConfigurableTask(config=task)}
    found = lm_eval.evaluate(model, tasks, bootstrap_iters=0, log_samples=False, **options)
    return found["results"][suite.name]["score,none"], [texts[example.input] for example in examples]
