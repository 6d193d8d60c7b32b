"""Each of these faults passes on a CPU. The simulation's checks must fail on it."""

import pytest
import torch

from pytest_nash.backends.native import decoder, graphs, weights
from tests.gpu.comparisons import check_decoding
from tests.gpu.simulation import CUDA


def a_tensor_left_on_the_host(monkeypatch):
    monkeypatch.setattr(decoder, "upload", lambda values, device, dtype=None: torch.as_tensor(values, dtype=dtype))


def a_wait_inside_the_graph(monkeypatch):
    def write(self, entries, position, new):
        entries[:, :, :, int(position)] = new[:, :, :, 0]

    monkeypatch.setattr(graphs.GraphedDecoder, "_write", write)


def tokens_at_an_address_that_the_graph_does_not_read(monkeypatch):
    step = graphs.GraphedDecoder.step

    def rebinding(self, tokens):
        self._tokens = tokens.clone()
        return step(self, tokens)

    monkeypatch.setattr(graphs.GraphedDecoder, "step", rebinding)


def weights_packed_for_a_cpu(monkeypatch):
    monkeypatch.setattr(weights.Product, "_packs", property(lambda self: True, lambda self, value: None), raising=False)


@pytest.mark.parametrize("family", ["flan-t5"])
@pytest.mark.parametrize(
    ("plant", "graphed", "error", "message"),
    [
        (a_tensor_left_on_the_host, False, RuntimeError, "on the same device"),
        (a_wait_inside_the_graph, True, RuntimeError, "when stream is capturing"),
        (tokens_at_an_address_that_the_graph_does_not_read, True, AssertionError, None),
        (weights_packed_for_a_cpu, False, NotImplementedError, "'CUDA' backend"),
    ],
)
@pytest.mark.shallow
def test_it_is_caught(dense, gpu, monkeypatch, plant, graphed, error, message):
    plant(monkeypatch)
    check_decoding(dense, torch.device("cpu"), graphed)
    with pytest.raises(error, match=message):
        check_decoding(dense, CUDA, graphed)
