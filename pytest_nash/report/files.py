"""`results.json` and `examples/`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_nash.store.atomic import write_text

FORMAT = 1


def write_report(folder: Path, results: Sequence[dict[str, Any]]) -> None:
    rows = []
    for result in results:
        row = {key: value for key, value in result.items() if key not in ("examples", "store")}
        if result["examples"]:
            name = f"examples/{result['suite']}-{result['variant']}.jsonl"
            write_text(folder / name, "".join(json.dumps(e, ensure_ascii=False) + "\n" for e in result["examples"]))
            row["examples_file"] = name
        rows.append(row)
    write_text(folder / "results.json", json.dumps({"format": FORMAT, "results": rows}, indent=1) + "\n")
