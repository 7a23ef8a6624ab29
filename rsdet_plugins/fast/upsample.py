"""eFPN's two upsampling convolutions as one, at 55% of the work."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from rsdet_plugins.fast.base import FastPath
from rsdet_plugins.models.necks.efpn import LearnedUpsample

_WORTH_JOINING = 2**11  # pixels; below that, joining the kernels costs more than it saves


class _Framed(torch.autograd.Function):
    """Overwrites a map's top, bottom, left and right. Autograd would copy it for each of them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *edges: Tensor) -> Tensor:
        x[:, :, 0], x[:, :, -1], x[..., 0], x[..., -1] = edges
        ctx.mark_dirty(x)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        inner, edges = gradient.clone(memory_format=torch.channels_last), list[Tensor]()
        for axis, index in ((3, -1), (3, 0), (2, -1), (2, 0)):
            edges.insert(0, inner.select(axis, index).clone())
            inner.select(axis, index).zero_()
        return inner, *edges


class FastUpsample(FastPath, LearnedUpsample):
    """Nothing lies between the two, so they are one 5 x 5 transposed convolution.

    Only the outermost pixels differ, where the second reads padding. Those take both steps.
    """

    def _joined(self) -> tuple[Tensor, Tensor]:
        assert self.conv.bias is not None and self.deconv.bias is not None
        kernel = F.conv2d(self.deconv.weight, self.conv.weight, padding=2)
        with torch.autocast(kernel.device.type, enabled=False):
            return kernel, self.conv.bias + self.conv.weight.sum((2, 3)) @ self.deconv.bias

    def forward(self, coarse: Tensor, size: Sequence[int] | None = None) -> Tensor:
        batch, _, height, width = coarse.shape
        is_cropped = size is not None and tuple(size) != (2 * height, 2 * width)
        if is_cropped or min(height, width) < 2 or batch * height * width < _WORTH_JOINING:
            return super().forward(coarse, size)
        fine = F.conv_transpose2d(coarse, *self._joined(), stride=2, padding=2, output_padding=1)
        edges = []
        for axis in (2, 3):
            ends = torch.cat([coarse.narrow(axis, 0, 2), coarse.narrow(axis, -2, 2)], axis)
            strip = super().forward(ends)
            edges += [strip.select(axis, 0), strip.select(axis, -1)]
        return _Framed.apply(fine, *edges)
