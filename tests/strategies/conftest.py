import pytest

from pytest_nash.loading.embedding import Embedder
from tests import reasoner, tiny
from tests.project import jsonl


@pytest.fixture
def quiz(scripted, monkeypatch):
    """One model alone, on 24 questions whose answers are their numbers. `quiz.ask` writes the strategies."""
    rows = [{"text": f"question {number}", "target": str(number)} for number in range(32)]
    scripted.write("suites/validation.jsonl", jsonl(rows[:24]))
    scripted.write("suites/train.jsonl", jsonl(rows[24:]))
    tiny.save_embedder(scripted.path / "suites/embedder")
    monkeypatch.setattr(Embedder, "__call__", reasoner.embed)
    scripted.options[-1:] = ["--nash-method=none"]
    scripted.models["dense"] = reasoner.Reasoner()

    def ask(*strategies, extra="", **keys):
        keys = {"files": "{train: train.jsonl, validation: validation.jsonl}", "metrics": "[accuracy]"} | keys
        scripted.suite(f"answer: 'answer is (\\w+)'\nstrategies: [{', '.join(strategies)}]\n{extra}", **keys)

    scripted.ask = ask
    return scripted
