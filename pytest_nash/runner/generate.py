"""A sample as one model's tokenizer sees it: the shots that fit, and the text that it cannot spell."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import family
from pytest_nash.suite.examples import Example, Sample

NAMED_TEXTS = 5


def with_shots(sample: Sample, loaded: Checkpoint, max_tokens: int) -> Sample:
    limit = min(max_tokens, family(loaded.config).max_positions(loaded.config) or max_tokens)

    def fits(text: str) -> bool:
        return len(loaded.tokenizer(text, truncation=True, max_length=limit + 1)["input_ids"]) <= limit

    def fitted(example: Example) -> Example:
        text, dropped = sample.preambles[example.slice].before(example.input, fits)
        return replace(example, input=text, shots_dropped=dropped)

    examples = list(map(fitted, sample.examples))
    notices = list(sample.notices)
    if short := [example.shots_dropped for example in examples if example.shots_dropped]:
        notices.append(
            f"dropped {sum(short)} shot(s) from {len(short)} of {len(examples)} prompts, to fit {limit} tokens"
        )
    return replace(sample, examples=examples, notices=notices)


def unknown_tokens(loaded: Checkpoint, examples: Sequence[Example]) -> tuple[dict[str, int], str | None]:
    """How many there are in the inputs and in the references, and a warning if there are any."""
    tokenizer, lost = loaded.tokenizer, Counter[str]()

    def count(text: str) -> int:
        found = tokenizer(text, return_offsets_mapping=True, verbose=False)
        pairs = zip(found["input_ids"], found["offset_mapping"], strict=True)
        lost.update(own := [text[a:b].strip()[:20] for token, (a, b) in pairs if token == tokenizer.unk_token_id])
        return len(own)

    inputs = [count(example.input) for example in examples]
    references = [sum(map(count, example.references)) for example in examples]
    commonest = " ".join(text for text, _ in lost.most_common(NAMED_TEXTS))
    warning = (
        f"the model cannot read or write {lost.total():,} unknown token(s), in {sum(map(bool, inputs))} input(s) "
        f"and the references of {sum(map(bool, references))}, such as: {commonest}"
    )
    return {"inputs": sum(inputs), "references": sum(references)}, warning if lost else None
