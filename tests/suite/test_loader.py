import pytest

from pytest_nash.core.errors import NashError
from pytest_nash.runner import builtin
from pytest_nash.suite.discovery import is_suite
from pytest_nash.suite.loader import load_suite
from tests.project import SUITE

BOMB = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))


def load(tmp_path, text):
    (tmp_path / "toy.yaml").write_text(text)
    return load_suite(tmp_path / "toy.yaml", registry=builtin.with_plugins())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("reference:", "refrence:", "toy.yaml:5: unknown key 'refrence'. Did you mean 'reference'?"),
        ("train:", "trian:", "toy.yaml:3: unknown key 'data.files.trian'. Did you mean 'train'?"),
        ("rougeL", "rougel", "toy.yaml:6: unknown metric 'rougel'. Did you mean 'rougeL'?"),
        ("metrics: [rougeL]", "", "the key 'metrics' is required"),
        ("tokens: 6", "tokens: 0", "toy.yaml:7: generation.max_new_tokens: Input should be greater than 0, not 0"),
        ("{max_new_tokens: 6}", "6", "toy.yaml:7: generation: expected a mapping"),
        (SUITE, "", "toy.yaml:1: the suite: expected a mapping"),
        ("nash: 1", "nash: 2", "toy.yaml:1: this release reads `nash: 1`"),
        ('"{text}"', "{text}", "toy.yaml:4: prompt: put it in quotes"),
        ('"{text}"', "summarize: {text}", "toy.yaml:4: not valid YAML"),
        ('"{text}"', "hello", "toy.yaml:4: prompt: a prompt must name a column"),
        ('"{text}"', '{flan: "{text}"}', "Did you mean 'flan-t5'?"),
        ("  files:", "  hub: a/b\n  files:", "toy.yaml:2: data: give either `hub` or `files`"),
        ("nash: 1", "nash: 1\ngates: {min_retention: 95}", "toy.yaml:2: gates.min_retention"),
        ("nash: 1", "nash: 1\ncalibrate_on: dolly", "toy.yaml:2: calibrate_on: no suite 'dolly'"),
        ("nash: 1", "nash: 1\nreference: again", "duplicate key"),
        ("nash: 1", "nash: 1\nstrategies: [one-shot]", "toy.yaml:2: unknown strategy 'one-shot'"),
        ("nash: 1", "nash: 1\nstrategies: [../../up]", "toy.yaml:2: unknown strategy '../../up'"),
        ("nash: 1", "nash: 1\ncalibrate_on: ../up", "no suite '../up'"),
        ("  files:", "  revision: ../../up\n  files:", "toy.yaml:3: data.revision: give a name on the Hub"),
        ("  files:", "  hub: /etc\n  files:", "toy.yaml:3: data.hub: give a name on the Hub"),
        ("nash: 1", "nash: 1\nx: " + "[" * 5000, "toy.yaml:2: past the limit of 20 levels"),
        ("nash: 1", "nash: 1\nx: &x [*x]", "toy.yaml:2: past the limit of 20,000 values"),
        ("nash: 1", f"nash: 1\n{BOMB}", "past the limit of 20,000 values"),
        ("nash: 1", "nash: 1\n" + "#" * 10**6, "over the limit of 1,000,000 bytes"),
    ],
    ids=lambda text: text[:40],
)
def test_errors_give_the_file_the_line_and_a_remedy(tmp_path, old, new, message):
    with pytest.raises(NashError) as caught:
        load(tmp_path, SUITE.replace(old, new))
    assert message in str(caught.value)


def test_an_efforts_gates_override_only_what_they_set(tmp_path):
    gates = load(tmp_path, SUITE + "gates: {max_slowdown: 0.3, min_speedup: 2, quick: {min_speedup: 1.5}}").spec.gates
    assert [(gates.at(e).min_speedup, gates.at(e).max_slowdown) for e in ("quick", "standard")] == [
        (1.5, 0.3),
        (2, 0.3),
    ]


def test_labels_stay_text_and_can_differ_by_family(tmp_path):
    labels = load(tmp_path, SUITE + "labels: {default: {0: False, 1: True}, flan-t5: [no, yes]}").spec.labels
    assert (labels.of("t5"), labels.of("flan-t5")) == ({"0": "False", "1": "True"}, {"0": "no", "1": "yes"})


def test_shares_and_factors_can_be_written_as_people_say_them(tmp_path):
    gates = load(tmp_path, SUITE + "gates: {min_retention: 60%, min_speedup: 2.5x}").spec.gates
    assert (gates.min_retention, gates.min_speedup) == (0.6, 2.5)


def test_the_version_can_be_quoted(tmp_path):
    assert load(tmp_path, SUITE.replace("nash: 1", 'nash: "1"')).spec == load(tmp_path, SUITE).spec


def test_a_label_keeps_its_zeros(tmp_path):
    assert load(tmp_path, SUITE + "labels: {007: bond}").spec.labels.of("t5") == {"007": "bond"}


def test_no_tag_runs_code(tmp_path):
    with pytest.raises(NashError, match="prompt"):
        load(tmp_path, SUITE.replace('"{text}"', f'!!python/object/apply:os.mkdir ["{tmp_path}/ran"]'))
    assert not (tmp_path / "ran").exists()


def test_a_family_without_a_prompt_is_an_error(tmp_path):
    suite = load(tmp_path, SUITE.replace('"{text}"', '{t5: "{text}"}'))
    with pytest.raises(NashError, match="no prompt for a bart model"):
        suite.template("bart")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_suite_saved_on_windows_is_found_and_read(tmp_path, encoding):
    (path := tmp_path / "toy.yml").write_text(SUITE, encoding=encoding, newline="\r\n")
    assert is_suite(path)
    assert load_suite(path).spec == load(tmp_path, SUITE).spec


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("{files: a.csv, splits: {train: a}}", "`splits` goes with `hub`"),
        ("{hub: a/b, splits: {}}", "a `train` or a `validation` name"),
        ("{hub: a/b, splits: {train: ../a}}", "give a name on the Hub"),
        ("{hub: a/b, splits: {train: a, validation: b}, split: {seed: 1}}", "`split` divides the training rows"),
        ("{hub: a/b, header: [a]}", "`header` goes with `files`"),
        ("{hub: a/b, times: {start: a}}", "`data.times` needs `audio`"),
        ("{hub: a/b, times: {start: a}, segments: false}", "`times` or `segments: false`"),
        ("{hub: a/b, times: {start: a, end: b, duration: c}}", "`end` or `duration`"),
    ],
)
def test_keys_of_data_that_do_not_go_together(tmp_path, data, message):
    (tmp_path / "s.yaml").write_text(f'nash: 1\ndata: {data}\nprompt: "{{text}}"\nmetrics: [rougeL]')
    with pytest.raises(NashError, match=f"s.yaml:\\d: .*{message}"):
        load_suite(tmp_path / "s.yaml")


def test_a_limit_in_points_is_told_how_to_write_them(tmp_path):
    text = 'nash: 1\ndata: {hub: a/b}\nprompt: "{text}"\nmetrics: [f1]\ngates: {max_quality_drop: 2}'
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(NashError, match="For 2 points of 100, write 2%"):
        load_suite(tmp_path / "s.yaml")
