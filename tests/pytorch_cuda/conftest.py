"""These need a real GPU and PyTorch's CUDA build, so only `make gpu-check` runs them."""

import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_start_in_full_f32():
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
