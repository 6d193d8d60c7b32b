import pytest

from pytest_nash.core.errors import NashError
from pytest_nash.suite.examples import validation_sample
from pytest_nash.suite.files.rows import Part
from pytest_nash.suite.loader import load_suite
from pytest_nash.suite.sources import Source, find_source
from pytest_nash.suite.training_rows import training_inputs, training_references
from tests.project import ROOT, SUITE, jsonl

ROWS = [{"text": f"row {i}", "target": f"answer {i}"} for i in range(50)]


@pytest.fixture
def suite(tmp_path):
    def make(text=SUITE):
        (tmp_path / "toy.yaml").write_text(text)
        return load_suite(tmp_path / "toy.yaml")

    return make


@pytest.fixture
def source(tmp_path):
    def make(kind="files", **splits):
        for split, rows in splits.items():
            (tmp_path / f"{split}.jsonl").write_text(jsonl(rows))
        return Source(kind, "the test", {split: (Part(tmp_path / f"{split}.jsonl"),) for split in splits})

    return make


def test_references_of_every_form(suite, source):
    rows = [{"text": str(i), "target": t} for i, t in enumerate(["one", ["a", "b", "c"], [], "", None, ["", "kept"]])]
    sample = validation_sample(suite(), source(validation=rows), "t5", 99)
    assert {e.input: e.targets for e in sample.examples} == {"0": ("one",), "1": ("a", "b", "c"), "5": ("kept",)}
    [notice] = sample.notices
    assert notice.startswith("left out 3 row(s) with no reference")
    assert all(f"validation.jsonl:{line}" in notice for line in (3, 4, 5))


def test_data_is_never_a_template(suite, source):
    toy = suite(SUITE.replace('"{text}"', '"{{literal}} {text}"').replace("target", "[target, text]"))
    [example] = validation_sample(
        toy, source(validation=[{"text": "{target} {0} \\1", "target": "x"}]), "t5", 9
    ).examples
    assert (example.input, example.targets) == ("{literal} {target} {0} \\1", ("x", "{target} {0} \\1"))


def test_a_sample_is_not_the_first_rows_and_ignores_their_order(suite, source):
    def inputs(rows, limit):
        return [example.input for example in validation_sample(suite(), source(validation=rows), "t5", limit).examples]

    assert inputs(ROWS, 10) == inputs(ROWS[::-1], 10) == inputs(ROWS, 20)[:10]
    assert set(inputs(ROWS, 10)) != {row["text"] for row in ROWS[:10]}


def test_repeated_rows_keep_keys_of_their_own(suite, source):
    assert len({e.key for e in validation_sample(suite(), source(validation=ROWS[:1] * 3), "t5", 9).examples}) == 3


def test_calibration_never_sees_a_validation_input(suite, source):
    drawn = training_inputs(suite(), source(train=ROWS + ROWS, validation=ROWS[5:]), "t5", 99)
    assert sorted(drawn.rows) == [row["text"] for row in ROWS[:5]]
    assert drawn.notices == ["left 90 row(s) out of training, as they are in validation too"]
    with pytest.raises(NashError, match="0 training row"):
        training_inputs(suite(), source(train=ROWS, validation=ROWS), "t5", 99)


def test_references_to_learn_from_are_those_of_the_given_training_inputs(suite, source):
    twice = [{"text": "twice", "target": target} for target in "ba"]
    odd = [{"text": "several", "target": ["c", "a"]}, {"text": "blank", "target": ""}, {"text": "none"}]
    wanted = {"row 0": "answer 0", "twice": "a", "several": "c"}
    for train in (ROWS[:5] + twice + odd, odd + twice[::-1] + ROWS[:5]):
        rows = source(train=train, validation=ROWS[5:])
        assert training_references(suite(), rows, "t5", [*wanted, "blank", "none", "row 9"]) == wanted


@pytest.mark.parametrize(
    "text",
    [
        SUITE.replace("reference: target\n", ""),
        SUITE + "answer: ['is (.*)']\n",
        SUITE.replace("rougeL", "assertions"),
        SUITE.replace("rougeL", "json"),
    ],
)
def test_a_reference_that_may_not_be_a_whole_output_is_not_learned(suite, source, text):
    rows = source(train=[{"text": "row", "target": "1"}], validation=ROWS)
    assert training_references(suite(), rows, "t5", ["row"]) == {"row": "1"}
    assert training_references(suite(text), rows, "t5", ["row"]) == {}


def test_a_seeded_split_is_disjoint_and_a_folders_own_split_is_kept(suite, source):
    def split(seed, rows):
        toy = suite(
            SUITE.replace(
                ", validation: validation.jsonl}", f"}}\n  split: {{train: 30, validation: 10, seed: {seed}}}"
            )
        )
        return set(training_inputs(toy, rows, "t5", 99).rows), {
            e.input for e in validation_sample(toy, rows, "t5", 99).examples
        }

    train, validation = split(0, source(train=ROWS))
    assert (len(train), len(validation), train & validation) == (30, 10, set())
    assert split(1, source(train=ROWS))[1] != validation
    assert list(map(len, split(0, source("dir", train=ROWS[3:], validation=ROWS[:3])))) == [47, 3]


def test_a_lone_file_is_split_by_seed_and_says_so(suite, source):
    toy, rows = suite(SUITE.replace("{train: train.jsonl, validation: validation.jsonl}", "x.csv")), source(train=ROWS)
    sample, train = validation_sample(toy, rows, "t5", 99), training_inputs(toy, rows, "t5", 99).rows
    assert sorted(train + [example.input for example in sample.examples]) == sorted(row["text"] for row in ROWS)
    assert sample.notices == [
        "there is no validation file, so train.jsonl was split by seed 0: 10 rows for validation and 40 for training"
    ]
    assert validation_sample(toy, source(train=ROWS[::-1]), "t5", 99) == sample


def test_labels_come_as_numbers_or_words(suite, source):
    toy = suite(SUITE + "labels: [no, yes]")
    rows = [{"text": str(i), "target": label} for i, label in enumerate([1, "1", 1.0, "Yes"])]
    assert {e.targets for e in validation_sample(toy, source(validation=rows), "t5", 9).examples} == {("yes",)}
    with pytest.raises(NashError, match=r"validation\.jsonl:1: the label '-1' is not among"):
        validation_sample(toy, source(validation=[{"text": "a", "target": -1}]), "t5", 9)


@pytest.mark.parametrize("path", sorted(ROOT.glob("suites/*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_suite_has_a_sample_for_every_family(path, family):
    shipped = load_suite(path)
    sample = validation_sample(shipped, find_source(shipped, "sample", True, None), family, 999)
    train = training_inputs(
        shipped.main_calibration_suite, find_source(shipped.main_calibration_suite, "sample", True, None), family, 999
    )
    assert (len(sample.examples), len(train.rows), sample.notices) == (24, 48, [])
