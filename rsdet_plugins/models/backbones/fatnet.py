"""MSRS-DETR's backbone: C2f stages, of which the middle two attend by frequency."""

from collections.abc import Sequence
from functools import partial

from mmengine.registry import MODELS
from torch import Tensor, nn

from rsdet_plugins.models.backbones.staged import StagedBackbone
from rsdet_plugins.models.layers.conv import C2f, ConvNorm
from rsdet_plugins.models.layers.fat import FAT


class _ConvUnit(nn.Module):
    def __init__(self, channels: int, residual: bool) -> None:
        super().__init__()
        self.residual = residual
        self.convs = nn.Sequential(ConvNorm(channels, channels, 3), ConvNorm(channels, channels, 3))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.convs(x) if self.residual else self.convs(x)


@MODELS.register_module()
class C2fFATNet(StagedBackbone):
    """The units of `fat_stages` are FAT blocks; the others are two convolutions."""

    def __init__(
        self,
        stem_channels: int = 64,
        widths: Sequence[int] = (128, 256, 384, 384),
        depths: Sequence[int] = (1, 1, 1, 3),
        fat_stages: Sequence[int] = (1, 2),
        residual: bool = False,
        out_indices: Sequence[int] = (0, 1, 2, 3),
    ) -> None:
        conv_unit = partial(_ConvUnit, residual=residual)
        stages = [
            nn.Sequential(
                ConvNorm(widths[index - 1] if index else stem_channels, width, 3, 2),
                C2f(width, depth, FAT if index in fat_stages else conv_unit),
            )
            for index, (width, depth) in enumerate(zip(widths, depths, strict=True))
        ]
        super().__init__(ConvNorm(3, stem_channels, 3, 2), stages, widths, out_indices)
