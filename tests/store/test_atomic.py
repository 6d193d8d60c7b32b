import pytest

from pytest_nash.store.atomic import replacing


def test_an_interrupted_write_leaves_the_old_file_and_no_draft(tmp_path):
    (target := tmp_path / "baseline.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(target) as draft:
        draft.write_text("half of the n")
        raise KeyboardInterrupt
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"baseline.json": "old"}


def test_a_live_writers_draft_is_left_alone(tmp_path):
    with replacing(tmp_path / "one") as first:
        first.write_text("1")
        with replacing(tmp_path / "two") as second:
            second.write_text("2")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"one": "1", "two": "2"}
