"""A team's project for a month of ordinary work: 400 rows, and models whose quality a test sets."""

import json
import random
import shlex
import zlib

from tests.project import jsonl

WORDS = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel", "india", "juliet"]


def row(number):
    return {"id": f"row{number}", "text": f"{number} question", "target": answer(number)}


def answer(number):
    return " ".join(random.Random(number).sample(WORDS, 8))


def number_in(text):
    return next(int(word) for word in text.split() if word.isdigit())


def model(words=4, spoiled=0.0):
    """It writes the first words of each right answer, and nonsense for a share of the rows."""

    def write(text):
        number = number_in(text)
        if zlib.crc32(str(number).encode()) % 100 < 100 * spoiled:
            return "zulu " * 2 + "yankee " * (words - 2)
        return " ".join([*answer(number).split()[:words], *["x", "y", "z", "w", "v", "u"][: 6 - words]])

    return write


class Team:
    """It gates `script:candidate` alone, in strict mode. A second suite, `other`, never changes."""

    def __init__(self, project, count=400):
        self.project = project
        project.options = ["-p", "tests.scripted", "--nash-model=script:candidate", "--nash-method=none"]
        self.use(model())
        self.rows = [row(number) for number in range(count)]
        self.save()

    def save(self):
        self.project.write("suites/validation.jsonl", jsonl(self.rows))

    def use(self, write):
        """The rows of `other` start with a dot, and get the usual model's answers."""
        usual = model()
        self.project.models["candidate"] = lambda text: (usual if text.startswith(".") else write)(text)

    def drop_references(self):
        suite = self.project.path / "suites/toy.yaml"
        suite.write_text(suite.read_text().replace("reference: target\n", ""))

    def add_other_suite(self):
        self.project.write("suites/other.jsonl", jsonl(row(number) for number in range(30)))
        self.project.suite(name="other", files="{validation: other.jsonl}", prompt='". {text}"')

    def store(self, *options):
        return self.project.quality("--nash-update", *options)

    def gate(self, *options, **keys):
        return self.project.quality("--nash-strict", *options, **keys)

    def follow(self, run):
        """Run the `nash accept` that the result of `toy` prints."""
        [line] = [line for line in toy(run)["message"].splitlines() if line.startswith("  accept ")]
        command = shlex.split(line.removeprefix("  accept").partition("   (or")[0])
        return self.project.nash(*command[1:])

    @property
    def file(self):
        [file] = self.project.path.glob("baselines/*/toy/quality-*")
        return file

    @property
    def baseline(self):
        return json.loads(self.file.read_text())


def toy(run):
    return next(result for result in run.results if result["suite"] == "toy")
