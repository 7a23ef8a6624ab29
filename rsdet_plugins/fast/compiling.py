"""`--compile`: torch.compile on the networks, with CUDA graphs on a GPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from rsdet_plugins.models.detr.head import RTDETRHead
from rsdet_plugins.models.layers.folding import Foldable


class _CompiledForward:
    """Takes the place of a module's `forward`, so that its hooks and weights' names stay."""

    def __init__(self, module: nn.Module, trains: bool, is_first: bool, **options: Any) -> None:
        self.module, self.trains, self.is_first = module, trains, is_first
        self.compiled: Callable = torch.compile(type(module).forward, dynamic=False, **options)
        self.folded: list[Foldable] | None = None

    def __call__(self, *args: Any) -> Any:
        module = self.module
        if self.is_first:
            torch.compiler.cudagraph_mark_step_begin()
        if module.training or torch.is_grad_enabled():
            return (self.compiled if self.trains else type(module).forward)(module, *args)
        if self.folded is not None and all(layer.has_fold() for layer in self.folded):
            return self.compiled(module, *args)
        # A graph can use folds but not make them.
        output = type(module).forward(module, *args)
        self.folded = [m for m in module.modules() if isinstance(m, Foldable) and m.has_fold()]
        return output


def compile_networks(detector: nn.Module, cuda_graphs: bool = True, **options: Any) -> None:
    """Those whose shapes follow from the image's: backbone, neck, and a DETR's predicting head."""
    if cuda_graphs and next(detector.parameters()).is_cuda:
        options["mode"] = "reduce-overhead"
    for name, part in detector.named_children():
        is_head = isinstance(part, RTDETRHead)
        if is_head or name in ("backbone", "neck"):
            forward = _CompiledForward(part, not is_head, name == "backbone", **options)
            vars(part)["forward"] = forward
