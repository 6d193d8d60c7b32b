"""Prune one model several times, and record each pruning's per-example figures. Finished recordings are kept.

python -m benchmarks.error_rates.record_quality DIR OUT --suite samsum
"""

import argparse
import copy
import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch

from benchmarks.common import SUITES, scored
from pytest_nash.config.settings import Settings
from pytest_nash.core.example import Example
from pytest_nash.core.model import Execution, ModelSpec
from pytest_nash.core.recipe import Goal, Recipe
from pytest_nash.gate import baselines, quality_file
from pytest_nash.hardware.modes import repeatable
from pytest_nash.measure import scoring
from pytest_nash.pruning import nash
from pytest_nash.runner.session import Session
from pytest_nash.store.atomic import write_text
from pytest_nash.suite import templates
from pytest_nash.suite.loader import load_suite

SPARSITY = 0.6
HELD_OUT_ROWS = 400
DAMAGE = (0.1, 0.2, 0.4)  # noise, as a share of each decoder matrix's RMS
LEAST_DAMAGE = 0.035


def hold_out(session, suite, folder):
    """Training rows that pruning never sees, laid out as validation rows. The gates' constants are chosen on these."""
    used, template = set(session.models.pruner.calibration(suite)), suite.template(session.models.first.info.family)
    rows = (row for _, row in session.data.source(suite).rows("train"))
    unused = [
        row
        for row in rows
        if templates.render(template, lambda column, row=row: str(row[column]).replace("\r\n", "\n")) not in used
    ]
    write_text(folder / suite.name / "validation.jsonl", "".join(json.dumps(row) + "\n" for row in unused))
    return Session(replace(session.settings, data=folder, limit=HELD_OUT_ROWS))


def pruned_with(session, suite, seed):
    """The model that a run prunes, but for its seed."""
    pruner = session.models.pruner
    texts = pruner.calibration(suite)
    references = pruner.references(suite, Recipe("nash", Goal(SPARSITY)))
    effort = session.environment.effort
    return nash.prune(pruner.dense, texts, suite.decoding, SPARSITY, effort, seed=seed, references=references)


def measure(session, suite, checkpoint):
    dense = scored(session, suite)
    return scoring.measurement(
        session.data.metrics(suite)[:1], scored(session, suite, checkpoint, dense), dense, "pruned"
    )


def recording(run):
    """Return the run as a baseline's content, with its rows under their own keys."""
    examples = [Example(key, key, "", (), 0, identity=key) for key in run.keys]
    measured = quality_file.to_json(run, examples, None, with_texts=True)
    return baselines.document(quality_file.summary(run), {"method": "nash"}, {}, measured)


def damage(session, suite, healthy, seed):
    """The model with the least noise that costs it more than the regression to be planted."""
    score = fmean(measure(session, suite, healthy).candidate.score)
    for share in DAMAGE:
        model, generator = copy.deepcopy(healthy.model), torch.Generator().manual_seed(seed)
        for name, weight in model.get_decoder().named_parameters():
            if weight.ndim == 2 and "embed" not in name:
                weight.add_(share * weight.square().mean().sqrt() * torch.randn(weight.shape, generator=generator))
        damaged = replace(healthy, model=model)
        if score - fmean(measure(session, suite, damaged).candidate.score) > LEAST_DAMAGE:
            break
    return damaged


def once(calibrate):
    """What the dense model makes of the training rows does not depend on the seed."""
    known = []

    def remembered(*args):
        known[:] = known or calibrate(*args)
        return known

    return remembered


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--suite", default="samsum")
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(4))
    parser.add_argument("--damaged", type=int, nargs="*", default=[0], help="seeds that also get a damaged copy")
    args = parser.parse_args()

    suite, out = load_suite(SUITES / f"{args.suite}.yaml"), args.out
    model = ModelSpec.parse(args.model, Execution())
    settings = Settings(out, out, out / "cache", model, effort="quick", device="cpu", data=args.data, limit=1000)
    torch.set_num_threads(1)
    nash.calibrate = once(nash.calibrate)
    for seed in args.seeds:
        if (out / suite.name / f"validation-{seed}.json").exists():
            continue
        session = Session(settings)
        sessions = {"held_out": hold_out(session, suite, out / "held_out"), "validation": session}
        with repeatable():
            models = {"": pruned_with(session, suite, seed)}
            if seed in args.damaged:
                models = {"damaged-": damage(sessions["held_out"], suite, models[""], seed)} | models
            for prefix, pruned in models.items():
                for split, of_split in sessions.items():
                    run = measure(of_split, suite, pruned)
                    write_text(out / suite.name / f"{prefix}{split}-{seed}.json", json.dumps(recording(run)))
                    print(f"{prefix}{split} {seed}: {fmean(run.candidate.score):.4f}", flush=True)


if __name__ == "__main__":
    main()
