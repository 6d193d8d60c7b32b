"""A scripted model that reasons, and an embedder for which only equal sentences are alike."""

import random
import re
import zlib

import numpy as np

from pytest_nash import Model, ModelInfo, Output

RIGHT = ["The first clue holds.", "The second clue holds.", "The third clue holds."]


def reply(text, seed):
    """A third of its samples have the right reasons, all together. Each wrong reason is as common, but comes by chance.

    Asked again, it is right only if it is given all the right reasons and no wrong one.
    """
    number = re.search(r"question (\d+)", text)[1]
    if seed is None:
        knows = all(reason in text for reason in RIGHT) and "rumour" not in text
        return f"The answer is {number if knows else 'unknown'}."
    rng = random.Random(seed)
    knows = rng.random() < 1 / 3
    rumours = [f"There is rumour {count}." for count in range(6) if rng.random() < 1 / 3]
    return "\n".join([*RIGHT * knows, *rumours, f"The answer is {number if knows else rng.randrange(100, 10**6)}."])


class Reasoner(Model):
    def __init__(self, write=reply, **info):
        self.info, self.write, self.calls = ModelInfo(**info), write, []

    def generate(self, inputs, decoding):
        texts = [self.write(entry.text, entry.seed if decoding.temperature else None) for entry in inputs]
        self.calls.append((list(inputs), decoding))
        return [Output(text, self.count_tokens(text) + 1, False) for text in texts]

    def count_tokens(self, text):
        return len(text.split())

    @property
    def asked(self):
        return [entry for inputs, _ in self.calls for entry in inputs]


def embed(embedder, texts):
    vectors = np.array([np.random.default_rng(zlib.crc32(text.encode())).normal(size=64) for text in texts])
    return vectors / np.linalg.norm(vectors, axis=1)[:, None]
