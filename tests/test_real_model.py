"""google/flan-t5-small, with nothing mocked."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

import pytest_nash
from pytest_nash.loading import hub
from pytest_nash.models import checkpoint
from pytest_nash.store.network import Network
from tests.project import ROOT

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def flan():
    return hub.locate("google/flan-t5-small", Network())


@pytest.mark.early
@pytest.mark.full_effort
def test_a_shipped_suite_prunes_scores_and_saves(empty_project, flan):
    shutil.copytree(ROOT / "suites/samples/tweetqa", empty_project.path / "suites/samples/tweetqa")
    shutil.copy(ROOT / "suites/tweetqa.yaml", empty_project.path / "suites")
    training_rows = empty_project.path / "suites/samples/tweetqa/train.jsonl"
    training_rows.write_bytes(b"".join(training_rows.read_bytes().splitlines(keepends=True)[:8]))
    [result] = empty_project.quality("--nash-data=sample", model=flan).results
    meteor = result["metrics"]["meteor"]
    assert result["sparsity"]["achieved"] == pytest.approx(0.6, abs=0.005)
    assert meteor["dense"] > 0.3
    assert meteor["pruned"] > 0  # 8 short answers teach it little

    example = json.loads((empty_project.path / "report" / result["examples_file"]).read_text().splitlines()[0])
    model, tokenizer = pytest_nash.load(result["sparsity"]["model"])
    inputs = tokenizer(example["input"], return_tensors="pt")
    for side, loaded in (("dense", AutoModelForSeq2SeqLM.from_pretrained(flan)), ("pruned", model)):
        tokens = loaded.generate(**inputs, max_new_tokens=16)[0]
        assert tokenizer.decode(tokens, skip_special_tokens=True).strip() == example[side]


def test_flans_separate_head_and_unscaled_output_survive_saving(flan, tmp_path):
    checkpoint.load(flan).save(tmp_path)
    inputs = {"input_ids": torch.tensor([[363, 19, 48, 1]]), "decoder_input_ids": torch.tensor([[0, 3]])}
    wanted = AutoModelForSeq2SeqLM.from_pretrained(flan)(**inputs).logits
    torch.testing.assert_close(checkpoint.load(tmp_path).model(**inputs).logits, wanted, atol=1e-4, rtol=0)
