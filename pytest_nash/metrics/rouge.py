"""ROUGE by `rouge-score`, against the best target."""

from collections.abc import Sequence
from functools import lru_cache, partial

from pytest_nash.core.metric import Metric, MetricSettings, Stats
from pytest_nash.metrics import legacy
from pytest_nash.metrics.light_nltk import light_nltk
from pytest_nash.metrics.text import on_prepared_text, sentences, words

with light_nltk():
    from nltk.stem.porter import PorterStemmer
    from rouge_score.rouge_scorer import RougeScorer


def make(name: str, settings: MetricSettings) -> Metric:
    row_stats = partial(_f_measure, name)
    return Metric(
        name,
        on_prepared_text(row_stats),
        title=name.replace("rouge", "ROUGE-"),
        libraries=("rouge-score", "nltk"),
        corrections=legacy.rouge_corrections(row_stats),
    )


def _f_measure(name: str, output: str, targets: Sequence[str]) -> Stats:
    if name == "rougeLsum":  # this variant reads each line as a sentence
        output = _sentence_per_line(output)
        targets = [_sentence_per_line(target) for target in targets]
    scorer = RougeScorer([name], tokenizer=UnicodeTokenizer())
    scores = scorer.score_multi(targets, output)
    return [float(scores[name].fmeasure)]


def _sentence_per_line(text: str) -> str:
    return "\n".join(sentences(text))


class UnicodeTokenizer:
    """A tokenizer that agrees with `rouge-score`'s on ASCII text, but does not drop other letters."""

    def tokenize(self, text: str) -> list[str]:
        """Return the words in lower case. ASCII words of more than 3 characters are stemmed."""
        return [_stem(word) if len(word) > 3 and word.isascii() else word for word in words(text)]


@lru_cache(maxsize=2**16)
def _stem(word: str) -> str:
    return str(PorterStemmer().stem(word))
