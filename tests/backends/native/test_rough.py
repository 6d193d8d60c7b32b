from pytest_nash.backends.native import runtime
from pytest_nash.backends.native.weights import Product
from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.core.decoding import Decoding
from pytest_nash.models import checkpoint
from tests import tiny


def test_a_cache_in_float16_gives_the_same_tokens_as_rows_drop_out(folders, monkeypatch):
    dense = checkpoint.load(folders["flan-t5"])
    monkeypatch.setattr(runtime, "RoughProduct", Product)
    exact, rough = (runtime.NativeRuntime(dense.model, rough=each) for each in (False, True))
    memories, decoding = exact.encode(tokenize(dense, tiny.texts(40), 99)), Decoding(max_new_tokens=12)
    wanted = exact.decode(memories, decoding)
    assert len(set(map(len, wanted))) > 1
    assert sum(a == b for a, b in zip(rough.decode(memories, decoding), wanted, strict=True)) >= 38
