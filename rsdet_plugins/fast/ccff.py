"""CCFF's top-down steps without the enlarged, projected and joined maps, for a CPU."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from rsdet_plugins.fast.base import FastPath, predicts_on_cpu
from rsdet_plugins.models.layers.conv import absorb_norm
from rsdet_plugins.models.necks.ccff import CCFF, S2CCFF

_WORTH_SPLITTING = 2**20  # numbers in a projected map


class _FastTopDown(FastPath):
    """A 1 x 1 convolution of two joined maps is a sum of two.

    The coarse one's can come before the enlarging, and the fine one's can absorb the projection.
    """

    def fuse_down(self: Any, block: Any, coarse: Tensor, projection: Any, fine: Tensor) -> Tensor:
        _, channels, height, width = coarse.shape
        is_large = 4 * coarse.numel() >= _WORTH_SPLITTING
        if not (
            is_large and predicts_on_cpu(self, fine) and fine.shape[2:] == (2 * height, 2 * width)
        ):
            return super().fuse_down(block, coarse, projection, fine)  # type: ignore[misc]
        projecting, shift = absorb_norm(projection.conv.weight, projection.norm)
        entered = []
        for layer in (block.enter, block.bypass):
            kernel, bias = absorb_norm(layer.conv.weight, layer.norm)
            of_coarse, of_fine = kernel.flatten(1).split(channels, 1)
            with torch.autocast("cpu", enabled=False):
                of_fine, bias = of_fine @ projecting.flatten(1), bias + of_fine @ shift
            x = F.linear(fine.permute(0, 2, 3, 1), of_fine)
            added = F.linear(coarse.permute(0, 2, 3, 1), of_coarse, bias)
            x.view(-1, height, 2, width, 2, len(bias)).add_(added[:, :, None, :, None])
            entered.append(F.silu(x, inplace=True).permute(0, 3, 1, 2))
        return block.join(*entered)


class FastCCFF(_FastTopDown, CCFF):
    pass


class FastS2CCFF(_FastTopDown, S2CCFF):
    pass
