"""How long a quality run on a program takes, against another commit of this project.

python -m benchmarks.startup DIR --against=COMMIT

The program replays the first words of each input, so nearly all the time is the plugin's own.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.common import SUITES, in_turn, ratio, table

ROOT = Path(__file__).parents[1]
PROGRAM = """\
import json, sys
for line in sys.stdin:
    outputs = [" ".join(text.split()[:20]) for text in json.loads(line)["inputs"]]
    print(json.dumps({"outputs": outputs}), flush=True)
"""


def check_out(commit, folder):
    """Write that commit's package into the folder."""
    archive = subprocess.run(["git", "archive", commit, "pytest_nash"], cwd=ROOT, check=True, capture_output=True)
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def gate(source, project, args, *options):
    """Run the quality test in a new process, with the package in the folder `source`."""
    command = [sys.executable, "-m", "pytest", "samsum.yaml", "-k", "quality", "--nash-method=none", "--nash-strict"]
    command += [f"--nash-model=command:{sys.executable} replay.py", f"--nash-limit={args.rows}", "--nash-cache=cache"]
    command.append(f"--nash-data={args.data.resolve()}")
    environment = os.environ | {"PYTHONPATH": str(source)}
    subprocess.run([*command, *options], cwd=project, env=environment, check=True, capture_output=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of real rows, as for --nash-data")
    parser.add_argument("--against", required=True, help="a commit")
    parser.add_argument("--rows", type=int, default=128)
    parser.add_argument("--runs", type=int, default=7)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        check_out(args.against, project / "other")
        (project / "replay.py").write_text(PROGRAM)
        shutil.copy(SUITES / "samsum.yaml", project)
        sources = {args.against: project / "other", "this checkout": ROOT}
        for source in sources.values():  # which also compiles each one's modules
            gate(source, project, args, "--nash-update")
        runs = {name: lambda _, source=source: gate(source, project, args) for name, source in sources.items()}
        seconds, _ = in_turn(runs, range(args.runs))
    rows = [(name, f"{median(times):.2f}", ratio(times, seconds[args.against])) for name, times in seconds.items()]
    table(("code", "seconds", "share of the other's time"), rows)


if __name__ == "__main__":
    main()
