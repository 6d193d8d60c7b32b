import os
import shutil
import sys
import time

import pytest
import torch
from torch.nn.utils import parameters_to_vector
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import pytest_nash
from pytest_nash.runner import forecast
from tests import forked, preambles, tiny
from tests.project import ROOT, jsonl

pytestmark = pytest.mark.shallow
OPTIONS = ["suites", "--nash-model=tiny", "--nash-device=cpu", "--nash-cache=cache"]
NASH = preambles.FIXED_FORECAST + "from pytest_nash.commands.app import app; app()"
TRAINING = """training:
  mixed_precision: false
  checks: 2
  micro_batch_size: 2
  save_every_seconds: 0
  finetune: {steps: 6, learning_rate: 3e-3}
  masks: {steps: 12, batch_size: 5}
  final: {steps: 6, batch_size: 5}
"""


@pytest.fixture
def short(project):
    project.suite(TRAINING)
    return project


def start(*command):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    environment |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    return forked.Python(*command, env=environment)


def logits(model):
    inputs, prefix = tiny.batch()
    return model(**inputs, decoder_input_ids=prefix).logits


def only_model(cache):
    [folder] = (cache / "models").iterdir()
    return pytest_nash.load(folder)[0]


def test_finetune_writes_a_stock_checkpoint(empty_project, shallow_folders, family):
    project = empty_project
    shutil.copytree(shallow_folders[family], "tiny")
    for seed, split in enumerate(["train", "validation"]):
        project.write(f"suites/{split}.jsonl", jsonl({"text": text} for text in tiny.texts(16, seed)))
    longer = TRAINING.replace("finetune: {steps: 6", "finetune: {steps: 24")
    project.suite(longer, reference="text")
    project.suite(longer, name="other", reference="text", prompt='"bal {text}"')
    result = project.nash("finetune", *OPTIONS, "--out", "teacher")
    assert result.exit_code == 0
    assert "rows of other, toy; expected to take" in result.output
    before, after = (AutoModelForSeq2SeqLM.from_pretrained(name) for name in ("tiny", "teacher"))
    assert not torch.equal(before.lm_head.weight, after.lm_head.weight)
    assert torch.equal(after.lm_head.weight, after.get_input_embeddings().weight) == (family != "flan-t5")
    assert len(AutoTokenizer.from_pretrained("teacher")("bal " * 600)["input_ids"]) == 601
    assert not list((project.path / "cache/training").iterdir())
    assert project.quality("--sparsity=0", model="teacher").code == 0


def test_a_folder_that_filled_up_meanwhile_is_left_alone_and_the_training_is_kept(short, monkeypatch):
    monkeypatch.setattr(forecast, "announce", lambda *_: short.write("teacher/notes.txt", "mine"))
    refused = short.nash("finetune", *OPTIONS, "--out=teacher")
    assert refused.exit_code == 2
    assert "the training is kept" in refused.output
    assert [file.name for file in (short.path / "teacher").iterdir()] == ["notes.txt"]
    assert "resuming after step 6" in short.nash("finetune", *OPTIONS, "--out=other").output


@pytest.mark.parametrize("effort", ["quick", "paper"])
def test_prune_fills_the_cache_that_pytest_reads(short, effort):
    short.write("pytest.ini", f"[pytest]\nnash_effort = {effort}\n")
    result = short.nash("prune", *OPTIONS, "--sparsity=0.5")
    assert "expected to take" in result.output and "pruning on toy" in result.output
    run = short.quality("--sparsity=0.5")
    assert "pruning on" not in run.text
    assert f"toy tiny-nash-0.5  {run.results[0]['sparsity']['model']}" in result.output
    assert not list(short.path.glob("cache/training/*"))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("prune suites", "No model is named"),
        ("prune tiny --nash-model=tiny", "No suite was found"),
        ("prune suites --nash-modle=tiny", "--nash-modle"),
        ("prune suites --nash-model=tiny --nash-candidate=tiny", "nothing to train"),
        ("prune suites --nash-model=tiny --sparsity=0.99", "cannot be reached"),
        ("finetune suites --nash-model=tiny --out=tiny", "nothing is overwritten"),
    ],
)
def test_a_command_that_cannot_work_says_why(short, args, message):
    result = short.nash(*args.split())
    assert result.exit_code == 2
    assert message in result.output


@pytest.mark.early
def test_a_killed_run_and_two_processes_both_match_one_unbroken_process(short):
    def command(cache):
        return ["nash.py", "prune", *OPTIONS, "--nash-method=cofi", "--sparsity=0.4", f"--nash-cache={cache}"]

    short.write("nash.py", NASH)
    with start(*command("unbroken")) as unbroken, start(*command("killed")) as doomed:
        while not list(short.path.glob("killed/training/*/learning-masks.safetensors")) and doomed.process.is_alive():
            time.sleep(0.01)
        doomed.process.kill()
        unbroken.finish()
    wanted = only_model(short.path / "unbroken")

    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    launcher += ["--start-method=fork", "--run-path"]
    with start(*command("killed")) as resumed, start(*launcher, *command("pair")) as pair:
        assert "resuming after step" in resumed.finish()
        assert pair.finish().count("on 2 processes") == 1
    torch.testing.assert_close(only_model(short.path / "killed").state_dict(), wanted.state_dict(), rtol=0, atol=0)
    got, own = (parameters_to_vector(model.parameters()) for model in (only_model(short.path / "pair"), wanted))
    # Adam makes a whole step of a gradient that is all rounding, so a few weights differ with the order of any sum.
    assert (got - own).abs().quantile(0.995) < 1e-4
    # In one process, another `micro_batch_size` alone moves these logits by 2e-3.
    torch.testing.assert_close(logits(only_model(short.path / "pair")), logits(wanted), rtol=0, atol=5e-3)


@pytest.mark.parametrize("command", ["accept", "export", "fetch"])
def test_a_command_prints_its_help(empty_project, command):
    assert "Usage" in empty_project.nash(command, "--help").output
