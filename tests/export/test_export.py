import json
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from sentencepiece import SentencePieceTrainer
from transformers import ByT5Tokenizer

from tests import forked, tiny
from tests.project import jsonl

FORMS = ["transformers", "ctranslate2", "nash"]
# Runs each card's code. This package cannot be imported until its own form, which comes last.
SCRIPT = """
import json, sys
outputs = []
for folder, code, texts in json.load(open("asked.json")):
    if "pytest_nash" in code:
        sys.modules.get("pytest_nash") or sys.modules.pop("pytest_nash")
    else:
        sys.modules["pytest_nash"] = None
    outputs.append([])
    for text in texts:
        exec(code, scope := {"folder": folder, "text": text})
        outputs[-1].append(scope["output"])
open("outputs.json", "w").write(json.dumps(outputs))
"""


def gated_examples(project, run):
    return list(map(json.loads, (project.path / "report" / run.results[0]["examples_file"]).read_text().splitlines()))


def card_code(folder):
    return re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]


def sentencepiece_alone(folder):
    options = {"vocab_size": 40, "hard_vocab_limit": False, "pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    SentencePieceTrainer.train(
        sentence_iterator=iter(tiny.texts(200)), model_prefix=folder / "spiece", minloglevel=2, **options
    )
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "T5Tokenizer", "extra_ids": 0}')


def word_pieces(folder):
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[SEP]", "[CLS]", "[UNK]", "[MASK]", *tiny.WORDS[2:]]))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')


def byte_pairs(folder):
    tokens = ["<pad>", "</s>", "<s>", "<unk>", "<mask>", "Ġ", *sorted(set("".join(tiny.WORDS))), "Ġb", "al"]
    (folder / "vocab.json").write_text(json.dumps({token: place for place, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\nĠ b\na l\n", encoding="utf-8")


# Each family with the tokenizers that it comes with, and the size of their vocabularies. Two are saved in bfloat16.
CHECKPOINTS = [
    ("t5", sentencepiece_alone, 40, torch.float32),
    ("flan-t5", lambda folder: tiny.tokenizer().save_pretrained(folder), 59, torch.bfloat16),
    ("flan-t5", lambda folder: ByT5Tokenizer(extra_ids=0).save_pretrained(folder), 259, torch.float32),
    ("bart", word_pieces, 59, torch.bfloat16),
    ("bart", byte_pairs, 40, torch.float32),
]


@pytest.mark.early
def test_each_form_family_and_tokenizer_gives_the_gated_text_in_a_new_process(empty_project):
    project, jobs = empty_project, []
    rows = [{"text": text, "target": text} for text in tiny.texts(20)]
    project.write("suites/train.jsonl", jsonl(rows[:16]))
    project.write("suites/validation.jsonl", jsonl(rows[16:]))
    project.suite(generation="{max_new_tokens: 6, min_new_tokens: 3}")
    for number, (family, save_tokenizer, size, dtype) in enumerate(CHECKPOINTS):
        model = tiny.model(family, vocab_size=size, **tiny.two_layers(family)).to(dtype)
        model.lm_head.weight[0] = model.lm_head.weight[131:] = 0  # so that it writes no padding, and only ASCII bytes
        model.save_pretrained(folder := project.path / str(number))
        save_tokenizer(folder)
        examples = gated_examples(project, project.quality(model=folder))
        assert any(example["pruned"] for example in examples), number
        for form in FORMS:
            out = project.path / f"{form}-{number}"
            assert project.nash("export", "report", f"--out={out}", f"--format={form}").exit_code == 0
            assert all(w.dtype == torch.float32 for file in out.glob("*.safetensors") for w in load_file(file).values())
            jobs.append(
                (form, [str(out), card_code(out), [e["input"] for e in examples]], [e["pruned"] for e in examples])
            )
    _, asked, wanted = zip(*sorted(jobs, key=lambda job: FORMS.index(job[0])), strict=True)
    project.write("asked.json", json.dumps(asked))
    forked.python("-c", SCRIPT)
    assert json.loads((project.path / "outputs.json").read_text()) == list(wanted)


@pytest.mark.shared_cache
def test_the_card_has_the_results_and_the_cost_of_padding(project, clock):
    run = project.run()
    said = project.nash("export", "report/results.json", "--out=stock", "--format=transformers").output
    card = (project.path / "stock/README.md").read_text()
    assert f"| {run.results[0]['metrics']['rougeL']['pruned']:.3f} |" in card and "some verdicts are new" in card
    layers = {k: w for k, w in load_file(project.path / "stock/model.safetensors").items() if ".block." in k}
    held = sum(weight.numel() for name, weight in layers.items() if weight.ndim == 2 and "relative" not in name)
    assert f"to {held:,} (+" in said
    assert json.loads((project.path / "stock/config.json").read_text())["tie_word_embeddings"] is False


def test_the_references_that_were_learned_are_in_the_provenance_and_on_the_card(project):
    def card(name):
        project.nash("export", "report/results.json", f"--out={name}", "--force")
        return (project.path / name / "README.md").read_text()

    [taught] = project.quality("--nash-update").results
    assert "learned from the references" in card("taught")
    rows = map(json.loads, (project.path / "suites/train.jsonl").read_text().splitlines())
    project.write("suites/train.jsonl", jsonl({"text": row["text"]} for row in rows))
    [plain] = project.quality().results
    assert plain["changed"]["references"] == [taught["baseline"]["content"]["provenance"]["references"], None]
    assert "learned from the references" not in card("plain")


@pytest.mark.shallow
@pytest.mark.parametrize(("effort", "learns"), [("quick", False), ("standard", True)])
def test_an_unmerged_decoder_learns_references_only_in_a_long_recovery(project, effort, learns):
    [result] = project.quality("--nash-layer-choice=lowest", f"--nash-effort={effort}").results
    assert result["sparsity"].get("references", False) == learns


@pytest.mark.shared_cache
def test_an_int8_gate_covers_the_export_and_even_heads_need_no_padding(project, clock):
    run = project.run("--nash-runtime=ctranslate2", "--nash-dtype=int8", "--nash-heads=even")
    assert run.verdicts == ["new", "new"] and run.results[0]["variant"] == "tiny-nash-0.6-even-int8-ctranslate2"
    assert "ctranslate2" in run.results[1]["baseline"]["content"]["provenance"]
    said = project.nash("export", "report", "--out=out", "--format=ctranslate2").output
    assert ("in int8" in said, "zeros" in said) == (True, False)
    for example in gated_examples(project, run)[:8]:
        exec(card_code(project.path / "out"), scope := {"folder": "out", "text": example["input"]})
        assert scope["output"] == example["pruned"]


@pytest.mark.shared_cache
@pytest.mark.shallow
def test_a_model_that_failed_is_exported_only_by_force(project):
    project.suite("calibrate_on: toy\ngates: {min_retention: 0.99}", name="strict")
    project.quality()
    refused = project.nash("export", "report", "--out=out", "--suite=toy")
    assert (refused.exit_code, "did not pass suites/strict.yaml" in refused.output) == (2, True)
    assert "some verdicts are fail" in project.nash("export", "report", "--out=out", "--force").output
    assert "nothing is overwritten" in project.nash("export", "report", "--out=out", "--force").output


@pytest.mark.shallow
def test_one_model_of_a_sweep_must_be_named_and_be_the_one_that_was_gated(project):
    folder = project.quality("--sparsity=0.5,0.6").results[1]["model"]["folder"]
    assert "--suite=toy --variant=tiny-nash-0.5\n" in project.nash("export", "report", "--out=out").output
    command = ["export", "report", "--variant=tiny-nash-0.6"]
    shutil.move(folder, "moved")
    assert "give it as --model" in project.nash(*command, "--out=out").output
    assert project.nash(*command, "--out=out", "--model=moved").exit_code == 0
    weights = {name: torch.zeros_like(weight) for name, weight in load_file("moved/pruned.safetensors").items()}
    save_file(weights, "moved/pruned.safetensors")
    assert "is not the model that this run gated" in project.nash(*command, "--out=other", "--model=moved").output
    assert not (project.path / "other").exists()


@pytest.mark.shared_cache
def test_a_candidate_is_exported_too(project):
    project.damage("student")
    project.quality("--nash-candidate=student")
    assert project.nash("export", "report", "--out=out", "--format=transformers").exit_code == 0
    exported, student = (load_file(f"{folder}/model.safetensors") for folder in ("out", "student"))
    torch.testing.assert_close(exported, student, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--nash-dtype=int8"], "needs --nash-runtime=ctranslate2"),
        (["--nash-runtime=ctranslate2", "--nash-dtype=float16"], "Choose float32 or int8"),
        (["--nash-runtime=ctranslate2", "--nash-projection=shortlist"], "try --nash-dtype=int8"),
        (["--nash-heads=even", "--nash-method=cofi"], "Learned masks choose their own heads"),
    ],
)
def test_what_cannot_go_together_is_a_usage_error(project, options, message):
    run = project.run(*options)
    assert (run.code, message in run.text) == (4, True)
