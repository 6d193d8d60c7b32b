"""Baselines from a run's results, so that nobody needs that run's machine to accept a change."""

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
from pytest_nash.gate.quality_record import Quality
from pytest_nash.gate.speed import USUAL_ROUNDS, Speed
from pytest_nash.report.files import damaged
from pytest_nash.report.run import Run


@dataclass(frozen=True)
class Acceptance:
    files: dict[Path, dict[str, Any]]
    refusals: list[str]
    undecided: list[str]  # items that accepting would not decide


def plan(run: Run, suites: Sequence[str], folder: Path | None, everything: bool, force: bool = False) -> Acceptance:
    """What `--nash-update` would have stored. Everything is checked before anything is written."""
    known = {result["suite"]: None for result in run.results}
    if unknown := [suite for suite in suites if suite not in known]:
        raise NashError(f"These results have no suite '{unknown[0]}'. {suggest(unknown[0], known)}")
    if folder is None and not _stays_inside(Path(run.baselines)):
        raise NashError(f"That run kept its baselines in {run.baselines}. Say where they are here, with --baselines.")
    folder = folder or Path(run.baselines)
    files: dict[Path, dict[str, Any]] = {}
    refusals, undecided = [], []
    for result in run.results:
        if (suites and result["suite"] not in suites) or result["verdict"] == "skipped":
            continue
        failed = [check for check in result["checks"] if check["verdict"] == "fail"]
        if floors := [check["message"] for check in failed if check["floor"]]:
            refusals.append(
                f"{result['id']}: {floors[0]}. Accepting waives no floor or ceiling: change it in the suite file."
            )
        elif result["baseline"] is None or not is_measured(result):
            refusals.append(f"{result['id']} has nothing to store. {result['message']}")
        else:
            stored = {folder / _checked_file(entry): entry["content"] for entry in baselines.files(result["baseline"])}
            if stored_secrets.remember_baseline(result["baseline"]["content"]):
                refusals.append(f"{result['id']}: its command line holds a secret. Run it again, and accept that run.")
            elif not (everything or failed or result["verdict"] == "new" or _is_new(result, stored)):
                if any(check["verdict"] == "inconclusive" for check in result["checks"]):
                    undecided.append(f"{result['id']}: accepting would not decide it.\n{result['message']}")
            elif not force and (flaw := _flaw(result, result["baseline"])):
                refusals.append(f"{result['id']}: {flaw}, or add --force to store it as it is.")
            else:
                files |= stored
    return Acceptance(files, refusals, undecided)


def _is_new(result: ResultRow, stored: Iterable[Path]) -> bool:
    """Strict mode calls a result with no baseline a failure."""
    had_none = result["verdict"] == "fail" and is_measured(result) and result["tracked"]["baseline"] is None
    return had_none or not all(map(Path.exists, stored))


def _flaw(result: ResultRow, baseline: StoredFile) -> str | None:
    """Why it would make a poor baseline, and what to do."""
    if is_timed(result):
        measured, wanted, unit = result["rounds"]["run"], USUAL_ROUNDS, "rounds"
    elif breakdown := (stored := Quality.from_json(baseline["content"])).breakdown:
        return f"{breakdown}. Mend the model"
    else:
        looks = result.get("looks", []) if is_scored(result) else []
        measured, wanted, unit = len(stored.keys), max(looks, default=0), "rows"
    if measured < wanted:
        return f"it stopped at {measured:,} {unit}, and a baseline needs {wanted:,}. Rerun with --nash-update=all"
    return None


def _stays_inside(path: Path) -> bool:
    return not path.anchor and ".." not in path.parts


def _checked_file(entry: StoredFile) -> Path:
    try:
        return _check_file(entry)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged("The file", error) from None


def _check_file(entry: StoredFile) -> Path:
    """Results come from another machine, and must not be able to write just anywhere, or just anything."""
    file, content = Path(entry["file"]), entry["content"]
    signature = content["signature"]
    if not (
        _stays_inside(file)
        and file.parts[:-1] == (signature["name"], signature["suite"])
        and file.name.endswith(f"-{digest(signature, baselines.HASH_LENGTH)}.json")
    ):
        raise ValueError(f"{file} is not the file of its signature")
    if content["format"] != baselines.FORMAT:
        raise NashError(f"{file} has format {content['format']}, not {baselines.FORMAT}. Upgrade pytest-nash.")
    if signature["kind"] == "speed":
        Speed.from_json(content)
    elif signature["kind"] == "latency":
        LatencyTable.from_json(content)
    else:
        Quality.from_json(content)
    return file
