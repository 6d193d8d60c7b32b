"""Faithfulness: on a scripted entailment model, on a tiny random one, and on the default one."""

import html
import json
import random
from functools import partial

import pytest
from transformers import AutoModelForSequenceClassification, AutoTokenizer, BertConfig, DebertaV2Config

from pytest_nash.core.entailment import DEFAULT_MODEL, DEFAULT_REVISION, Chances, Entailment, Pair
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.metric import MetricSettings
from pytest_nash.core.model import Output
from pytest_nash.loading import entailment as loading
from pytest_nash.loading import hub
from pytest_nash.metrics import passages, registry
from pytest_nash.runner.entailment import _identity, locate
from tests import tiny
from tests.project import ROOT, jsonl
from tests.team import Team, number_in, toy

METRICS = "[rougeL, faithfulness]"
CHAT = "Anna: I have the tickets for the show, and they are at your place.\nBen: Good, I will bring {} of them."
SUMMARY = "Anna has the tickets for the show at the place. Ben will bring {} of them."


def chances(pair):
    """A claim is contradicted if it adds a "not", neutral if it adds a moon, and otherwise entailed."""
    added = set(pair.claim.split()) - set(pair.premise.split())
    if "not" in added:
        return Chances(0, 1)
    return Chances(0, 0) if "moon" in added else Chances(1, 0)


def score(source, output, reference=None):
    model = Entailment(lambda groups: {pair: chances(pair) for pairs in groups.values() for pair in pairs}, "scripted")
    metric = registry.built_in("faithfulness", MetricSettings(entailment=model))
    example = Example("1", "1", "", (reference,) if reference else (), 0, row={"text": source}, columns=("text",))
    return metric.score([example], [Output(output)])[0]


def summary(text):
    return SUMMARY.format(number_in(text))


def negated(text):
    return summary(text).replace("will", "will not") if number_in(text) % 7 == 0 else summary(text)


@pytest.fixture
def team(scripted, monkeypatch, tmp_path):
    """A team with 150 chats. `asked` lists the pairs that the model got, and `located` the names of the models."""
    found = Team(scripted)
    found.rows = [{"id": f"row{n}", "text": CHAT.format(f"just {n}"), "target": SUMMARY.format(n)} for n in range(150)]
    found.save()
    found.use(summary)
    found.asked, found.located = [], []
    scripted.suite(metrics=METRICS, prompt='"Do not quote: {text}"')

    def classify(pairs):
        found.asked += pairs
        return [chances(pair) for pair in pairs]

    def find(name, network, revision=None):
        found.located.append((name, revision))
        return tmp_path / "models--nli" / "snapshots" / revision

    monkeypatch.setattr(loading, "Classifier", lambda folder, device: classify)
    monkeypatch.setattr(hub, "locate", find)
    return found


def test_a_not_in_a_few_summaries_is_red_and_the_report_shows_the_sentence(team):
    team.store()
    assert not any("quote" in pair.premise for pair in team.asked)
    team.asked.clear()
    assert team.gate().verdicts == ["pass"]
    assert not team.asked

    team.use(negated)
    run = team.gate()
    assert run.verdicts == ["fail"]
    assert toy(run)["message"].startswith("toy: faithfulness fell from 1.000 to 0.8")
    assert all("will not" in pair.claim for pair in team.asked)
    page = html.unescape((team.project.path / "report/report.html").read_text())
    assert "the input contradicts this sentence" in page
    lines = (team.project.path / "report" / toy(run)["examples_file"]).read_text().splitlines()
    [line] = [line for line in map(json.loads, lines) if line["id"] == "row7"]
    assert line["quotes"] == {"faithfulness": "Ben will not bring 7 of them."}
    assert line["evidence"] == {"faithfulness": CHAT.format("just 7")}


def test_the_default_model_is_pinned_and_another_is_not_compared_with_its_baseline(team):
    team.store()
    assert set(team.located) == {(DEFAULT_MODEL, DEFAULT_REVISION)}
    team.project.suite(metrics="[rougeL, {name: faithfulness, model: ours/nli, revision: abc}]")
    team.located.clear()
    assert team.project.nash("fetch", "suites").exit_code == 0
    assert team.located == [("ours/nli", "abc")]
    run = team.gate()
    assert run.code == 1
    team.follow(run)
    assert team.gate().verdicts == ["pass"]


@pytest.mark.parametrize(
    ("extra", "text", "words"),
    [
        ("languages: {target: de}", CHAT, "this suite is in 'de'"),
        ("", "Anna: Ich habe die Karten für das Konzert, und Ben bringt {} mit.", "look like another language"),
    ],
)
def test_another_language_is_an_error_and_not_a_score(team, extra, text, words):
    team.rows = [row | {"text": text.format(n)} for n, row in enumerate(team.rows)]
    team.save()
    team.project.suite(extra, metrics=METRICS)
    run = team.store()
    assert run.code != 0
    assert words in run.text
    assert not team.project.baselines()


@pytest.mark.parametrize(
    ("output", "reference", "wanted", "quote"),
    [
        ("It rains. Ben stays.", None, 1, None),
        ("It rains. The moon shines.", None, 0.5, "The moon shines."),
        ("The moon shines. Dr. Ben does not stay.", None, 0, "Dr. Ben does not stay."),
        ("The moon shines.", "The moon shines.", 0.75, "The moon shines."),
        ("", None, 0, None),
        (" ... ", None, 0, None),
    ],
)
def test_the_worst_sentence_counts(output, reference, wanted, quote):
    row = score("It rains. Ben stays.", output, reference)
    assert (row.stats, row.quote) == ([wanted], quote)


def test_a_claim_is_checked_against_its_passage_of_a_very_long_input():
    rng = random.Random(0)
    filler = [" ".join(f"w{rng.randrange(500)}" for _ in range(12)).capitalize() + "." for _ in range(5000)]
    source = " ".join([*filler[:4000], "The mayor opened the bridge.", *filler[4000:]])
    row = score(source, "The mayor has not opened the bridge.")
    assert "The mayor opened the bridge." in row.evidence
    assert len(row.evidence.split()) < 40


def test_no_word_of_an_endless_sentence_goes_unchecked():
    words = [f"w{number}" for number in range(500)]
    claims = passages.claims(" ".join(words))
    assert " ".join(claims).split() == words
    assert max(len(claim.split()) for claim in claims) <= passages.MAX_SENTENCE_WORDS


def deberta(buckets):
    return partial(
        DebertaV2Config,
        relative_attention=True,
        pos_att_type=["c2p", "p2c"],
        position_buckets=buckets,
        pooler_hidden_size=16,
    )


@pytest.mark.parametrize("kind", [BertConfig, deberta(256), deberta(8)], ids=["bert", "deberta", "few distances"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_batches_give_each_pair_its_own_chances_by_the_models_labels(tmp_path, monkeypatch, device, kind):
    folder = tiny.save_classifier(tmp_path, ["CONTRADICTION", "NEUTRAL", "ENTAILMENT"], kind)
    monkeypatch.setitem(loading.BATCH_TOKENS, device, 100)
    pairs = [Pair(*texts) for texts in zip(tiny.texts(12), tiny.texts(12, seed=1), strict=True)]
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    for pair, found in zip(pairs, loading.Classifier(folder, device)(pairs), strict=True):
        contradicted, _, entailed = model(**tokenizer(*pair, return_tensors="pt")).logits[0].softmax(-1).tolist()
        assert found == pytest.approx((entailed, contradicted), abs=2e-4)


def test_a_classifier_of_something_else_is_refused(tmp_path):
    with pytest.raises(NashError, match="no label 'entailment', only negative, positive"):
        loading.Classifier(tiny.save_classifier(tmp_path, ["negative", "positive"]), "cpu")


@pytest.mark.parametrize(("sample", "wanted"), [("samsum", True), ("xsum", True), ("tweetqa", False), ("rte", False)])
def test_init_writes_it_for_english_summaries_only(empty_project, sample, wanted):
    rows = map(json.loads, (ROOT / "suites/samples" / sample / "train.jsonl").read_text().splitlines())
    empty_project.write("rows.jsonl", jsonl(rows))
    assert empty_project.nash("init", "--validation=rows.jsonl").exit_code == 0
    assert ("faithfulness" in (empty_project.path / "suites/rows.yaml").read_text()) == wanted


@pytest.mark.real
def test_the_default_model_sees_a_not_a_number_and_swapped_names(tmp_path):
    classify = loading.Classifier(locate(tmp_path / "suite.yaml", None, None), "cpu")
    fact = "Ben will bring 3 tickets to Anna."
    changed = ["Ben will not bring tickets.", "Ben will bring 6 tickets.", "Anna will bring 3 tickets to Ben."]
    right, *wrong = classify([Pair(fact, claim) for claim in ["Ben will bring tickets.", *changed]])
    assert right.entailed > 0.9
    assert max(each.entailed for each in wrong) < 0.5


def test_assertions_are_not_taken_for_references(team):
    team.rows = [row | {"target": "not-contains: Zeppelin"} for row in team.rows]
    team.save()
    team.project.suite(metrics="[assertions, faithfulness]")
    assert team.store().verdicts == ["new"]
    assert not any("Zeppelin" in pair.premise for pair in team.asked)


def test_by_itself_it_needs_no_references_and_stores_no_text(team):
    team.project.suite(metrics="[faithfulness]")
    team.drop_references()
    team.store()
    assert "text" not in team.baseline["columns"]
    team.use(negated)
    assert team.gate().verdicts == ["fail"]
    assert team.project.nash("compare", str(team.file), "report").exit_code == 0


@pytest.mark.parametrize("metrics", ["[FLOORED]", "[FLOORED, rougeL]", "[rougeL, FLOORED]"])
def test_its_floor_holds_without_references_or_a_baseline(team, metrics):
    floored = "{name: faithfulness, gates: {min_score: 0.99}}"
    team.project.suite(metrics=metrics.replace("FLOORED", floored))
    team.drop_references()
    team.use(negated)
    assert team.store().verdicts == ["fail"]
    assert not team.project.baselines()


def test_a_projects_own_metric_of_this_name_keeps_its_stand_in_references(team):
    hook = "def pytest_nash_metrics():\n    return {'faithfulness': lambda output, targets: output in targets}\n"
    team.project.write("conftest.py", hook)
    team.project.suite(metrics="[faithfulness]")
    team.drop_references()
    team.store()
    assert team.baseline["summary"]["score"] == 1
    assert not team.located


def test_rows_cannot_be_required_to_score_1(team):
    team.project.suite("must_pass: true", metrics="[faithfulness]")
    assert "faithfulness never quite gives" in toy(team.gate())["message"]


def test_a_folder_of_your_own_is_known_by_its_files_whatever_its_name(tmp_path):
    folder = tmp_path / "snapshots" / "best"
    folder.mkdir(parents=True)
    identities = set()
    for content in ("{}", '{"layers": 2}'):
        (folder / "config.json").write_text(content)
        identities.add(_identity(folder))
    assert len(identities) == 2
