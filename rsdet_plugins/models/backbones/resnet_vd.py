"""RT-DETR-R18's backbone. timm's resnet18d differs: its first stage has a bare shortcut."""

from collections.abc import Sequence

from mmengine.registry import MODELS
from torch import Tensor, nn

from rsdet_plugins.models.backbones.staged import StagedBackbone
from rsdet_plugins.models.layers.conv import ConvNorm


class _Block(nn.Module):
    def __init__(self, in_channels: int, channels: int, stride: int, is_first: bool) -> None:
        super().__init__()
        self.convs = nn.Sequential(
            ConvNorm(in_channels, channels, 3, stride, nn.ReLU),
            ConvNorm(channels, channels, 3, activation=nn.Identity),
        )
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.append(nn.AvgPool2d(stride, ceil_mode=True))
        if is_first:
            self.shortcut.append(ConvNorm(in_channels, channels, activation=nn.Identity))

    def forward(self, x: Tensor) -> Tensor:
        return (self.convs(x) + self.shortcut(x)).relu_()


@MODELS.register_module()
class ResNetVD(StagedBackbone):
    """ResNet-18 by default, with a stem of three convolutions and pooled shortcuts."""

    def __init__(
        self,
        widths: Sequence[int] = (64, 128, 256, 512),
        depths: Sequence[int] = (2, 2, 2, 2),
        out_indices: Sequence[int] = (0, 1, 2, 3),
    ) -> None:
        half = widths[0] // 2
        stem = nn.Sequential(
            ConvNorm(3, half, 3, 2, nn.ReLU),
            ConvNorm(half, half, 3, 1, nn.ReLU),
            ConvNorm(half, widths[0], 3, 1, nn.ReLU),
            nn.MaxPool2d(3, 2, 1),
        )
        stages = [
            nn.Sequential(
                _Block(widths[max(0, index - 1)], width, 2 if index else 1, is_first=True),
                *(_Block(width, width, 1, is_first=False) for _ in range(depth - 1)),
            )
            for index, (width, depth) in enumerate(zip(widths, depths, strict=True))
        ]
        super().__init__(stem, stages, widths, out_indices)
