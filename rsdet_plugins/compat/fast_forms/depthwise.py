"""The strided and the wide depthwise convolutions of mobile networks."""

from typing import Any

import torch
from torch import Tensor, nn

from rsdet_plugins.compat.fast_forms.base import FastForm, noise


class FastDepthwise(FastForm, nn.Conv2d):
    """Trains in float32 on a CPU, where its gradients take 3 to 100 times as long in bf16."""

    @staticmethod
    def covers(module: Any) -> bool:
        is_slow = max(module.stride) > 1 or max(module.kernel_size) > 3
        return module.groups == module.in_channels > 1 and is_slow

    @staticmethod
    def trial_inputs(module: Any) -> tuple:
        side = 2 * max(module.kernel_size) * max(module.dilation)
        return (noise(1, module.in_channels, side, side),)

    def fast_forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and x.requires_grad and torch.is_autocast_enabled("cpu")):
            return nn.Conv2d.forward(self, x)
        with torch.autocast("cpu", enabled=False):
            output = nn.Conv2d.forward(self, x.float())
        return output.to(torch.get_autocast_dtype("cpu"))
