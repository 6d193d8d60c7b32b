import json
import os
import subprocess
import sys

import pytest
from nltk.tokenize import NLTKWordTokenizer
from nltk.translate.meteor_score import meteor_score
from rouge_score.rouge_scorer import RougeScorer

from pytest_nash.core.metric import MetricSettings
from pytest_nash.metrics import wordnet
from pytest_nash.metrics.defects import is_looping
from pytest_nash.metrics.registry import built_in
from tests import preambles
from tests.project import ROOT


def score(metric, output, *references):
    return built_in(metric, MetricSettings()).score_text(output, references)


def pairs(suite, first, second):
    lines = (ROOT / "suites/samples" / suite / "train.jsonl").read_text(encoding="utf-8").splitlines()
    return [(row[first], row[second]) for row in map(json.loads, lines) if (row[first] + row[second]).isascii()]


@pytest.mark.parametrize("metric", ["rouge1", "rouge2", "rougeL"])
def test_english_scores_equal_rouge_score(metric):
    scorer = RougeScorer([metric], use_stemmer=True)
    texts = [*pairs("samsum", "dialogue", "summary"), ("snake_case, 3.5% isn't", "Snake case: 3 5 isn t"), ("", "a")]
    assert len(texts) > 20
    for output, reference in texts:
        assert score(metric, output, reference) == scorer.score(reference, output)[metric].fmeasure


def test_rouge_lsum_splits_sentences_joined_by_a_space():
    first, second = "The cat sat down.", "Dogs were barking loudly!"
    assert score("rougeLsum", f"{second} {first}", f"{first} {second}") == 1
    assert score("rougeL", f"{second} {first}", f"{first} {second}") == 0.5
    lines = f"{second}\nA cat sat.", f"{first}\n{second}"
    wanted = RougeScorer(["rougeLsum"], use_stemmer=True).score(lines[1], lines[0])["rougeLsum"].fmeasure
    assert score("rougeLsum", *(text.replace("\n", " ") for text in lines)) == wanted


def test_other_scripts_count():
    for text in ("今天天气很好", "Сегодня хорошая погода", "आज मौसम अच्छा है"):
        assert score("rougeL", text, text) == score("rouge2", text, text) == 1
    assert score("rouge1", "今天下雨", "今天很好") == 0.5
    assert score("rougeL", "schön", "schän") == 0


@pytest.mark.parametrize("metric", ["rougeL", "meteor", "accuracy"])
def test_the_best_reference_counts(metric):
    assert (
        score(metric, "a red door", "blue", "a red door", "a door") == score(metric, "a red door", "a red door") > 0.9
    )


def test_meteor_tokenises_first():
    assert score("meteor", "The cat sat. It slept.", "The cat sat . It slept .") == pytest.approx(1 - 0.5 / 7**3)


def test_meteor_equals_nltk_and_knows_synonyms():
    assert score("meteor", "the car", "the auto") == pytest.approx(1 - 0.5 / 2**3)
    tokenize = NLTKWordTokenizer().tokenize
    texts = [(a, b) for a, b in pairs("rte", "sentence1", "sentence2") if a.count(".") == b.count(".") == 1]
    assert len(texts) > 10
    for output, reference in texts:
        wanted = meteor_score([tokenize(reference)], tokenize(output), wordnet=wordnet.find())
        assert score("meteor", output, reference) == wanted


def test_accuracy_is_exact_but_for_case_and_spacing():
    assert [score("accuracy", text, "True") for text in ("true", " True ", "True.", "not True", "")] == [1, 1, 0, 0, 0]


def test_hash_seeds_change_no_score_or_interval():
    script = preambles.NO_GARBAGE_COLLECTION + (
        "from pytest_nash.metrics.registry import BuiltInMetric; from pytest_nash.gate.intervals import mean_ratio\n"
        "texts = ['A big car stops. It is red.', 'It is red. The large auto halts.', 'cars stop', 'a red machine']\n"
        "scores = [[BuiltInMetric(m)(a, [b]) for a in texts for b in texts] for m in ('rougeLsum', 'meteor')]\n"
        "print(scores, mean_ratio(*scores))"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second


@pytest.mark.parametrize(
    ("text", "looping"),
    [
        ("he is going to be a he is going to be a he is going", True),
        ("a a a a a a", True),
        ("Tom says lalalalalalala", True),
        ("It is . . . . . . .", True),
        ("Ann is going to the gym. Tom is going to the shop, and then home for dinner.", False),
        ("about 1000000000000", False),
        ("", False),
    ],
)
def test_looping_text_is_recognised(text, looping):
    assert is_looping(text) == looping


def test_meteor_and_accuracy_take_an_unspaced_character_for_a_word():
    output, reference = "今天天气很好", "今天天气很坏"
    assert score("meteor", output, reference) == meteor_score([list(reference)], list(output), wordnet=wordnet.find())
    assert [score("accuracy", text, "天气 good") for text in ("天 气 good", "天气good", "天气 go od")] == [1, 1, 0]


def test_meteor_ends_no_sentence_at_an_abbreviation():
    tokens = ["Dr.", "Ito", "met", "J.", "Roe", "in", "the", "U.K.", "today", ".", "Both", "left", "."]
    wanted = meteor_score([tokens], ["Dr.", "Ito", "left", "."], wordnet=wordnet.find())
    assert score("meteor", "Dr. Ito left.", "Dr. Ito met J. Roe in the U.K. today. Both left.") == wanted


def test_accuracy_takes_a_whole_number_with_or_without_its_point():
    assert [score("accuracy", text, "3") for text in ("3.0", "3.00", "03", "30")] == [1, 1, 0, 0]
