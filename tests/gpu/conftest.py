import pytest

from pytest_nash.hardware import latency
from pytest_nash.training import precision
from tests.gpu.simulation import CUDA, simulated_gpu


@pytest.fixture
def gpu(monkeypatch):
    """The simulated one. Its times are never stable, so warming up is cut short."""
    monkeypatch.setattr(latency, "MOST_WARM_UPS", 1)
    with simulated_gpu() as simulated:
        yield simulated


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def cuda(request):
    if request.param == "simulated":
        request.getfixturevalue("gpu")
    return CUDA


@pytest.fixture
def float32_training(monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: False)
