"""The convolutional blocks of RT-DETR and MSRS-DETR."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rsdet_plugins.models.layers.folding import Foldable

Activation = type[nn.SiLU] | type[nn.ReLU] | type[nn.Identity]


def batch_norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=1e-3, momentum=0.03)


class DenseGradient(torch.autograd.Function):
    """Passes its gradient on as dense channels-last.

    After a join or a flattening it is not, and the backward passes of BN and of
    upsampling then take ten times as long.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient.contiguous(memory_format=torch.channels_last)


def join_channels(*maps: Tensor) -> Tensor:
    """`torch.cat` alone is channels-last only if it can tell that every part is."""
    return torch.cat([x.permute(0, 2, 3, 1) for x in maps], -1).permute(0, 3, 1, 2)


def max_pool(x: Tensor) -> Tensor:
    """3 x 3 at stride 2. On a CPU, torch's own spends most of its time on indices."""
    if x.requires_grad or not x.is_cpu or torch.compiler.is_compiling():
        return F.max_pool2d(x, 3, 2, 1)
    for _ in "yx":
        even, odd = x[:, :, ::2], x[:, :, 1::2]
        x = even.clone(memory_format=torch.preserve_format)
        x[:, :, : odd.shape[2]].clamp_(min=odd)
        x[:, :, 1:].clamp_(min=odd[:, :, : x.shape[2] - 1])
        x = x.mT
    return x


def absorb_norm(kernel: Tensor, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The kernel and bias of a convolution and the norm after it."""
    assert norm.running_mean is not None and norm.running_var is not None
    gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return kernel * gain[:, None, None, None], norm.bias - norm.running_mean * gain


def _plain(kernel: Tensor, bias: Tensor, stride: int, activation: Activation) -> nn.Module:
    out_channels, in_channels, size, _ = kernel.shape
    conv = nn.Conv2d(in_channels, out_channels, size, stride, size // 2, device="meta")
    conv.weight = nn.Parameter(kernel.contiguous(memory_format=torch.channels_last))
    conv.bias = nn.Parameter(bias)
    return nn.Sequential(conv, activation(inplace=True)).eval()


class ConvNorm(Foldable):
    """A convolution without bias, BN and an activation."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        size: int = 1,
        stride: int = 1,
        activation: Activation = nn.SiLU,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, size, stride, size // 2, bias=False)
        self.norm = batch_norm(out_channels)
        self.activation = activation()

    def unfolded(self, x: Tensor) -> Tensor:
        return DenseGradient.apply(self.activation(self.norm(self.conv(x))))

    def fold(self) -> nn.Module:
        kernel, bias = absorb_norm(self.conv.weight, self.norm)
        return _plain(kernel, bias, self.conv.stride[0], type(self.activation))


class RepConv(Foldable):
    """Sums a 3x3 branch, a 1x1 branch and, with `identity`, a BN. Folds into one 3x3."""

    def __init__(self, channels: int, identity: bool = True) -> None:
        super().__init__()
        self.wide = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1, bias=False), batch_norm(channels)
        )
        self.narrow = nn.Sequential(
            nn.Conv2d(channels, channels, 1, bias=False), batch_norm(channels)
        )
        self.identity = batch_norm(channels) if identity else None

    def unfolded(self, x: Tensor) -> Tensor:
        total = self.wide(x) + self.narrow(x)
        total = total if self.identity is None else total + self.identity(x)
        return DenseGradient.apply(F.silu(total))

    def fold(self) -> nn.Module:
        branches: Any = self.wide, self.narrow
        (kernel, bias), *points = (absorb_norm(conv.weight, norm) for conv, norm in branches)
        if self.identity is not None:
            points.append(absorb_norm(torch.ones_like(bias).diag()[..., None, None], self.identity))
        for point, point_bias in points:
            kernel, bias = kernel + F.pad(point, (1, 1, 1, 1)), bias + point_bias
        return _plain(kernel, bias, 1, nn.SiLU)


class RepC3(nn.Module):
    """The neck's fusion block: a chain of RepConvs beside a bypass."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        depth: int = 3,
        expansion: float = 0.5,
        identity: bool = True,
    ) -> None:
        super().__init__()
        hidden = int(out_channels * expansion)
        self.enter, self.bypass = ConvNorm(in_channels, hidden), ConvNorm(in_channels, hidden)
        self.chain = nn.Sequential(*(RepConv(hidden, identity) for _ in range(depth)))
        self.leave = nn.Identity() if hidden == out_channels else ConvNorm(hidden, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(self.enter(x), self.bypass(x))

    def join(self, entered: Tensor, bypassed: Tensor) -> Tensor:
        return self.leave(self.chain(entered) + bypassed)


class C2f(nn.Module):
    """Splits a map in halves, chains units from the second, and joins every map on the way."""

    def __init__(self, channels: int, depth: int, unit: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.enter = ConvNorm(channels, channels)
        self.units = nn.ModuleList(unit(channels // 2) for _ in range(depth))
        self.leave = ConvNorm((depth + 2) * (channels // 2), channels)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.enter(x)]
        # Split with the channels last, so that the gradient comes back that way.
        x = maps[0].permute(0, 2, 3, 1).chunk(2, -1)[1].contiguous().permute(0, 3, 1, 2)
        for unit in self.units:
            x = unit(x)
            maps.append(x)
        return self.leave(join_channels(*maps))
