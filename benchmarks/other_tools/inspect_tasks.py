"""The Inspect tasks of run.sh."""

from inspect_ai import Epochs, Task, task
from inspect_ai.dataset import Sample, json_dataset
from inspect_ai.scorer import CORRECT, INCORRECT, PARTIAL, Score, accuracy, exact, match, mean, scorer, stderr


def questions(name):
    return json_dataset(f"{name}.jsonl", lambda r: Sample(f"What is {r['question']}?", target=r["answer"], id=r["id"]))


@scorer(metrics={"close": [accuracy(), stderr()], "brief": [mean()]})
def rubric():
    async def score(state, target):
        words = state.output.completion.split()
        close = INCORRECT if words[-1] != target.text else CORRECT if len(words) == 1 else PARTIAL
        return Score(value={"close": close, "brief": len(words) == 1}, answer=words[-1])

    return score


@task
def sums():
    return Task(questions("sums"), scorer=[match(numeric=True), exact()], epochs=3)


@task
def products():
    return Task(questions("products"), scorer=rubric(), epochs=Epochs(2, "max"))
