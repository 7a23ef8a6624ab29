"""Large layers that keep their half-precision weights between predictions."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_plugins.fast.base import FastPath
from rsdet_plugins.models.layers.folding import Foldable

_WORTH_KEEPING = 2**16  # weights


class _Narrow(FastPath, Foldable):
    @staticmethod
    def fits(module: Any) -> bool:
        return module.weight.numel() >= _WORTH_KEEPING

    def forward(self, x: Tensor) -> Any:
        return super().forward(x) if torch.is_autocast_enabled(x.device.type) else self.unfolded(x)

    def unfolded(self, x: Tensor) -> Tensor:
        return self.plain_class().forward(self, x)

    def fold(self) -> nn.Module:
        layer: Any = self.plain_class().__new__(self.plain_class())
        nn.Module.__init__(layer)  # so that this layer's hooks do not run twice
        vars(layer).update({k: v for k, v in vars(self).items() if k not in vars(layer)})
        layer.weight, layer.bias = copy.deepcopy((self.weight, self.bias))
        return layer.eval()


class NarrowLinear(_Narrow, nn.Linear):  # type: ignore[misc]
    pass


class NarrowConv2d(_Narrow, nn.Conv2d):  # type: ignore[misc]
    pass
