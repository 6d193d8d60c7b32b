"""ROUGE by `rouge-score`, against the best reference."""

from collections.abc import Sequence
from functools import lru_cache, partial

from nltk.stem.porter import PorterStemmer
from rouge_score.rouge_scorer import RougeScorer

from pytest_nash.core.metric import Metric, MetricSettings, Stats
from pytest_nash.metrics import legacy
from pytest_nash.metrics.text import on_prepared_text, sentences, words


def make(name: str, settings: MetricSettings) -> Metric:
    title = name.replace("rouge", "ROUGE-")
    score = partial(_f_measure, name)
    corrections = legacy.rouge_corrections(score)
    return Metric(
        name, on_prepared_text(score), title=title, libraries=("rouge-score", "nltk"), corrections=corrections
    )


def _f_measure(name: str, output: str, references: Sequence[str]) -> Stats:
    if name == "rougeLsum":  # reads a line as a sentence
        output, *references = ("\n".join(sentences(text)) for text in (output, *references))
    return [float(RougeScorer([name], tokenizer=UnicodeTokenizer()).score_multi(references, output)[name].fmeasure)]


class UnicodeTokenizer:
    """`rouge-score`'s tokens on ASCII text. Its own tokenizer would drop every other letter."""

    def tokenize(self, text: str) -> list[str]:
        return [_stem(word) if len(word) > 3 and word.isascii() else word for word in words(text)]


@lru_cache(maxsize=2**16)
def _stem(word: str) -> str:
    return str(PorterStemmer().stem(word))
