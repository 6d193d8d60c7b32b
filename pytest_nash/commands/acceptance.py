"""The work of `nash accept`: make baselines from a run's results, so that nobody needs that run's machine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_nash.core import stored_secrets
from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.gates import MUST_PASS
from pytest_nash.core.latency_table import LatencyTable
from pytest_nash.core.results import BaselineJson, ResultRow, StoredFile, is_measured, is_scored, is_timed
from pytest_nash.gate import baselines, must_pass, quality_file
from pytest_nash.gate.baselines import Baseline
from pytest_nash.gate.speed import USUAL_ROUNDS, Speed
from pytest_nash.report.files import damaged
from pytest_nash.report.run import Run
from pytest_nash.store import migrate


@dataclass(frozen=True)
class Acceptance:
    """The baselines to store, and a message for each item that is left out."""

    folder: Path
    to_store: list[tuple[BaselineJson, str]] = field(default_factory=list)  # each with the old figures and the new
    refusals: list[str] = field(default_factory=list)
    undecided: list[str] = field(default_factory=list)  # items that accepting would not decide


def plan(run: Run, suites: Sequence[str], folder: Path | None, everything: bool, force: bool = False) -> Acceptance:
    """Return the baselines that `--nash-update` would have stored, and the refusals. Nothing is written yet.

    No `suites` means all of them, and no `folder` means the run's. `everything` takes the passing results too.
    `force` takes a result that would make a poor baseline, or would overwrite a newer one.
    """
    _check_suite_names(run, suites)
    acceptance = Acceptance(folder or _baselines_folder(run))
    for result in run.results:
        is_selected = not suites or result["suite"] in suites
        if not is_selected or result["verdict"] == "skipped":
            continue
        refusal = _why_never_stored(result)
        if refusal:
            acceptance.refusals.append(refusal)
            continue
        baseline = result["baseline"]
        assert baseline is not None
        content = baselines.content_of(baseline)
        existing = baselines.in_place(acceptance.folder / baseline["file"], content["signature"])
        should_store = everything or result["to_accept"] or not existing
        if not should_store:
            if result["verdict"] == "inconclusive":
                acceptance.undecided.append(
                    f"{result['id']} is only a warning, and is not stored.\n{result['message']}"
                )
            continue
        old_content = existing[0].content if existing else None
        figures = "as it was already" if old_content == content else baselines.replacement(old_content, content)
        flaw = None
        if not force:
            flaw = _flaw(result, baseline) or _overwrite_conflict(baseline, existing, figures)
        if flaw:
            acceptance.refusals.append(f"{result['id']}: {flaw}, or add --force to store it as it is.")
        else:
            acceptance.to_store.append((baseline, figures))
    return acceptance


def _check_suite_names(run: Run, suites: Sequence[str]) -> None:
    known = dict.fromkeys(result["suite"] for result in run.results)
    for suite in suites:
        if suite not in known:
            raise NashError(f"These results have no suite '{suite}'. {suggest(suite, known)}")


def _baselines_folder(run: Run) -> Path:
    """Return the folder in which the run kept its baselines. Refuse one that is outside the current folder."""
    folder = Path(run.baselines)
    if not _stays_inside(folder):
        raise NashError(f"That run kept its baselines in {run.baselines}. Say where they are here, with --baselines.")
    return folder


def _why_never_stored(result: ResultRow) -> str | None:
    """Return why a result cannot be stored even with `--force`, or None if it can. Raise if its files are damaged."""
    for check in result["checks"]:
        if check["verdict"] != "fail":
            continue
        if check["gate"] == MUST_PASS:
            return f"{result['id']}: {check['message']}\n  next      {must_pass.REMEDY}"
        breaks_fixed_limit = check["floor"] and not check["review"]
        if breaks_fixed_limit:
            remedy = "Accepting waives no floor or ceiling: change it in the suite file."
            return f"{result['id']}: {check['message']}. {remedy}"
    baseline = result["baseline"]
    if baseline is None or not is_measured(result):
        return f"{result['id']} has nothing to store. {result['message']}"
    _check_files(baseline, result["suite"])
    model_name = Path(baseline["file"]).parts[0]
    holds_secret = stored_secrets.remember_baseline(baseline["content"], model_name)
    if holds_secret:
        return f"{result['id']}: its command line holds a secret. Run it again, and accept that run."
    if "needs_floor" in baseline:
        return f"{result['id']}: {baseline['needs_floor']}. Set min_retention in the suite, or null, and run it again."
    return None


def _flaw(result: ResultRow, baseline: BaselineJson) -> str | None:
    """Return why the result would make a poor baseline and what to do, or None if it would make a good one."""
    if "breakdown" in baseline:
        return baseline["breakdown"]
    if is_timed(result):
        return _stopped_early(result["rounds"]["run"], USUAL_ROUNDS, "rounds")
    quality = quality_file.from_json(baselines.content_of(baseline))
    if quality.breakdown:
        return f"{quality.breakdown}. Mend the model"
    look_sizes = result["looks"] if is_scored(result) else []
    return _stopped_early(len(quality.keys), max(look_sizes, default=0), "rows")


def _stopped_early(measured: int, needed: int, unit: str) -> str | None:
    """Return a message if fewer rounds or rows were measured than a baseline needs."""
    if measured < needed:
        return f"it stopped at {measured:,} {unit}, and a baseline needs {needed:,}. Rerun with --nash-update=all"
    return None


def _overwrite_conflict(baseline: BaselineJson, existing: Sequence[Baseline], figures: str) -> str | None:
    """Return a message if storing would overwrite a baseline that the run was not compared with."""
    content = baselines.content_of(baseline)
    for stored in existing:
        # `saw` has the hashes of the baselines that the run found. A run without it is older than format 2.
        was_seen = stored.hash in baseline["saw"].values() if "saw" in baseline else stored.is_format_1
        if not was_seen and stored.content != content:
            return f"{stored.path} was stored after that run, or on another branch ({figures}). Run the gate again"
    return None


def _stays_inside(path: Path) -> bool:
    """Return whether the path is relative and has no `..`."""
    return not path.anchor and ".." not in path.parts


def _check_files(baseline: BaselineJson, suite: str) -> None:
    """Check the names and the content of a result's files.

    Results come from another machine, and must not be able to write just anywhere, or just anything.
    """
    try:
        content = baselines.content_of(baseline)
        kind = content["signature"]["kind"]
        _check_name(baseline, kind)
        file = Path(baseline["file"])
        if file.parent.name != suite or not baselines.is_named_for(file, content):
            raise ValueError(f"{file} is not the file of its signature")
        # The content is parsed and described only to see whether that raises.
        parse = Speed.from_json if kind == "speed" else quality_file.from_json
        parse(content)
        baselines.described(content)
        if "latency_table" in baseline:
            table = baseline["latency_table"]
            _check_name(table, "latency")
            LatencyTable.from_json(migrate.load("latency table", table["content"], table["file"]))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged("The file", error) from None


def _check_name(stored: StoredFile, kind: str) -> None:
    """Raise ValueError unless the file's path has the form MODEL/SUITE/KIND-*.json."""
    file = Path(stored["file"])
    if not (_stays_inside(file) and len(file.parts) == 3 and file.match(f"{kind}-*.json")):
        raise ValueError(f"{file} is not the file of its signature")
