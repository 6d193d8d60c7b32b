"""Tiny random models through every runtime, backend, precision and method, compared with the CPU in float32."""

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
from pytest_nash.hardware.arithmetic import as_deployed, repeatable
from pytest_nash.loading import pretrained
from pytest_nash.models import checkpoint, random_model

ROWS, TRAINING_ROWS = 12, 16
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
METHODS = {"nash": "quick", "adaptive": "standard", "cofi": "quick"}  # each at an effort, so that both are tried


@dataclass(frozen=True)
class Tolerance:
    nats: float  # a token, between two losses on one text, on average
    words: int | None  # the leading words of an output that are compared
    same: float  # the share of rows in which those agree


# Rounding changes which of two close tokens wins, and all that follows it.
EXACT, ROUNDED = Tolerance(1e-3, None, 0.9), Tolerance(0.15, 1, 0.5)


@dataclass(frozen=True)
class Behaviour:
    outputs: list[str]
    losses: list[float]


class DeviceChecks:
    def __init__(self, home: Path, device: torch.device) -> None:
        """`home` is an empty folder to work in."""
        self._home, self._device = home, device
        self._on_cpu = cache(lambda model, beams: _behaviour(_load(model, Execution(), "cpu"), beams))
        self._saved = cache(self._save)

    def running(self) -> Iterator[tuple[str, Check]]:
        on_gpu = self._device.type == "cuda"
        ways = [Execution(), Execution(runtime="native"), *[Execution(runtime="native", cuda_graphs=True)] * on_gpu]
        for way in ways:
            for dtype in ("float32", "bfloat16", "float16"):
                yield f"T5, {way.runner}, {dtype}", partial(self._compare, "flan-t5", replace(way, dtype=dtype))
            yield f"BART, {way.runner}, beams", partial(self._compare, "bart", way, beams=3)
        if on_gpu:
            yield "T5, native-graphs, TF32", partial(self._compare, "flan-t5", replace(ways[-1], tf32=True))
        for dtype in ("float32", *["bfloat16", "float16"] * on_gpu, "int8"):
            yield f"T5, ctranslate2, {dtype}", partial(self._converted, "flan-t5", Execution(dtype, "ctranslate2"))
        yield "a CTranslate2 folder", partial(self._converted, CONVERTED, Execution())
        for dtype in ("float32", "bfloat16"):
            yield f"a decoder-only model, {dtype}", partial(self._compare, "llama", Execution(dtype))
        yield "another encoder-decoder", partial(self._compare, "blenderbot", Execution())
        yield "a LoRA adapter", partial(self._compare, "adapter", Execution())

    def pruning(self) -> Iterator[tuple[str, Check]]:
        for method, effort in METHODS.items():
            yield f"{method}, at {effort} effort", partial(self._prune, method, effort)
        yield "a suite, scored and timed", self._gate

    def _compare(self, name: str, execution: Execution, beams: int = 1) -> str:
        model = _load(self._saved(name), execution, str(self._device))
        with repeatable(execution.tf32):
            scored = _behaviour(model, beams)
        with as_deployed(execution.tf32):
            timed = replace(scored, outputs=_as_timed(model, beams))
        exact = execution.precision == "float32" and not execution.tf32
        with repeatable():
            wanted = self._on_cpu(self._saved("flan-t5" if name == CONVERTED else name), beams)
        return [_agreement(found, wanted, EXACT if exact else ROUNDED) for found in (timed, scored)][-1]

    def _converted(self, name: str, execution: Execution) -> str:
        try:
            machine.ctranslate2_works(self._device)
        except NashError:
            raise SkippedError("CTranslate2 cannot use the device") from None
        if execution.precision not in ctranslate2_runtime.precisions(self._device):
            raise SkippedError("the device lacks that precision")
        return self._compare(name, execution)

    def _prune(self, method: str, effort: str) -> str:
        options, made = self._options(), []
        options["method"], options["effort"] = method, effort
        for out in (f"{method}-first", method):
            shutil.rmtree(self._home / "cache/models", ignore_errors=True)  # any latency table stays
            made.append(api.prune(self._saved("flan-t5"), self._saved("suite"), self._home / out, **options))
        if len({checkpoint.load(each).fingerprint() for each in made}) > 1:
            raise NashError("pruning twice gave two models, so an unchanged recipe could fail its gate here.")
        return f"it repeats; {self._compare(method, Execution())}"

    def _gate(self) -> str:
        model, options = self._saved("flan-t5"), self._options()
        options["candidate"], options["runtime"] = model, "native"
        options["cuda_graphs"] = "on" if self._device.type == "cuda" else "off"
        found = api.evaluate(model, self._saved("suite"), speed=True, **options)
        if any(row["dense"] != row["pruned"] for row in found.examples):
            raise NashError("one model wrote two different texts for one input.")
        assert found.speedup and found.memory
        return f"a model against itself reads {found.speedup.value:.2f}x"

    def _options(self) -> Options:
        return Options(device=str(self._device), cache=self._home / "cache", baselines=self._home, strict=False)

    def _save(self, name: str) -> Path:
        target = self._home / name
        if name == "suite":
            return _save_suite(target)
        if name == CONVERTED:
            formats.ctranslate2(checkpoint.load(self._saved("flan-t5")), target, "float32", {})
        elif name not in METHODS:
            torch.manual_seed(0)
            with pretrained.quiet():
                built = _adapter(self._saved("llama")) if name == "adapter" else _random(name)
                for part in (built, random_model.tokenizer()):
                    part.save_pretrained(target)
        return target


def _random(name: str) -> Any:
    tokens: dict[str, Any] = {"vocab_size": len(random_model.tokenizer()), "pad_token_id": 0, "eos_token_id": 1}
    if name == "llama":
        tokens |= {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
        return AutoModelForCausalLM.from_config(LlamaConfig(**tokens, initializer_range=0.2))
    if name == "blenderbot":
        tokens |= {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads")}
        tokens |= {"d_model": 32, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "decoder_start_token_id": 0}
        return AutoModelForSeq2SeqLM.from_config(BlenderbotSmallConfig(**tokens, init_std=0.25))
    return random_model.encoder_decoder(name)


def _adapter(base: Path) -> Any:
    machine.require("peft")
    import peft

    settings = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"], init_lora_weights=False)
    return peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), settings)


def _save_suite(home: Path) -> Path:
    home.mkdir()
    for name, texts in (("rows", random_model.texts(TRAINING_ROWS, seed=1)), ("validation", random_model.texts(ROWS))):
        (home / f"{name}.jsonl").write_text("".join(f"{json.dumps({'text': t, 'target': t})}\n" for t in texts))
    (file := home / "random.yaml").write_text(SUITE)
    return file


def _load(saved: Path, execution: Execution, device: str) -> Model:
    return folder.load(ModelSpec(CHECKPOINT, str(saved), execution, "alone"), Environment(device, {}, {}, "quick"))


def _inputs() -> list[Input]:
    return list(map(Input, random_model.texts(ROWS)))


def _behaviour(model: Model, beams: int) -> Behaviour:
    outputs = model.generate(_inputs(), replace(GREEDY, num_beams=beams))
    rows = model.loglikelihood(_inputs(), [[text] for text in random_model.texts(ROWS, seed=2)], GREEDY) or ()
    return Behaviour(_texts(outputs), [found.log_probability / (found.tokens or 1) for [found] in rows])


def _as_timed(model: Model, beams: int) -> list[str]:
    decoding = replace(GREEDY, num_beams=beams, max_input_tokens=64)
    if workload := model.workload(_inputs()[:2], decoding, 2):
        workload.run()
    outputs: Any = model.deployed(decoding)(_inputs())
    return _texts(outputs)


def _texts(outputs: Sequence[Output | str]) -> list[str]:
    return [output if isinstance(output, str) else output.text for output in outputs]


def _agreement(found: Behaviour, wanted: Behaviour, tolerance: Tolerance) -> str:
    gap = fmean(abs(ours - theirs) for ours, theirs in zip(found.losses, wanted.losses, strict=True))
    ours, theirs = ([text.split()[: tolerance.words] for text in each.outputs] for each in (found, wanted))
    same = sum(a == b for a, b in zip(ours, theirs, strict=True))
    seen = (
        f"{same} of {ROWS} outputs {'start alike' if tolerance.words else 'are the same'}; losses differ by {gap:.1g}"
    )
    if not gap <= tolerance.nats or same < tolerance.same * ROWS:
        raise NashError(f"it disagrees with the CPU in float32: {seen}. Do not gate in this way here.")
    return seen
