"""RSDB-Net's neck: a feature pyramid with learned upsampling and a finer level (section 3.2)."""

from collections.abc import Sequence

import torch
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor, nn


class LearnedUpsample(nn.Module):
    """Doubles a map's size with a transposed convolution, then smooths it."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.deconv = nn.ConvTranspose2d(channels, channels, 3, 2, padding=1, output_padding=1)
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)
        # A bilinear start has no checkerboard pattern to unlearn.
        taps = torch.tensor([0.5, 1.0, 0.5])
        with torch.no_grad():
            self.deconv.weight.copy_(torch.eye(channels)[..., None, None] * taps.outer(taps))
        nn.init.zeros_(self.deconv.bias)  # type: ignore[arg-type]

    def forward(self, coarse: Tensor, size: Sequence[int] | None = None) -> Tensor:
        fine = self.deconv(coarse)
        if size is not None and fine.shape[2:] != size:
            fine = fine[..., : size[0], : size[1]]
        return self.conv(fine)


@MODELS.register_module()
class eFPN(BaseModule):
    """Turns maps at strides 4 to 32 into P0 to P5, at strides 2 to 64."""

    def __init__(
        self, in_channels: Sequence[int], out_channels: int = 256, init_cfg: dict | None = None
    ) -> None:
        super().__init__(init_cfg or dict(type="Xavier", layer="Conv2d", distribution="uniform"))
        self.laterals = nn.ModuleList(nn.Conv2d(width, out_channels, 1) for width in in_channels)
        self.upsamples = nn.ModuleList(LearnedUpsample(out_channels) for _ in in_channels)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        levels = [lateral(x) for lateral, x in zip(self.laterals, inputs, strict=True)]
        for index in range(len(levels) - 1, 0, -1):
            finer = levels[index - 1]
            levels[index - 1] = finer + self.upsamples[index](levels[index], finer.shape[2:])
        return (self.upsamples[0](levels[0]), *levels, levels[-1][..., ::2, ::2])
