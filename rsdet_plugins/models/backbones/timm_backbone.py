"""Any convolutional network of timm as a backbone."""

import copy
import re
from collections.abc import Sequence

import timm
import torch
from mmengine.registry import MODELS
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from rsdet_plugins.errors import InputError
from rsdet_plugins.models.backbones.imagenet import load_imagenet_weights
from rsdet_plugins.models.layers.folding import Foldable


@MODELS.register_module()
class TimmBackbone(Foldable):
    """The maps of timm's `name` at `strides`. `imagenet_weights` is a timm name or a file.

    Parameters whose names match the regular expression `frozen` are not trained.
    """

    def __init__(
        self,
        name: str,
        imagenet_weights: str | None = None,
        strides: Sequence[int] = (4, 8, 16, 32),
        frozen: str | None = None,
    ) -> None:
        super().__init__()
        if not timm.is_model(name):
            raise InputError(f"timm has no model named {name!r}.")
        self.imagenet_weights = imagenet_weights
        offered = timm.create_model(name, features_only=True).feature_info.reduction()
        indices = [offered.index(stride) for stride in strides]
        self.net = timm.create_model(name, out_indices=indices, features_only=True)
        self.out_channels = self.net.feature_info.channels()
        for key, parameter in self.net.named_parameters():
            parameter.requires_grad_(not (frozen and re.search(frozen, key)))

    def init_weights(self) -> None:
        if self.imagenet_weights:
            load_imagenet_weights(self.net, self.imagenet_weights)

    def unfolded(self, x: Tensor) -> Sequence[Tensor]:
        return self.net(x)

    def fold(self) -> nn.Module:
        from torch.fx.experimental.optimization import fuse

        net = copy.deepcopy(self.net)
        for name, module in list(net.named_modules()):
            if isinstance(module, BatchNormAct2d):  # which `fuse` does not know for a norm
                norm = nn.BatchNorm2d(module.num_features, module.eps).to(module.weight).eval()
                norm.load_state_dict(module.state_dict())
                net.set_submodule(name, nn.Sequential(norm, module.act))
        return fuse(net, inplace=True).eval().to(memory_format=torch.channels_last)
