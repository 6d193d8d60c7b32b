"""Text in any script, and numbers in any notation."""

import random
import unicodedata

import jiwer
import pytest
import sacrebleu

from pytest_nash.core.metric import MetricSettings
from pytest_nash.metrics.registry import built_in


def span(first, last):
    return [chr(code) for code in range(first, last + 1) if unicodedata.category(chr(code))[0] in "LM"]


# By language: letters, and marks that go on one. The first four have no spaces between words.
SCRIPTS = {
    "zh": (span(0x4E00, 0x4E08), []),
    "ja": (list("かきくたてはー"), ["\u3099"]),
    "th": (span(0x0E01, 0x0E07), span(0x0E34, 0x0E39) + span(0x0E48, 0x0E4B)),
    "km": (span(0x1780, 0x1786), span(0x17B6, 0x17BD)),
    "hi": (span(0x0915, 0x091B), span(0x093E, 0x094D)),
    "ta": (list("கஙசடணத"), span(0x0BBE, 0x0BC2)),
    "ar": (span(0x0627, 0x062E), span(0x064E, 0x0652)),
    "he": (span(0x05D0, 0x05D6), span(0x05B4, 0x05B9)),
    "ru": (list("иекмос"), ["\u0306", "\u0308"]),
    "el": (list("αεηικλ"), ["\u0301"]),
    "ko": (list("가각간나낙다"), []),
    "vi": (list("aâđươn"), ["\u0300", "\u0301", "\u0303", "\u0323"]),
}
UNSPACED = list(SCRIPTS)[:4]
PUNCTUATION = [*',.!?;:()"«»“”…—¿、。「」，！।؟،', ""]
SPACES = [" ", "  ", "\n", "\u00a0", "\u3000", "\u200b"]


def word(rng, language):
    letters, marks = SCRIPTS[language]
    made = "".join(rng.choice(letters) + rng.choice([*marks, ""]) for _ in range(rng.randint(1, 3)))
    return unicodedata.normalize("NFC", made)


@pytest.fixture(params=[(language, named) for language in SCRIPTS for named in (language, None, "en")], ids=str)
def rates(request):
    """WER and CER for a suite that names the language, none, or the wrong one."""
    language, named = request.param
    rng = random.Random(language)
    settings = MetricSettings(language=named, references=[word(rng, language) for _ in range(20)])
    return language, rng, [built_in(name, settings) for name in ("wer", "cer")]


def test_different_words_stay_different(rates):
    language, rng, metrics = rates
    for _ in range(40):
        said = word(rng, language)
        letters, marks = SCRIPTS[language]
        parts = list(unicodedata.normalize("NFD", said))
        place = rng.randrange(len(parts))
        parts[place] = rng.choice([*marks, ""] if parts[place] in marks else letters)
        heard = unicodedata.normalize("NFC", "".join(parts))
        assert all((metric.score_text(heard, [said]) > 0) == (heard != said) for metric in metrics), (said, heard)


def test_punctuation_spacing_and_encoding_are_no_errors(rates):
    language, rng, metrics = rates
    for _ in range(15):
        words = [word(rng, language) for _ in range(5)]
        marked = (rng.choice(PUNCTUATION) + each + rng.choice(PUNCTUATION) + rng.choice(SPACES) for each in words)
        heard = unicodedata.normalize(rng.choice(["NFC", "NFD"]), "".join(marked))
        said = ("" if language in UNSPACED else " ").join(words)
        assert [metric.score_text(heard, [said]) for metric in metrics] == [0, 0], (said, heard)


@pytest.mark.parametrize(
    ("language", "heard", "said", "wanted"),
    [
        ("hi", "मेरी भीई", "मेरा भाई", jiwer.wer("मेरा भाई", "मेरी भीई")),
        (None, "てんしゃ", "でんしゃ", 1 / 4),
        (None, "es ist schon eins", "es ist schön um eins", 2 / 5),  # "um" is no filler here
        ("en", "his resume", "his résumé", 1 / 2),
        ("en", "Mr. Müller won't (ever) pay", "mister müller will not ever pay", 0),
        ("en", "Well... it is 3.5...", "well it is three point five", 0),
        ("tr", "IŞIK İYİ", "ışık iyi", 0),
        ("de", "masse", "Maße", 1),
        ("de", "5 $", "5€", 1 / 2),
        ("de", "5 Grad", "-5 Grad", 1 / 3),
        ("fa", "می روم", "می\u200cروم", 0),
    ],
)
def test_the_word_error_rate_of_one_row(language, heard, said, wanted):
    metric = built_in("wer", MetricSettings(language=language, references=[said]))
    assert metric.score_text(heard, [said]) == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("language", "reference", "tokenize"),
    [
        (None, "周一早上下雨，所以我们留在家里。", "zh"),
        ("cmn_Hans", "周一早上下雨，所以我们留在家里。", "zh"),
        ("tha_Thai", "วันจันทร์ฝนตกเราจึงอยู่บ้าน", "char"),
        (None, "On Monday it rained in 北京, so we stayed at home.", "13a"),
    ],
)
def test_bleu_splits_words_as_the_script_needs(language, reference, tokenize):
    output = reference[:3] + reference[5:]
    metric = built_in("bleu", MetricSettings(language=language, references=[reference]))
    wanted = sacrebleu.corpus_bleu([output], [[reference]], tokenize=tokenize).score / 100
    assert metric.score_text(output, [reference]) == pytest.approx(wanted) and wanted > 0.5


def test_bleu_splits_chinese_where_outputs_serve_as_the_references():
    metric = built_in("bleu", MetricSettings())
    assert metric.score_text("周一上午下雨所以我们留在家里", ["周一早上下雨所以我们留在家里"]) > 0.7


@pytest.mark.parametrize("name", ["rougeL", "meteor", "f1", "accuracy", "chrf"])
def test_the_encoding_of_an_accent_changes_no_score(name):
    metric, text = built_in(name, MetricSettings(strict=False)), "tiếng Việt rất đẹp"
    assert metric.score_text(unicodedata.normalize("NFD", text), [text]) == metric.score_text(text, [text])


@pytest.mark.parametrize(("name", "output", "reference"), [("rougeL", "ສະບາຍດີ", "ສະບາຍດີບໍ"), ("f1", "北京。", "北京")])
def test_a_near_match_scores_high_in_any_script(name, output, reference):
    assert built_in(name, MetricSettings()).score_text(output, [reference]) > 0.9


@pytest.mark.parametrize(
    ("language", "equal", "others"),
    [
        (
            None,
            ["12000", "12,000", "12,000.00", "12\u202f000", "+12000", "12000.", "१२०००"],
            ["12,00", "012000", "1200"],
        ),
        (None, ["-$5", "-$5.00"], ["$5"]),
        (None, ["-0.5", "-.50", "\u22120.5"], ["0.5", "-5"]),
        (None, ["$7.5", "$7.50"], ["7.5%", "€7.5", "$75"]),
        (None, ["100000", "1,00,000"], ["1", "100.000"]),
        (None, ["0", "0.0", "-0"], ["00"]),
        ("de", ["1000.5", "1.000,50"], ["1,0005"]),
        ("deu_Latn", ["1000", "1.000"], ["1", "1,000"]),
    ],
)
def test_equal_numbers_are_equal(language, equal, others):
    metric = built_in("accuracy", MetricSettings(language=language))
    assert [text for text in (*equal, *others) if metric.score_text(text, equal[:1])] == equal
