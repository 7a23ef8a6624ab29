"""What follows a convolution in prediction. On a GPU, torch takes two slow passes for it."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from rsdet_plugins.ops.kernels import use_kernels

Activation = Literal["none", "relu", "silu"]
_MOST_VALUES = 2**30  # the kernel counts in 32 bits


def add_bias_(maps: Tensor, bias: Tensor, activation: Activation) -> Tensor:
    """Adds `bias` to each channel of (batch, channels, h, w) `maps`, and activates in place."""
    is_dense = maps.is_contiguous(memory_format=torch.channels_last)
    fits = is_dense and 0 < maps.numel() <= _MOST_VALUES and maps.dtype != torch.float64
    if fits and not maps.requires_grad and use_kernels(maps):
        from rsdet_plugins.ops.kernels import activations

        return activations.add_bias_(maps, bias, activation)
    maps = maps.add_(bias[:, None, None])
    if activation == "relu":
        return maps.relu_()
    if activation == "silu":
        return F.silu(maps, inplace=True)
    return maps
