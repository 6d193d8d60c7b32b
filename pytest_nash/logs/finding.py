"""Telling which tool wrote the log that an argument names, and reading it."""

from dataclasses import dataclass
from pathlib import Path

from pytest_nash.core.errors import NashError
from pytest_nash.gate import baselines
from pytest_nash.logs import inspect_ai, lm_eval, own, promptfoo
from pytest_nash.logs.records import Log
from pytest_nash.store.pointers import refuse_pointer
from pytest_nash.suite.files.encodings import open_text

READERS = {lm_eval.TOOL: lm_eval.read, inspect_ai.TOOL: inspect_ai.read, promptfoo.TOOL: promptfoo.read}
LM_EVAL_MARK = '"doc_id":'


@dataclass(frozen=True)
class Side:
    """The old or the new side of a comparison."""

    path: Path
    tool: str
    model: str | None = None  # the one to take, of a log that has several

    @classmethod
    def of(cls, argument: str) -> "Side":
        """Read `PATH` or `PATH#MODEL`."""
        path, model = Path(argument), None
        if not path.exists() and "#" in argument:
            name, _, model = argument.rpartition("#")
            path = Path(name)
        if not path.exists():
            raise NashError(f"{path} does not exist. Name a report, a baseline, or another tool's log.")
        if path.is_dir() and (path / "results.json").is_file():
            path /= "results.json"
        elif path.is_dir() and not lm_eval.sample_files(path) and not inspect_ai.log_files(path):
            path = promptfoo.sole_log(path) or path
        tool = _tool(path)
        if model is not None and tool == own.TOOL:
            raise NashError(f"{path} is of one model. Leave out '#{model}'.")
        return cls(path, tool, model)

    def read(self) -> Log:
        if self.tool == own.TOOL:
            return own.read(self.path)
        return READERS[self.tool](self.path, self.model)


def _tool(path: Path) -> str:
    if path.is_file():
        refuse_pointer(path)
    if lm_eval.sample_files(path):
        return lm_eval.TOOL
    if inspect_ai.log_files(path):
        return inspect_ai.TOOL
    results = sorted(path.rglob("results_*.json")) if path.is_dir() else [path]
    if any(lm_eval.RESULTS.fullmatch(file.name) and file.name.startswith("results_") for file in results):
        raise NashError(f"{path} has only lm-evaluation-harness's totals, and no rows. Run it with --log_samples.")
    if path.is_dir():
        raise NashError(
            f"{path} is not a report, and holds no logs. For a baseline, name its file: see `nash baselines`."
        )
    if baselines.item_of(path):
        return own.TOOL
    with open_text(path) as opened:
        start = opened.read(100).replace(" ", "").replace("\n", "")
    if start.startswith('{"format":'):
        return own.TOOL
    if start.startswith("{" + LM_EVAL_MARK):
        return lm_eval.TOOL
    if path.suffix in (".csv", ".tsv", ".xlsx", ".parquet"):
        raise NashError(f"{path} is a table. To compare two of its columns, start with `nash init {path}`.")
    return promptfoo.TOOL if promptfoo.is_log(path) else own.TOOL
