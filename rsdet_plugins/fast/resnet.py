"""MMDetection's ResNet with each frozen BN inside its convolution, also while training."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from mmdet.models.backbones.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn

from rsdet_plugins.fast.base import FastPath
from rsdet_plugins.models.layers.conv import absorb_norm, max_pool
from rsdet_plugins.models.layers.folding import Foldable

Layer = Callable[[Tensor], Tensor]


def _can_absorb(conv: nn.Module, norm: nn.Module) -> bool:
    is_plain = type(conv) is nn.Conv2d and conv.bias is None
    return is_plain and type(norm) is nn.BatchNorm2d and norm.affine and norm.track_running_stats


def _conv_norm(conv: Any, norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    if norm.training:
        return norm(conv(x))
    return conv._conv_forward(x, *absorb_norm(conv.weight, norm))


def _residual(layers: Sequence[Layer], depth: int, x: Tensor) -> Tensor:
    """`depth` layers in a row, beside a shortcut: one more layer if there is one."""
    out = x
    for layer in layers[: depth - 1]:
        out = layer(out).relu_()
    return layers[depth - 1](out).add_(layers[depth](x) if len(layers) > depth else x).relu_()


class _FoldedBlock(nn.Module):
    def __init__(self, pairs: Sequence[tuple[Any, Any]], depth: int) -> None:
        super().__init__()
        self.convs: Any = nn.ModuleList(torch.nn.utils.fuse_conv_bn_eval(*pair) for pair in pairs)
        self.depth = depth

    def forward(self, x: Tensor) -> Tensor:
        return _residual(self.convs, self.depth, x)


def _pairs(block: Any) -> tuple[list[tuple[Any, Any]], int]:
    """Each convolution with its norm, the shortcut's last, and how many come before that."""
    depth = 3 if isinstance(block, Bottleneck) else 2
    pairs = [(getattr(block, f"conv{n + 1}"), getattr(block, f"norm{n + 1}")) for n in range(depth)]
    return pairs + ([tuple(block.downsample)[:2]] if block.downsample else []), depth


class _FastBlock(FastPath, Foldable):
    @staticmethod
    def fits(module: Any) -> bool:
        has_extras = module.with_cp or getattr(module, "with_plugins", False)
        return not has_extras and all(_can_absorb(*pair) for pair in _pairs(module)[0])

    def unfolded(self, x: Tensor) -> Tensor:
        pairs, depth = _pairs(self)
        return _residual([partial(_conv_norm, *pair) for pair in pairs], depth, x)

    def fold(self) -> nn.Module:
        return _FoldedBlock(*_pairs(self)).eval()


class FastBasicBlock(_FastBlock, BasicBlock):
    pass


class FastBottleneck(_FastBlock, Bottleneck):
    pass


class FastResNet(FastPath, ResNet):
    @staticmethod
    def fits(module: Any) -> bool:
        return not module.deep_stem and _can_absorb(module.conv1, module.norm1)

    def forward(self: Any, x: Tensor) -> tuple[Tensor, ...]:
        maps = [max_pool(_conv_norm(self.conv1, self.norm1, x)).relu()]
        for name in self.res_layers:
            maps.append(getattr(self, name)(maps[-1]))
        return tuple(x for index, x in enumerate(maps[1:]) if index in self.out_indices)
