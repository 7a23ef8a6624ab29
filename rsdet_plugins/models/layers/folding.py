"""Layers that train in one form and infer in a cheaper, equal one."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn


class _Fold(NamedTuple):
    module: nn.Module
    sources: list[Tensor]
    stamp: tuple


def _stamp(sources: list[Tensor], dtype: torch.dtype | None) -> tuple:
    return dtype, *(source._version for source in sources)


class Foldable(nn.Module, ABC):
    """Runs `fold()` in place of `unfolded` when in eval mode without gradients.

    The fold is kept until a weight changes, the module moves, or `train` or `eval` is called. As
    with autograd, a write through `.data` goes unseen; EMA's is followed by `eval`.
    """

    _fold: _Fold | None = None

    @abstractmethod
    def unfolded(self, x: Tensor) -> Any: ...

    @abstractmethod
    def fold(self) -> nn.Module:
        """An equal module in eval mode, which shares no tensor with this one."""

    def forward(self, x: Tensor) -> Any:
        if self.training or torch.is_grad_enabled():
            return self.unfolded(x)
        kept = self._fold
        if torch.compiler.is_compiling():  # the caller checks `has_fold`
            return self.unfolded(x) if kept is None else kept.module(x)
        device = x.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        if kept is None or kept.stamp != _stamp(kept.sources, dtype):
            sources = [t for t in (*self.parameters(), *self.buffers()) if not t.is_inference()]
            with torch.autocast(device, enabled=False):
                module = self.fold().to(dtype).requires_grad_(False)
            kept = vars(self)["_fold"] = _Fold(module, sources, _stamp(sources, dtype))
        return kept.module(x)

    def has_fold(self) -> bool:
        kept = self._fold
        return kept is not None and kept.stamp == _stamp(kept.sources, kept.stamp[0])

    def train(self, mode: bool = True) -> Self:
        vars(self).pop("_fold", None)
        return super().train(mode)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        vars(self).pop("_fold", None)
        return super()._apply(*args, **kwargs)


@torch.no_grad()
def folded_copy(model: nn.Module, spared: Callable[[str], bool] = lambda name: False) -> Any:
    """A copy in eval mode with its folds in place for good, to export or to count.

    A layer whose name is `spared` is left unfolded.
    """
    model = copy.deepcopy(model).eval()
    for name, module in reversed(list(model.named_modules())):
        if isinstance(module, Foldable) and name:
            model.set_submodule(name, _Unfolded(module) if spared(name) else module.fold())
    return model.fold() if isinstance(model, Foldable) else model


class _Unfolded(nn.Module):
    def __init__(self, layer: Foldable) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Any:
        return self.layer.unfolded(x)
