"""Gives a built detector its fast paths, whatever config it came from."""

import copy
from collections.abc import Iterator
from typing import Any

from torch import nn

from rsdet_plugins.fast import cascade, ccff, deformable, narrow, resnet, rpn, swin, upsample
from rsdet_plugins.fast.base import FastPath
from rsdet_plugins.models.layers.folding import Foldable

_FAST_FORMS: dict[type, type[FastPath]] = {
    form.plain_class(): form
    for form in (
        cascade.FastCascadeRoIHead,
        cascade.FastRCFHead,
        ccff.FastCCFF,
        ccff.FastS2CCFF,
        deformable.FastDeformableAttention,
        narrow.NarrowConv2d,
        narrow.NarrowLinear,
        resnet.FastBasicBlock,
        resnet.FastBottleneck,
        resnet.FastResNet,
        rpn.FastMRPN,
        rpn.FastRPNHead,
        swin.FastPatchMerging,
        swin.FastWindowMSA,
        upsample.FastUpsample,
    )
}


def _outside_folds(module: nn.Module) -> Iterator[nn.Module]:
    yield module  # the caller may make it a Foldable
    if not isinstance(module, Foldable):
        for child in module.children():
            yield from _outside_folds(child)


def use_fast_paths(detector: nn.Module) -> None:
    """A subclass of a known module is left alone: it may compute something else."""
    for module in _outside_folds(detector):
        form = _FAST_FORMS.get(type(module))
        if form is not None and form.fits(module):
            module.__class__ = form


def plain_copy(detector: nn.Module) -> Any:
    """The detector as its config describes it, to count or to export."""
    twin = copy.deepcopy(detector)
    for module in twin.modules():
        vars(module).pop("forward", None)  # a compiled one
        while isinstance(module, FastPath):
            module.__class__ = module.plain_class()
    return twin
