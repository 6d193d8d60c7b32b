import pytest
import torch

from pytest_nash.hardware.modes import as_deployed, repeatable

GPU, CPU = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
WAYS_TO_SET_TF32 = {
    "none": lambda: None,
    "allow_tf32": lambda: setattr(GPU, "allow_tf32", True),
    "fp32_precision": lambda: setattr(GPU, "fp32_precision", "tf32"),
    "matmul_precision": lambda: torch.set_float32_matmul_precision("medium"),
}


def switches():
    def read(switch):
        try:
            return switch()
        except RuntimeError:
            return "raises"

    old = read(lambda: GPU.allow_tf32), read(torch.get_float32_matmul_precision)
    return torch.are_deterministic_algorithms_enabled(), *old, GPU.fp32_precision, CPU.fp32_precision


@pytest.mark.parametrize("way", WAYS_TO_SET_TF32)
def test_whatever_a_project_set_is_overruled_readably_and_put_back(way):
    with as_deployed():  # so that this test leaves nothing behind
        WAYS_TO_SET_TF32[way]()
        before = switches()
        with repeatable():
            assert switches() == (True, False, "highest", "ieee", "ieee")
            with as_deployed(tf32=True):
                assert switches() == (False, True, "high", "tf32", "ieee")
            assert switches() == (True, False, "highest", "ieee", "ieee")
        assert switches() == before


@pytest.mark.parametrize("tf32", [False, True])
def test_convolutions_follow_the_same_switch(tf32):
    cudnn = torch.backends.cudnn
    for setting in (repeatable, as_deployed):
        with setting(tf32):
            assert (cudnn.allow_tf32, cudnn.conv.fp32_precision) == (tf32, "tf32" if tf32 else "ieee")
    assert (cudnn.allow_tf32, cudnn.conv.fp32_precision) == (True, "tf32")
