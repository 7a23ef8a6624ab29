"""The one step that gives stock modules a faster form, with the same weights and results."""

import copy
import logging
from collections import Counter

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from rsdet_plugins.compat.edits import is_plain
from rsdet_plugins.compat.fast_forms.base import FastForm
from rsdet_plugins.compat.fast_forms.depthwise import FastDepthwise
from rsdet_plugins.compat.fast_forms.resnet import FastBasicBlock, FastBottleneck, FastMaxPool2d
from rsdet_plugins.compat.fast_forms.swin import FastPatchMerging, FastWindowMSA

logger = logging.getLogger("rsdet")
_FORMS: tuple[type[FastForm], ...] = (
    FastBasicBlock,
    FastBottleneck,
    FastMaxPool2d,
    FastPatchMerging,
    FastDepthwise,
    FastWindowMSA,
)


@torch.no_grad()
def _gives_the_same(module: nn.Module, form: type[FastForm]) -> bool:
    """Compares the two forms on noise. This also notices an edit to the stock library's source."""
    plain = copy.deepcopy(module).cpu().double().eval()
    fast = copy.copy(plain)
    fast.__class__ = form
    inputs = form.trial_inputs(plain)
    expected, got = (tree_leaves(twin(*inputs))[0] for twin in (plain, fast))
    return expected.shape == got.shape and torch.allclose(got, expected, rtol=1e-6, atol=1e-8)


def use_fast_forms(model: nn.Module) -> Counter[str]:
    """Changes the class of each stock module of `model` that has a fast form, in place.

    A module that is subclassed, patched or hooked, or that has other children than usual, is left
    alone. Each fast form also looks for such edits again whenever it runs.

    Returns:
        How many modules of each stock class were changed.
    """
    changed: Counter[str] = Counter()
    checked: dict[type, bool] = {}
    for module in model.modules():
        for form in _FORMS:
            if not (is_plain(module, form.stock_class()) and form.covers(module)):
                continue
            if form not in checked:
                checked[form] = _gives_the_same(module, form)
                if not checked[form]:
                    name = type(module).__name__
                    logger.info(f"{name} differs from its fast form, so it runs as written.")
            if checked[form]:
                changed[type(module).__name__] += 1
                module.__class__ = form
    return changed
