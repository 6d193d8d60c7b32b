"""Run tiny random models through every runtime, backend, precision and method, against the CPU in float32."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, BlenderbotSmallConfig, LlamaConfig

from pytest_nash import api
from pytest_nash.backends import folder
from pytest_nash.backends.ctranslate2 import runtime as ctranslate2_runtime
from pytest_nash.commands.doctor import machine
from pytest_nash.commands.doctor.findings import Check, SkippedError
from pytest_nash.config.options import Options
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import CHECKPOINT, Execution, Input, Model, ModelSpec, Output
from pytest_nash.export import formats
from pytest_nash.hardware.modes import as_deployed, repeatable
from pytest_nash.loading import pretrained
from pytest_nash.models import checkpoint, random_model

ROWS = 12
TRAINING_ROWS = 16
GREEDY = Decoding(max_new_tokens=7)
SUITE = """\
nash: 1
data: {files: {train: rows.jsonl, validation: validation.jsonl}}
prompt: "{text}"
reference: target
metrics: [accuracy]
generation: {max_new_tokens: 4}
timing: {batch_size: 2, max_seconds: 1}
training: {masks: {steps: 3}, final: {steps: 2}, checks: 1}
gates: {max_memory: 10GB}
"""
CONVERTED = "converted"  # a CTranslate2 folder of the random Flan-T5
METHODS = {"nash": "quick", "adaptive": "standard", "cofi": "quick"}  # the effort at which each method is tried


@dataclass(frozen=True)
class Tolerance:
    """How far a model's behaviour may be from that on the CPU in float32."""

    max_loss_gap: float  # the mean difference between the two models' losses, in nats per token
    words: int | None  # how many leading words of an output are compared; None for all
    min_agreement: float  # the share of rows in which those words must agree


EXACT = Tolerance(max_loss_gap=1e-3, words=None, min_agreement=0.9)
# For lower precisions. Rounding can change which of two close tokens wins, and so the whole rest of the output.
ROUNDED = Tolerance(max_loss_gap=0.15, words=1, min_agreement=0.5)


@dataclass(frozen=True)
class Behaviour:
    """A model's output for each row, and its log-probability per token of a fixed text."""

    outputs: list[str]
    losses: list[float]  # only their differences are used, so they are not negated


class DeviceChecks:
    """The checks that run models on one device."""

    def __init__(self, home: Path, device: torch.device) -> None:
        """Set up the checks. `home` is an empty folder to work in."""
        self._home = home
        self._device = device
        self._behaviour_on_cpu = cache(_behaviour_on_cpu)
        self._path_of = cache(self._save)  # writes a model or the suite on first use

    def run_checks(self) -> Iterator[tuple[str, Check]]:
        """Yield a title and a check for each way to run a model."""
        on_gpu = self._device.type == "cuda"
        with_graphs = Execution(runtime="native", cuda_graphs=True)
        executions = [Execution(), Execution(runtime="native")]
        if on_gpu:
            executions.append(with_graphs)
        for execution in executions:
            runner = execution.runner
            for dtype in ("float32", "bfloat16", "float16"):
                with_dtype = replace(execution, dtype=dtype)
                yield f"T5, {runner}, {dtype}", partial(self._compare_with_cpu, "flan-t5", with_dtype)
            yield f"BART, {runner}, beams", partial(self._compare_with_cpu, "bart", execution, beams=3)
        if on_gpu:
            yield "T5, native-graphs, TF32", partial(self._compare_with_cpu, "flan-t5", replace(with_graphs, tf32=True))

        ctranslate2_dtypes = ["float32", "bfloat16", "float16", "int8"] if on_gpu else ["float32", "int8"]
        for dtype in ctranslate2_dtypes:
            execution = Execution(dtype, "ctranslate2")
            yield f"T5, ctranslate2, {dtype}", partial(self._compare_ctranslate2, "flan-t5", execution)
        yield "a CTranslate2 folder", partial(self._compare_ctranslate2, CONVERTED, Execution())

        for dtype in ("float32", "bfloat16"):
            yield f"a decoder-only model, {dtype}", partial(self._compare_with_cpu, "llama", Execution(dtype))
        yield "another encoder-decoder", partial(self._compare_with_cpu, "blenderbot", Execution())
        yield "a LoRA adapter", partial(self._compare_with_cpu, "adapter", Execution())

    def pruning(self) -> Iterator[tuple[str, Check]]:
        """Yield a title and a check for each pruning method, and for gating a whole suite."""
        for method, effort in METHODS.items():
            yield f"{method}, at {effort} effort", partial(self._check_pruning, method, effort)
        yield "a suite, scored and timed", self._check_gating

    def _compare_with_cpu(self, name: str, execution: Execution, beams: int = 1) -> str:
        """Check that a model agrees with the CPU in float32, both as it is timed and as it is scored."""
        model = _load(self._path_of(name), execution, str(self._device))
        with repeatable(execution.tf32):
            scored = _behaviour(model, beams)
        with as_deployed(execution.tf32):
            timed = replace(scored, outputs=_outputs_as_timed(model, beams))
        original_name = "flan-t5" if name == CONVERTED else name
        with repeatable():
            expected = self._behaviour_on_cpu(self._path_of(original_name), beams)
        is_exact = execution.precision == "float32" and not execution.tf32
        tolerance = EXACT if is_exact else ROUNDED
        _check_agreement(timed, expected, tolerance)  # raises on a mismatch; its summary is not shown
        return _check_agreement(scored, expected, tolerance)

    def _compare_ctranslate2(self, name: str, execution: Execution) -> str:
        """Check a model under CTranslate2 against the CPU. Skip if CTranslate2 lacks the device or the precision."""
        try:
            machine.check_ctranslate2(self._device)
        except NashError:
            raise SkippedError("CTranslate2 cannot use the device") from None
        if execution.precision not in ctranslate2_runtime.precisions(self._device):
            raise SkippedError("the device lacks that precision")
        return self._compare_with_cpu(name, execution)

    def _check_pruning(self, method: str, effort: str) -> str:
        """Check that pruning twice gives the same model, and that this model agrees with the CPU."""
        options = self._options()
        options["method"] = method
        options["effort"] = effort
        model = self._path_of("flan-t5")
        suite = self._path_of("suite")
        pruned_folders = []
        for name in (f"{method}-first", method):
            # Drop the cached model, so that it is pruned again. Any latency table stays.
            shutil.rmtree(self._home / "cache/models", ignore_errors=True)
            pruned_folders.append(api.prune(model, suite, self._home / name, **options))
        fingerprints = {checkpoint.load(pruned).fingerprint() for pruned in pruned_folders}
        if len(fingerprints) > 1:
            raise NashError("pruning twice gave two models, so an unchanged recipe could fail its gate here.")
        return f"it repeats; {self._compare_with_cpu(method, Execution())}"

    def _check_gating(self) -> str:
        """Score and time a model against itself, and check that both copies write the same texts."""
        model = self._path_of("flan-t5")
        options = self._options()
        options["candidate"] = model
        options["runtime"] = "native"
        options["cuda_graphs"] = "on" if self._device.type == "cuda" else "off"
        evaluation = api.evaluate(model, self._path_of("suite"), speed=True, **options)
        if any(row["dense"] != row["pruned"] for row in evaluation.examples):
            raise NashError("one model wrote two different texts for one input.")
        assert evaluation.speedup and evaluation.memory
        return f"a model against itself reads {evaluation.speedup.value:.2f}x"

    def _options(self) -> Options:
        return Options(device=str(self._device), cache=self._home / "cache", baselines=self._home, strict=False)

    def _save(self, name: str) -> Path:
        """Write the suite or the random model of that name, and return its path."""
        target = self._home / name
        if name == "suite":
            return _save_suite(target)
        if name in METHODS:
            return target  # `_check_pruning` has written it
        if name == CONVERTED:
            formats.ctranslate2(checkpoint.load(self._path_of("flan-t5")), target, "float32", {})
            return target
        torch.manual_seed(0)
        with pretrained.quiet():
            model = _random_adapter(self._path_of("llama")) if name == "adapter" else _random_model(name)
            tokenizer = random_model.tokenizer()
            model.save_pretrained(target)
            tokenizer.save_pretrained(target)
        return target


def _random_model(name: str) -> Any:
    """Return a tiny model of the named architecture, with random weights."""
    tokens: dict[str, Any] = {"vocab_size": len(random_model.tokenizer()), "pad_token_id": 0, "eos_token_id": 1}
    if name == "llama":
        llama = LlamaConfig(
            **tokens,
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=2,
            num_attention_heads=4,
            initializer_range=0.2,
        )
        return AutoModelForCausalLM.from_config(llama)
    if name == "blenderbot":
        blenderbot = BlenderbotSmallConfig(
            **tokens,
            encoder_layers=2,
            encoder_attention_heads=2,
            decoder_layers=2,
            decoder_attention_heads=2,
            d_model=32,
            encoder_ffn_dim=64,
            decoder_ffn_dim=64,
            decoder_start_token_id=0,
            init_std=0.25,
        )
        return AutoModelForSeq2SeqLM.from_config(blenderbot)
    return random_model.encoder_decoder(name)


def _random_adapter(base: Path) -> Any:
    """Return the base model with a random LoRA adapter. Skip the check if peft is not installed."""
    machine.require("peft")
    import peft

    settings = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"], init_lora_weights=False)
    return peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), settings)


def _save_suite(home: Path) -> Path:
    """Write a suite whose task is to copy random texts, and return its file."""
    home.mkdir()
    _save_rows(home / "rows.jsonl", random_model.texts(TRAINING_ROWS, seed=1))
    _save_rows(home / "validation.jsonl", random_model.texts(ROWS))
    file = home / "random.yaml"
    file.write_text(SUITE)
    return file


def _save_rows(file: Path, texts: Sequence[str]) -> None:
    lines = [json.dumps({"text": text, "target": text}) + "\n" for text in texts]
    file.write_text("".join(lines))


def _load(saved: Path, execution: Execution, device: str) -> Model:
    spec = ModelSpec(CHECKPOINT, str(saved), execution, "alone")
    return folder.load(spec, Environment(device, {}, {}, "quick"))


def _inputs() -> list[Input]:
    return [Input(text) for text in random_model.texts(ROWS)]


def _behaviour(model: Model, beams: int) -> Behaviour:
    """Run the model as a quality gate does, and return its outputs and losses."""
    outputs = model.generate(_inputs(), replace(GREEDY, num_beams=beams))
    continuations = [[text] for text in random_model.texts(ROWS, seed=2)]
    likelihoods = model.loglikelihood(_inputs(), continuations, GREEDY) or ()
    losses = [likelihood.log_probability / (likelihood.tokens or 1) for [likelihood] in likelihoods]
    return Behaviour(_texts(outputs), losses)


def _behaviour_on_cpu(saved: Path, beams: int) -> Behaviour:
    return _behaviour(_load(saved, Execution(), "cpu"), beams)


def _outputs_as_timed(model: Model, beams: int) -> list[str]:
    """Run the model as a speed gate does, and return what it writes."""
    decoding = replace(GREEDY, num_beams=beams, max_input_tokens=64)
    workload = model.workload(_inputs()[:2], decoding, 2)
    if workload:
        workload.run()  # only to see whether it raises
    generate = model.deployed(decoding)
    outputs: Any = generate(_inputs())
    return _texts(outputs)


def _texts(outputs: Sequence[Output | str]) -> list[str]:
    return [output if isinstance(output, str) else output.text for output in outputs]


def _check_agreement(actual: Behaviour, expected: Behaviour, tolerance: Tolerance) -> str:
    """Describe how closely two behaviours agree. Raise if they differ by more than the tolerance."""
    gap = fmean(abs(ours - theirs) for ours, theirs in zip(actual.losses, expected.losses, strict=True))
    agreeing_rows = 0
    for ours, theirs in zip(actual.outputs, expected.outputs, strict=True):
        if ours.split()[: tolerance.words] == theirs.split()[: tolerance.words]:
            agreeing_rows += 1
    likeness = "start alike" if tolerance.words else "are the same"
    summary = f"{agreeing_rows} of {ROWS} outputs {likeness}; losses differ by {gap:.1g}"
    losses_agree = gap <= tolerance.max_loss_gap  # false if a loss is NaN
    outputs_agree = agreeing_rows >= tolerance.min_agreement * ROWS
    if not losses_agree or not outputs_agree:
        raise NashError(f"it disagrees with the CPU in float32: {summary}. Do not gate in this way here.")
    return summary
