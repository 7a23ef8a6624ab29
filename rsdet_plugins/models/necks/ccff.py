"""RT-DETR's hybrid encoder, and MSRS-DETR's with a finer level."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from rsdet_plugins.compat.edits import is_plain
from rsdet_plugins.models.layers.conv import (
    ConvNorm,
    RepC3,
    dense_gradient,
    join_channels,
    predicts_on_cpu,
)

_WORTH_SPLITTING = 2**20  # numbers in a projected map


def _is_fused_pointwise(layer: Any) -> bool:
    """Whether `layer` is an unedited ConvNorm whose 1 x 1 convolution has absorbed its norm."""
    return (
        is_plain(layer, ConvNorm)
        and is_plain(layer.conv, nn.Conv2d)
        and is_plain(layer.norm, nn.Identity)
        and layer.conv.kernel_size == layer.conv.stride == (1, 1)
        and layer.conv.groups == 1
        and layer.conv.bias is not None
    )


def _convolve_apart(layer: Any, coarse: Tensor, projection: nn.Conv2d, fine: Tensor) -> Tensor:
    """`layer` of the enlarged `coarse` and the projected `fine`, without making either of them.

    A 1 x 1 convolution of two joined maps is a sum of two. The coarse one's can come before the
    enlarging, and the fine one's can absorb the projection.
    """
    assert projection.bias is not None
    _, channels, height, width = coarse.shape
    of_coarse, of_fine = layer.conv.weight.flatten(1).float().split(channels, 1)
    with torch.autocast("cpu", enabled=False):
        bias = layer.conv.bias + of_fine @ projection.bias.float()
        of_fine = of_fine @ projection.weight.flatten(1).float()
    x = F.linear(fine.permute(0, 2, 3, 1), of_fine)
    added = F.linear(coarse.permute(0, 2, 3, 1), of_coarse, bias)
    x.view(-1, height, 2, width, 2, len(bias)).add_(added[:, :, None, :, None])
    return layer.activation(x.permute(0, 3, 1, 2))


@MODELS.register_module()
class CCFF(nn.Module):
    """Runs `encoder` on the coarsest map, then fuses the last three maps down and up again.

    `depth`, `expansion` and `identity` are those of each RepC3.
    """

    strides: Sequence[int] = (8, 16, 32)

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int = 256,
        encoder: Mapping[str, Any] | None = None,
        depth: int = 3,
        expansion: float = 0.5,
        identity: bool = True,
    ) -> None:
        super().__init__()
        levels = len(self.strides)
        self.out_channels = [channels // 2 if stride < 8 else channels for stride in self.strides]
        self.projections = nn.ModuleList(
            ConvNorm(width, channels, activation=nn.Identity) for width in in_channels[-levels:]
        )
        self.encoder = MODELS.build({"type": "AIFI", "channels": channels, **(encoder or {})})
        block: dict[str, Any] = dict(depth=depth, expansion=expansion, identity=identity)
        self.upsample = nn.Upsample(scale_factor=2)
        # From coarse to fine. The step to stride 4 has no lateral convolution.
        self.laterals = nn.ModuleList(
            ConvNorm(channels, channels) if stride > 8 else nn.Identity()
            for stride in self.strides[:0:-1]
        )
        self.top_down = nn.ModuleList(
            RepC3(2 * channels, width, **block) for width in self.out_channels[-2::-1]
        )
        self.downsamples = nn.ModuleList(
            ConvNorm(width, channels, 3, 2) for width in self.out_channels[:-1]
        )
        self.bottom_up = nn.ModuleList(
            RepC3(2 * channels, channels, **block) for _ in range(levels - 1)
        )

    def _encode(self, coarsest: Tensor) -> Tensor:
        if not getattr(self.encoder, "needs_float32", False):
            return self.laterals[0](self.encoder(coarsest)).to(coarsest.dtype)
        with torch.autocast(coarsest.device.type, enabled=False):  # until a norm has tamed it
            return self.laterals[0](self.encoder(coarsest)).to(coarsest.dtype)

    def _may_convolve_apart(
        self, block: Any, coarse: Tensor, projection: Any, fine: Tensor
    ) -> bool:
        return (
            predicts_on_cpu(self, fine)
            and fine.dtype != torch.float64
            and 4 * coarse.numel() >= _WORTH_SPLITTING
            and fine.shape[2:] == (2 * coarse.shape[2], 2 * coarse.shape[3])
            and is_plain(self.upsample, nn.Upsample)
            and self.upsample.mode == "nearest"
            and is_plain(block, RepC3)
            and all(map(_is_fused_pointwise, (projection, block.enter, block.bypass)))
            and is_plain(projection.activation, nn.Identity)
        )

    def fuse_down(self, block: Any, coarse: Tensor, projection: Any, fine: Tensor) -> Tensor:
        """One top-down step: `block` of the enlarged `coarse` map and the projected `fine` one."""
        if self._may_convolve_apart(block, coarse, projection, fine):
            entered = _convolve_apart(block.enter, coarse, projection.conv, fine)
            bypassed = _convolve_apart(block.bypass, coarse, projection.conv, fine)
            return block.join(entered, bypassed)
        # On a GPU, autocast would widen the map to float32, and each reader narrow it again.
        with torch.autocast("cuda", enabled=False):
            enlarged = dense_gradient(self.upsample(coarse))
        if enlarged.shape[2:] != fine.shape[2:]:
            enlarged = enlarged[..., : fine.shape[2], : fine.shape[3]]
        return block(join_channels(enlarged, projection(fine)))

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """From the backbone's maps to one (batch, channels, h, w) map for each of `strides`."""
        x, passed = self.projections[-1](inputs[-1]), []
        for index, block in enumerate(self.top_down):
            passed.append(self.laterals[index](x) if index else self._encode(x))
            x = self.fuse_down(block, passed[-1], self.projections[-2 - index], inputs[-2 - index])
        outputs = [x]
        for downsample, fuse in zip(self.downsamples, self.bottom_up, strict=True):
            outputs.append(fuse(join_channels(downsample(outputs[-1]), passed.pop())))
        return tuple(outputs)


@MODELS.register_module()
class S2CCFF(CCFF):
    """Also fuses the stride-4 map, and returns it at half the width."""

    strides = (4, 8, 16, 32)
