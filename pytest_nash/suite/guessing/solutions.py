"""Worked solutions whose last line gives the answer after `####`, as GSM8K's do."""

import re
from collections.abc import Sequence

# A hyphen after a digit or a letter is not a minus sign, and a comma separates thousands only before three digits.
SIGN = r"(?:(?<![\w)])[-−]\$?)?"
NUMBER = SIGN + r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
# The last line of a reference, with an answer of up to four words.
FINAL = re.compile(r"####[ \t]*((?:\S+[ \t]+){0,3}\S+)\Z")
# A chat model's headings start with #### too, so only a number that ends its line counts.
NUMBER_PATTERNS = [rf"(?m)####[ \t$*]*({NUMBER})[ \t.*]*$", r"\\boxed\{([^{}]+)\}", NUMBER]
TEXT_PATTERNS = [r"####[ \t]*(.+)"]
INSTRUCTION = "End your reply with #### and the answer."
NEARLY_ALL = 0.9  # the share of the references that must end with such a line


def answer_patterns(references: Sequence[str]) -> list[str]:
    """Return the `answer` patterns that find the final answer in a reference and in a model's text.

    The list is empty unless the references are worked solutions.
    """
    matches = [FINAL.search(reference) for reference in references]
    finals = [match[1] for match in matches if match]
    if not finals or len(finals) < NEARLY_ALL * len(references):
        return []
    are_numbers = all(re.fullmatch(rf"\$?{NUMBER}", final) for final in finals)
    return NUMBER_PATTERNS if are_numbers else TEXT_PATTERNS
