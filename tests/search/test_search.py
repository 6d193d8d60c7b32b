"""`nash search` on tiny models, whose references are their own outputs, with a clock that goes by their size."""

import json
import shlex
import shutil
import sys
from functools import cache
from types import SimpleNamespace
from unittest.mock import Mock

import peft
import pytest

from pytest_nash.backends.ctranslate2 import bounded_int8, conversion
from pytest_nash.backends.transformers.seq2seq import Seq2SeqModel
from pytest_nash.core.errors import NashError
from pytest_nash.core.estimate import Estimate
from pytest_nash.core.latency_table import LatencyTable, StackLatency
from pytest_nash.hardware import latency
from pytest_nash.pruning import calibration, latency_probe
from pytest_nash.pruning.recovery import recover
from pytest_nash.search import forms, plan, shapes
from pytest_nash.search import searcher as command
from pytest_nash.search.makers.checkpoint import CheckpointForms
from pytest_nash.search.measuring import Meter
from pytest_nash.search.record import Form
from tests import models_in_use, tiny, tiny_decoder
from tests.export.test_export import card_code
from tests.project import jsonl

TABLE = LatencyTable(1, StackLatency(1, (1e-9,) * 2, (1, 0.05)), StackLatency(1, (1e-9,) * 3, (2, 2, 0.1)))
TUNED = "ctranslate2 int8, split batches, vocabulary map"


@cache
def own_rows(folder):
    texts = list(dict.fromkeys(tiny.texts(66)))
    targets = models_in_use.written(models_in_use.load(folder), texts, max_new_tokens=6)
    return [{"text": text, "target": target} for text, target in zip(texts, targets, strict=True) if target]


class Searcher:
    def __init__(self, project):
        self.project, self.out = project, project.path / "fast"

    def write_rows(self, model):
        self.rows = own_rows(self.project.path / model)
        self.project.write("suites/validation.jsonl", jsonl(self.rows[:24]))
        self.project.write("suites/train.jsonl", jsonl(self.rows[24:]))

    def __call__(self, *options, model="tiny"):
        common = ["suites", f"--nash-model={model}", "--nash-device=cpu", "--nash-cache=cache", "--out=fast"]
        return self.project.nash("search", *common, *options)

    @property
    def record(self):
        return json.loads((self.out / "search.json").read_text())

    def check_the_card(self):
        """Its code writes the text that was confirmed, and does not use this package."""
        examples = list(map(json.loads, (self.out / "examples/toy.jsonl").read_text().splitlines()))
        code = card_code(self.out / "model")
        assert len(examples) == 24 and "nash" not in code
        assert ("use_vmap=True" in code) == (self.out / "model/vmap.txt").exists()
        # Loaded once, as deployed: a model may keep something from one call to the next.
        loading, _, call = code.partition("\ninputs = ")
        exec(loading, scope := {"folder": str(self.out / "model")})
        for row in examples[:8]:
            exec(f"inputs = {call}", scope := scope | {"text": row["input"]})
            assert scope["output"] == row["pruned"]


@pytest.fixture
def timed_search(project, folders, monkeypatch):
    monkeypatch.setattr(forms, "has_bfloat16", lambda device: True)
    monkeypatch.setattr(forms, "torch", SimpleNamespace(**vars(forms.torch) | {"get_num_threads": lambda: 2}))
    monkeypatch.setitem(plan.FIRST_COST, "quick", 9)  # a random model has nothing to spare
    (searcher := Searcher(project)).write_rows(folders["flan-t5"])
    return searcher


@pytest.fixture
def search(timed_search, monkeypatch):
    """The smaller a model's file, the faster it is. Under transformers, nothing gains."""

    def of_folder(self, form, saved):
        weights, model = saved / "model.bin", load(self, form, saved)
        model.speedup = 1 + 1e6 / weights.stat().st_size if weights.exists() else timed_search.stock_speedup
        model.speedup *= 1 + 0.1 * (form.split_batches + form.vocabulary_map - form.max_threads)
        return model

    def speedup(self, suite, model, rounds, size, over=None):
        return Estimate(*[model.speedup / (over.speedup if over else 1)] * 3)

    load, timed_search.stock_speedup = forms.Forms.load, 0.9
    monkeypatch.setattr(forms.Forms, "load", of_folder)
    monkeypatch.setattr(Meter, "speedup", speedup)
    monkeypatch.setattr(latency_probe, "measure_even", lambda *args: TABLE)
    return timed_search


def test_it_prunes_on_top_of_int8_confirms_and_hands_over_a_gate(search, project, monkeypatch):
    calibrated, scored, calibrate, quality = [], [], calibration.calibrate, Meter.quality

    def calibrating(model, inputs, *rest):
        calibrated.append({tiny.tokenizer().decode(row, skip_special_tokens=True) for row in inputs})
        return calibrate(model, inputs, *rest)

    def scoring(self, suite, model, by_row=False):
        found = quality(self, suite, model, by_row)
        scored.append({row.input for row in self.data.sample(suite, model).examples})
        return found

    monkeypatch.setattr(calibration, "calibrate", calibrating)
    monkeypatch.setattr(Meter, "quality", scoring)
    result = search("--keep=0.05", "--trials=2")
    assert result.exit_code == 0, result.output
    record = search.record
    tried = [(str(Form(**t["form"])), bool(t["gain"]), bool(t["retention"])) for t in record["trials"]]
    cheap = "transformers bfloat16", "ctranslate2 float32", "ctranslate2 int8", "ctranslate2 int8, split batches"
    cheap = (*cheap, "ctranslate2 int8, split batches, 1 thread(s)")
    assert tried[:7] == [*((form, False, False) for form in cheap), (TUNED, False, True), (TUNED, True, True)]
    assert record["timings"][0]["over_plain"]["value"] > record["timings"][0]["over_unpruned"]["value"]
    assert record["trials"][record["choice"]]["gain"] and record["timings"][0]["over_unpruned"]["value"] > 1
    assert f"Confirmed: {TUNED}, pruned to" in result.output

    validation = {row["text"] for row in search.rows[:24]}
    *held_out, confirmed = scored
    assert confirmed == validation and len(held_out[0]) == (len(search.rows) - 24) // 3
    assert len(calibrated) == 1  # for int8, the map and every pruned model
    assert validation.isdisjoint(held_out[0]) and all(rows.isdisjoint(validation | held_out[0]) for rows in calibrated)

    search.check_the_card()
    assert "references" not in (search.out / "model/README.md").read_text()
    page = (search.out / "report.html").read_text()
    assert "data:image/svg+xml" in page and "--nash-candidate=fast/model" in page
    [_, *options] = shlex.split(record["command"])
    assert project.pytester.runpytest_inprocess("-p", "pytest_nash.plugin", *options, "-k", "quality").ret == 0
    assert len(project.baselines()) == 1
    assert "holds a finished search" in search("--keep=0.05").output


def test_a_long_recovery_learns_no_held_out_reference_and_the_card_says_that_it_learned(search, monkeypatch):
    learned, scored, quality = {}, set(), Meter.quality

    def recovering(dense, shape, rows, decoding, effort, seed):
        learned.update({tiny.tokenizer().decode(row.tokens, skip_special_tokens=True): row.reference for row in rows})
        return recover(dense, shape, rows, decoding, effort, seed)

    def scoring(self, suite, model, by_row=False):
        scored.update(row.input for row in self.data.sample(suite, model).examples)
        return quality(self, suite, model, by_row)

    monkeypatch.setattr(shapes, "recover", recovering)
    monkeypatch.setattr(Meter, "quality", scoring)
    monkeypatch.setitem(plan.FIRST_COST, "standard", 9)
    result = search("--keep=0.05", "--trials=1", "--nash-effort=standard")
    assert result.exit_code == 0, result.output
    assert learned == {row["text"]: row["target"] for row in search.rows if row["text"] not in scored}
    assert "learned from the references" in (search.out / "model/README.md").read_text()


def test_another_column_of_references_makes_no_unpruned_form_again(search, project, monkeypatch):
    monkeypatch.setattr(bounded_int8, "quantise", quantise := Mock(wraps=bounded_int8.quantise))
    rows = [row | {"longer": f"{row['target']} zog"} for row in search.rows]
    project.write("suites/validation.jsonl", jsonl(rows[:24]))
    project.write("suites/train.jsonl", jsonl(rows[24:]))
    options = "--keep=0.05", "--trials=0", "--nash-effort=standard"
    assert search(*options).exit_code == 0
    project.suite(reference="longer")
    shutil.rmtree(search.out)
    assert search(*options).exit_code == 0
    quantise.assert_called_once()


@pytest.mark.parametrize("model", ["tiny", "plain"])
def test_its_int8_is_bounded_whether_or_not_the_model_can_be_pruned(search, project, monkeypatch, model):
    monkeypatch.setattr(bounded_int8, "quantise", quantise := Mock(wraps=bounded_int8.quantise))
    tiny_decoder.save(project.path / "plain")
    search.write_rows(model)
    assert "Confirmed: ctranslate2 int8" in search("--keep=0.05", "--trials=0", model=model).output
    quantise.assert_called_once()


@pytest.mark.shared_cache
def test_a_choice_that_misses_the_suites_own_floor_is_not_confirmed(search, project):
    rows = [row | {"target": f"{row['target']} zog zog zog"} for row in search.rows[:24]]
    project.write("suites/validation.jsonl", jsonl(rows))
    project.suite("gates: {min_score: 0.99}")
    result = search("--keep=0.05", "--trials=0")
    assert (result.exit_code, search.record["verdict"]) == (1, "fail")
    assert "misses the min_score of toy" in result.output


@pytest.mark.shared_cache
def test_a_choice_is_measured_on_each_gated_metric_and_fails_on_a_marked_row(search, project):
    search.rows = [*search.rows]
    search.rows[0] = search.rows[0] | {"target": "zog", "critical": True}
    project.write("suites/validation.jsonl", jsonl(search.rows[:24]))
    project.suite("must_pass: critical", metrics="[rougeL, rouge1, {name: rouge2, gate: false}]")
    result = search("--keep=0.05", "--trials=0")
    assert "misses the must_pass of toy" in result.output
    for entry in (search.record["trials"][search.record["choice"]], *search.record["confirmations"]):
        assert [other["metric"] for other in entry["other_metrics"]] == ["ROUGE-1"]


def test_with_the_real_clock_and_latency_table(timed_search, monkeypatch):
    monkeypatch.setattr(command, "ROUNDS", 6)
    monkeypatch.setattr(latency_probe, "ROUNDS", 1)
    monkeypatch.setattr(latency, "MOST_WARM_UPS", 1)
    timed_search.project.suite("timing: {batch_size: 2}")
    timed_search("--keep=0.05", "--trials=1")
    record = timed_search.record
    assert all(trial["speedup"]["low"] > 0 for trial in record["trials"])
    assert [timing["batch_size"] for timing in record["timings"]] == ([] if record["choice"] is None else [2, 1])


@pytest.mark.shared_cache
def test_a_choice_that_the_validation_rows_refute_is_kept_and_is_red(search, project):
    other = tiny.save(project.path / "other", tiny.model("flan-t5", seed=1))
    copy = CheckpointForms.folder
    with pytest.MonkeyPatch.context() as patch:
        # The folder that is handed over is another than the one that was tried.
        patch.setattr(CheckpointForms, "folder", lambda self, t: other if search.record["choice"] else copy(self, t))
        result = search("--keep=0.8", "--trials=0")
    assert (result.exit_code, search.record["verdict"]) == (1, "fail")
    assert "does not keep 80%" in result.output and "does not keep" in (search.out / "model/README.md").read_text()


@pytest.mark.shared_cache
def test_too_few_rows_are_undecided_and_red(search):
    result = search("--keep=0.5", "--trials=0", "--nash-limit=8")
    assert (result.exit_code, search.record["verdict"]) == (1, "inconclusive")
    assert "Undecided" in result.output and "too few" in result.output and (search.out / "model/model.bin").exists()


def test_it_goes_on_after_a_kill_and_repeats_no_work(search, monkeypatch):
    recover, calls = shapes.recover, []

    def fragile(*args, **options):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return recover(*args, **options)

    monkeypatch.setattr(shapes, "recover", fragile)
    assert search("--keep=0.05", "--trials=2").exit_code
    before = search.record["trials"]
    assert "another model, suite, option" in search("--keep=0.06").output
    monkeypatch.setattr(shapes, "importance", None)
    monkeypatch.setattr(latency_probe, "measure_even", None)
    result = search("--keep=0.05", "--trials=2")
    assert result.exit_code == 0 and "going on after 7 trial(s)" in result.output
    assert [each["retention"] for each in search.record["trials"][:7]] == [each["retention"] for each in before]
    assert (len(search.record["trials"]), len(calls)) == (8, 3)


def test_without_ctranslate2_it_says_so_and_exports_for_transformers(search, monkeypatch):
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    search.stock_speedup = 1.5
    result = search("--keep=0.3", "--trials=0")
    assert result.exit_code == 0 and "was not tried. CTranslate2 is not installed. Run: pip install" in result.output
    assert "--nash-candidate-dtype=bfloat16" in search.record["command"]
    search.check_the_card()


def test_if_nothing_is_faster_no_model_is_handed_over(search, monkeypatch):
    monkeypatch.setattr(conversion, "convert", Mock(side_effect=NashError("no such activation")))
    result = search("--trials=0")
    assert result.exit_code == 1 and "ruled out: no such activation" in result.output and "is faster" in result.output
    assert not (search.out / "model").exists() and (search.out / "report.html").exists()


@pytest.mark.parametrize(("kind", "stock_speedup"), [("plain", 0.9), ("adapter", 99)])
def test_a_model_that_cannot_be_pruned_is_searched_over_the_rest(search, project, kind, stock_speedup):
    base = tiny_decoder.save(project.path / "plain")
    if kind == "adapter":
        (model := tiny_decoder.model()).name_or_path = str(base)
        settings = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"], init_lora_weights=False)
        peft.get_peft_model(model, settings).save_pretrained(project.path / kind)
    search.write_rows(kind)
    search.stock_speedup = stock_speedup
    result = search("--keep=0.3", model=kind)
    assert result.exit_code == 0, result.output
    assert (
        f"Confirmed: {'ctranslate2 int8, split batches' if kind == 'plain' else 'transformers bfloat16'} keeps"
        in result.output
    )
    search.check_the_card()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--keep=97"], "such as 0.97"),
        (["--sparsity=0.5"], "leave out --sparsity"),
        (["--nash-candidate", "tiny"], "leave out --nash-candidate"),
        (["--out=suites"], "is not empty"),
    ],
)
def test_bad_options(search, options, message, monkeypatch):
    monkeypatch.setattr(Seq2SeqModel, "generate", None)
    result = search(*options)
    assert result.exit_code == 2 and message in result.output


def test_it_stops_early_if_it_has_nothing_to_choose_on(search, project):
    project.write("suites/train.jsonl", jsonl([row | {"target": "zzz"} for row in search.rows[24:]]))
    result = search()
    assert result.exit_code == 2 and "retention proves nothing" in result.output
    project.suite(files="{validation: validation.jsonl}")
    result = search("--out=other")
    assert result.exit_code == 2 and "train" in result.output and not (project.path / "other").exists()


def test_a_search_for_size_takes_the_smallest_and_times_only_that(search):
    result = search("--keep=0.05", "--trials=0", "--minimize=size")
    record = search.record
    assert "Confirmed: ctranslate2 int8 keeps 5%, has" in result.output
    assert (
        record["trials"][record["choice"]]["size"] == min(trial["size"] for trial in record["trials"]) < record["size"]
    )
    assert (any(trial["speedup"] for trial in record["trials"]), bool(record["timings"])) == (False, True)
