"""The work of `nash accept`: make baselines from a run's results, so that nobody needs that run's machine."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_nash.core import stored_secrets
from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.latency_table import LatencyTable
from pytest_nash.core.results import ResultRow, StoredFile, is_measured, is_scored, is_timed
from pytest_nash.gate import baselines
from pytest_nash.gate.measurement import Measurement
from pytest_nash.gate.speed import USUAL_ROUNDS, Speed
from pytest_nash.report.files import damaged
from pytest_nash.report.run import Run
from pytest_nash.store import migrate


@dataclass(frozen=True)
class Acceptance:
    """The baseline files to write, and a message for each item that is left out."""

    files: dict[Path, dict[str, Any]]
    refusals: list[str]
    undecided: list[str]  # items that accepting would not decide


def plan(run: Run, suites: Sequence[str], folder: Path | None, everything: bool, force: bool = False) -> Acceptance:
    """Return what `--nash-update` would have stored. Nothing is written, so that every check comes first."""
    _check_suite_names(run, suites)
    folder = folder or _baselines_folder(run)
    files: dict[Path, dict[str, Any]] = {}
    refusals = []
    undecided = []
    for result in run.results:
        if suites and result["suite"] not in suites:
            continue
        if result["verdict"] == "skipped":
            continue

        failed_checks = [check for check in result["checks"] if check["verdict"] == "fail"]
        failed_floors = [check["message"] for check in failed_checks if check["floor"]]
        if failed_floors:
            refusals.append(
                f"{result['id']}: {failed_floors[0]}. "
                "Accepting waives no floor or ceiling: change it in the suite file."
            )
            continue

        baseline = result["baseline"]
        if baseline is None or not is_measured(result):
            refusals.append(f"{result['id']} has nothing to store. {result['message']}")
            continue

        item_files = {folder / _checked_path(entry): entry["content"] for entry in baselines.files(baseline)}
        if stored_secrets.remember_baseline(baseline["content"]):
            refusals.append(f"{result['id']}: its command line holds a secret. Run it again, and accept that run.")
            continue

        if not (everything or failed_checks or _is_new(result, item_files)):
            if any(check["verdict"] == "inconclusive" for check in result["checks"]):
                undecided.append(f"{result['id']}: accepting would not decide it.\n{result['message']}")
            continue

        flaw = None if force else _flaw(result, baseline)
        if flaw:
            refusals.append(f"{result['id']}: {flaw}, or add --force to store it as it is.")
        else:
            files.update(item_files)
    return Acceptance(files, refusals, undecided)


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


def _is_new(result: ResultRow, paths: Iterable[Path]) -> bool:
    """Return whether the result had no baseline in its run, or one of its baseline files is missing here."""
    if result["verdict"] == "new":
        return True
    # Strict mode calls a result with no baseline a failure.
    if result["verdict"] == "fail" and is_measured(result) and result["tracked"]["baseline"] is None:
        return True
    return not all(path.exists() for path in paths)


def _flaw(result: ResultRow, baseline: StoredFile) -> str | None:
    """Return why the result would make a poor baseline and what to do, or None if it would make a good one."""
    if is_timed(result):
        return _stopped_early(result["rounds"]["run"], USUAL_ROUNDS, "rounds")
    quality = Measurement.from_json(baselines.content_of(baseline))
    if quality.breakdown:
        return f"{quality.breakdown}. Mend the model"
    looks = result["looks"] if is_scored(result) else []
    return _stopped_early(len(quality.keys), max(looks, default=0), "rows")


def _stopped_early(measured: int, needed: int, unit: str) -> str | None:
    """Return a message if fewer rounds or rows were measured than a baseline needs."""
    if measured < needed:
        return f"it stopped at {measured:,} {unit}, and a baseline needs {needed:,}. Rerun with --nash-update=all"
    return None


def _stays_inside(path: Path) -> bool:
    """Return whether the path is relative and has no `..`."""
    return not path.anchor and ".." not in path.parts


def _checked_path(entry: StoredFile) -> Path:
    """Return a baseline's path below the baselines folder, once its name and content have been checked.

    Results come from another machine, and must not be able to write just anywhere, or just anything.
    """
    try:
        file = Path(entry["file"])
        _check_name(file, entry["content"]["signature"])
        _check_content(file, entry["content"])
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged("The file", error) from None
    return file


def _check_name(file: Path, signature: dict[str, Any]) -> None:
    """Raise ValueError unless the file has the folders and the hash that its signature gives it."""
    matches = (
        _stays_inside(file)
        and file.parts[:-1] == (signature["name"], signature["suite"])
        and file.name.endswith(f"-{digest(signature, baselines.HASH_LENGTH)}.json")
    )
    if not matches:
        raise ValueError(f"{file} is not the file of its signature")


def _check_content(file: Path, content: dict[str, Any]) -> None:
    """Raise unless this release can read the content as a baseline of its kind."""
    content = migrate.load("baseline", content, file)
    kind = content["signature"]["kind"]
    if kind == "speed":
        Speed.from_json(content)
    elif kind == "latency":
        LatencyTable.from_json(content)
    else:
        Measurement.from_json(content)
