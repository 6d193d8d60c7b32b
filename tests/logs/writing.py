"""The three tools' logs with given scores, in the form of the fixtures."""

import hashlib
import json

TIME = "2027-01-01T00-00-00.000000"


def line(task, number, score, question=None, target="yes", metric="acc"):
    doc = {"question": question or f"In {task}, what is the answer to question number {number}?"}
    prompt = f"Q: {doc['question']}\nA:"
    hashes = {
        name: hashlib.sha256(str(text).encode()).hexdigest()
        for name, text in [("doc", doc), ("prompt", prompt), ("target", target)]
    }
    return {
        "doc_id": number,
        "doc": doc,
        "target": target,
        "arguments": {"gen_args_0": {"arg_0": prompt, "arg_1": {"until": ["\n"]}}},
        "resps": [[f"It is {score}"]],
        "filtered_resps": [f"It is {score}"],
        "filter": "none",
        "metrics": [metric],
        **{f"{name}_hash": value for name, value in hashes.items()},
        metric: score,
    }


def write(folder, tasks, time=TIME):
    """Write a file for each task, whose rows are given as scores or as whole lines."""
    folder.mkdir(parents=True, exist_ok=True)
    for task, rows in tasks.items():
        with (folder / f"samples_{task}_{time}.jsonl").open("w") as file:
            for number, row in enumerate(rows):
                print(json.dumps(row if isinstance(row, dict) else line(task, number, float(row))), file=file)
    return str(folder)


def inspect_log(file, scores, about=(), sample=lambda number: {}, figures=None):
    """Write Inspect AI's JSON log. `about` has more of its task's keys, and `sample` gives more of each sample's."""
    figures = figures or {"accuracy": {"value": sum(scores) / len(scores)}}
    samples = [
        {"id": n, "input": f"q{n}", "target": "A", "output": {"completion": str(score)}}
        | {"scores": {"match": {"value": score}}, **sample(n)}
        for n, score in enumerate(scores)
    ]
    content = {
        "version": 2,
        "status": "success",
        "eval": {"task": "task", "model": "model", "created": TIME, "config": {}, **dict(about)},
        "results": {"scores": [{"name": "match", "metrics": figures}]},
        "samples": samples,
    }
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(content))


def promptfoo_log(file, prompts, change=lambda result: {}):
    """Write promptfoo's results, given each prompt's scores. `change` gives the keys to replace in each."""
    results = [
        {
            "promptIdx": column,
            "testIdx": n,
            "provider": {"id": "model"},
            "prompt": {"label": label},
            "response": {"output": f"{file.parent.name} {score}"},
            "success": bool(score),
            "score": score,
            "testCase": {"vars": {"q": n}, "assert": [{"type": "equals", "value": "1"}]},
        }
        for column, (label, scores) in enumerate(prompts.items())
        for n, score in enumerate(scores)
    ]
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps({"results": {"results": [result | change(result) for result in results]}}))
