"""The record of a search for size over a GGUF file's quantisations. Never regenerate it."""

import json
from pathlib import Path

from pytest_nash.search import record

FIXTURE = Path(__file__).parent / "v1-gguf-search/search.json"


def test_an_unfinished_search_for_size_resumes_whole(tmp_path):
    frozen = json.loads(FIXTURE.read_text()) | {"verdict": None}
    (tmp_path / "search.json").write_text(json.dumps(frozen))
    fresh = record.Search(frozen["inputs"], frozen["model"], frozen["keep"], frozen["device"], minimize="size")
    record.resumed(tmp_path, fresh).write(tmp_path)
    assert json.loads((tmp_path / "search.json").read_text()) == frozen
