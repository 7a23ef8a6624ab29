"""The moving average of the weights, updated and swapped in a few kernels, not one per tensor."""

import math

import torch
from mmdet.models.layers import ema
from mmdet.registry import MODELS
from mmengine import hooks
from mmrotate.registry import HOOKS
from torch import nn


@MODELS.register_module(force=True)
class ExpMomentumEMA(ema.ExpMomentumEMA):
    """Its decay at step n is (1 - momentum) * (1 - exp(-n / gamma))."""

    @torch.no_grad()
    def update_parameters(self, model: nn.Module) -> None:
        """Moves the average towards `model`'s weights and buffers."""
        steps = int(self.steps)
        if not steps or not self.update_buffers or self.interval != 1:
            return super().update_parameters(model)
        ours, theirs = (
            [t for t in (*m.parameters(), *m.buffers()) if t.is_floating_point()]
            for m in (self.module, model)
        )
        share = (1 - self.momentum) * math.exp(-(1 + steps) / self.gamma) + self.momentum
        torch._foreach_lerp_(ours, theirs, share)
        self.steps += 1


@HOOKS.register_module()
class EMAHook(hooks.EMAHook):
    """MMEngine's hook, which swaps tensor by tensor before and after each validation."""

    @torch.no_grad()
    def _swap_ema_parameters(self) -> None:
        averaged, trained = (
            [*model.parameters(), *(model.buffers() if self.ema_model.update_buffers else ())]
            for model in (self.ema_model.module, self.src_model)
        )
        pairs = list(zip(averaged, trained, strict=False))
        for dtype in {tensor.dtype for tensor in averaged}:  # one kernel takes one type
            first = [a.data for a, _ in pairs if a.dtype == dtype]
            second = [b.data for a, b in pairs if a.dtype == dtype]
            spare = torch._foreach_mul(first, 1)  # there is no such form of `clone`
            torch._foreach_copy_(first, second)
            torch._foreach_copy_(second, spare)
