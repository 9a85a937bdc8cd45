"""Runs a PyTorch model's convolutions on Tilewright, in training and inference: `net = accelerate(net)`."""

import torch

from tilewright import _native
from tilewright.torch._functional import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    linear,
)
from tilewright.torch._modules import accelerate, replaced, restore
from tilewright.torch._normalization import batch_norm

__all__ = [
    "accelerate",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "linear",
    "replaced",
    "restore",
    "shares_threads",
]

shares_threads: bool = _native.share_openmp(torch._C.__file__)
"""Whether Tilewright found PyTorch's OpenMP threads and runs on them, in place of its own."""
