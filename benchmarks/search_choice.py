"""How often `nash search --try` takes the right one of three programs, whose speeds and qualities are known.

python -m benchmarks.search_choice [REPLAYS]

The fastest keeps 90% of the score. Of the other two, which keep all of it, one is 5% faster. A call's time varies by
10%, and the first model's also drifts by up to 25% over a few seconds.
"""

import json
import random
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.common import table

PROGRAM = """
import json, math, random, sys, time
seconds, kept, is_first = float(sys.argv[1]), float(sys.argv[2]), sys.argv[3] == "first"
for line in sys.stdin:
    inputs = json.loads(line)["inputs"]
    drift = 1 + 0.25 * math.sin(time.time()) * is_first
    time.sleep(seconds * drift * random.lognormvariate(0, 0.1))
    outputs = [text if random.Random(text).random() < kept else "something else" for text in inputs]
    print(json.dumps({"outputs": outputs}), flush=True)
"""
SUITE = """\
nash: 1
data: {files: {train: train.jsonl, validation: validation.jsonl}}
prompt: "{text}"
reference: text
metrics: [accuracy]
"""
MODELS = {"first": (0.04, 1), "worse": (0.01, 0.9), "right": (0.02, 1), "slower": (0.021, 1)}


def replay(seed, folder):
    """Search on new rows, with the programs in a new order, and return the name of the choice."""
    rng = random.Random(seed)
    (folder / "model.py").write_text(PROGRAM)
    (folder / "copy.yaml").write_text(SUITE)
    for split, rows in {"train": 900, "validation": 300}.items():
        lines = [json.dumps({"text": f"row {rng.random()}"}) for _ in range(rows)]
        (folder / f"{split}.jsonl").write_text("\n".join(lines))
    first, *others = (
        f"command:{shlex.quote(sys.executable)} -S model.py {seconds} {kept} {name}"
        for name, (seconds, kept) in MODELS.items()
    )
    rng.shuffle(others)
    command = [Path(sys.executable).with_name("nash"), "search", "copy.yaml", f"--nash-model={first}", "--out=out"]
    command += ["--nash-cache=cache", *(f"--try={other}" for other in others)]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    record = json.loads((folder / "out/search.json").read_text())
    return record["trials"][record["choice"]]["form"]["precision"].split()[-1]


def main():
    choices = Counter()
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 40):
        with tempfile.TemporaryDirectory() as folder:
            choices[replay(seed, Path(folder))] += 1
    table(["Choice", "Replays"], [[name, str(count)] for name, count in choices.most_common()])


if __name__ == "__main__":
    main()
