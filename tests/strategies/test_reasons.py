import numpy as np
import pytest
import torch

from pytest_nash import NashError, Output
from pytest_nash.loading.embedding import Embedder
from pytest_nash.strategies import reasons
from tests import tiny


@pytest.mark.parametrize(
    ("output", "found"),
    [
        (
            Output("1. Cats have fur.\n2) Fur is warm. So cats are warm!"),
            ["Cats have fur.", "Fur is warm.", "So cats are warm!"],
        ),
        (Output("Here are my reasons:\n- It costs 2.5 euros.\nThe answer is (B)."), ["It costs 2.5 euros."]),
        (Output("Step 1: Cats have fur.\n**Final answer:** it is yes"), ["Cats have fur."]),
        (Output("Cats have fur. Fur is very", cut_off=True), ["Cats have fur."]),
        (Output("猫有毛。毛很暖和。"), ["猫有毛。", "毛很暖和。"]),
        (Output("(B)"), []),
        (Output("", cut_off=True), []),
    ],
)
def test_a_sample_is_split_into_its_reasons(output, found):
    assert list(reasons.split(output)) == found


def test_similar_sentences_are_one_reason_and_count_once_in_a_sample_and_do_not_chain():
    degrees = {"a": 0, "near a": 20, "near that": 40, "far": 90}  # the cosine of 20 is 0.94, and of 40 is 0.77

    def embed(texts):
        angles = np.radians([degrees[text] for text in texts])
        return np.stack([np.cos(angles), np.sin(angles)], 1)

    merged = reasons.merge(embed, 0.9, (("near a", "a", "a"), ("a", "far"), ("near that",), ()))
    assert merged.texts == ["a", "far", "near that"]
    assert merged.given.tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 0, 0]]
    assert reasons.merge(embed, 0.9, ((), ())).texts == []


def test_an_embedding_is_the_mean_of_a_texts_states_whatever_its_batch(tmp_path, folders):
    texts, model = tiny.texts(40), tiny.save_embedder(tmp_path)
    with torch.no_grad():
        means = [model(torch.tensor([tiny.tokenizer()(text)["input_ids"]]))[0][0].mean(0).numpy() for text in texts]
    assert Embedder(tmp_path, "cpu")(texts) == pytest.approx(means / np.linalg.norm(means, axis=1)[:, None], abs=1e-5)
    with pytest.raises(NashError, match="Name a model for sentence embeddings"):
        Embedder(folders["t5"], "cpu")
