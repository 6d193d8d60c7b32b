import pytest
import torch

from pytest_nash.models import attention
from pytest_nash.models.attention import BLOCK, LONG_ROW, Packed


def rows(*lengths):
    return Packed(torch.randn(sum(lengths), 2, 4, requires_grad=True), list(lengths))


def test_padded_attention_repeats_its_keys():
    torch.manual_seed(0)
    arguments = rows(1, 4, 2, 3), rows(5, 3), rows(5, 3), None, 0.5
    torch.testing.assert_close(attention.padded(*arguments), attention.row_by_row(*arguments))


@pytest.mark.parametrize("bias", [None, torch.linspace(0, 9, LONG_ROW + 9).view(1, 1, 1, -1)])
@torch.enable_grad()
def test_long_rows_in_bfloat16_attend_and_learn_as_in_float32(bias):
    torch.manual_seed(0)
    parts = rows(3, BLOCK + 7, 1, 2), rows(LONG_ROW, LONG_ROW + 9), rows(LONG_ROW, LONG_ROW + 9)
    with torch.autocast("cpu", torch.bfloat16):
        rough = attention.attention(*parts, bias, 1.5)
    found, wanted = (
        [mixed, *torch.autograd.grad(mixed.square().sum(), [part.values for part in parts])]
        for mixed in (rough, attention.row_by_row(*parts, bias, 1.5))
    )
    assert all((a - b).norm() < 0.03 * b.norm() for a, b in zip(found, wanted, strict=True))
