"""Write the model-written questions of run.sh, 24 a file, into the current folder."""

import json
from pathlib import Path


def arithmetic(i, operator):
    a, b = 11 + i, 3 + i * 7 % 9 if operator == "times" else 20 + i * 37 % 71
    answer = a + b if operator == "plus" else a * b
    choices = [answer + 1, answer + 100, answer + 1000]
    choices.insert(i % 4, answer)
    return {
        "id": f"{operator}-{i}",
        "question": f"{a} {operator} {b}",
        "answer": str(answer),
        "choices": [str(choice) for choice in choices],
        "label": i % 4,
        "claim": answer + i % 2,
        "holds": 1 - i % 2,
    }


WHO = ["The old baker", "A tired pilot", "My younger sister", "Our new teacher", "The café owner", "One quiet child"]
WHAT = [
    "left a basket of apples by the door.",
    "walked home along the river, singing.",
    "bought 12 stamps and wrote to nobody.",
    "has never seen snow in early May.",
]
FILES = {
    "sums": [arithmetic(i, "plus") for i in range(24)],
    "products": [arithmetic(i, "times") for i in range(24)],
    "sentences": [{"sentence": f"{who} {what}"} for who in WHO for what in WHAT],
}
for name, rows in FILES.items():
    Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
tests = [{"description": r["id"], "vars": {"question": r["question"], "answer": r["answer"]}} for r in FILES["sums"]]
Path("promptfoo_tests.json").write_text(json.dumps(tests))
