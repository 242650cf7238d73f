"""Where the tests of PyTorch run: on a GPU where there is one."""

import importlib.util

import pytest
from conftest import DEVICES

HAS_TORCH = importlib.util.find_spec("torch") is not None
DEVICE, DTYPE = "cpu", None
if HAS_TORCH:
    import torch

    DEVICE = "cuda" if DEVICES != "cpu" and torch.cuda.is_available() else "cpu"
    DTYPE = torch.float16 if DEVICE == "cuda" else torch.float32

needs_torch = pytest.mark.skipif(not HAS_TORCH, reason="needs PyTorch")
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
