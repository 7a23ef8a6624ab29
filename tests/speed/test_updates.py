"""The optimizer's step on joined groups, and its skipping of a bad update without the host."""

import copy
from types import SimpleNamespace

import pytest
import torch
from mmengine.hooks import EMAHook
from mmengine.registry import HOOKS
from torch import nn

from rsdet_plugins.engine.optim import groups
from rsdet_plugins.engine.optim.muon import MuonAdamW, orthogonalise
from rsdet_plugins.engine.optim.wrapper import ScaledOptimWrapper

OPTIMIZERS = [
    lambda params: torch.optim.SGD(params, 0.1, momentum=0.9, weight_decay=0.01),
    lambda params: torch.optim.AdamW(params, 0.01, weight_decay=0.1),
    lambda params: MuonAdamW(params, lr=0.01, weight_decay=0.1),
]


def a_group_each(model):
    return [dict(params=[p], weight_decay=0.1 * (p.ndim > 1)) for p in model.parameters()]


@pytest.mark.parametrize("make", OPTIMIZERS, ids=["SGD", "AdamW", "Muon"])
def test_updates_on_the_device_are_the_optimizers_own(device, make, monkeypatch):
    torch.manual_seed(0)
    layers = [nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 2, 1)]
    plain = nn.Sequential(*layers).to(device, memory_format=torch.channels_last)
    ours = copy.deepcopy(plain)
    optimizer = make(a_group_each(plain))
    wrapper = ScaledOptimWrapper(make(a_group_each(ours)), clip_grad=dict(max_norm=0.5))
    monkeypatch.setattr(
        wrapper,
        "_skips_on_device",
        lambda: groups.can_skip_on_device(wrapper.optimizer, wrapper._joined_groups),
    )
    for step in range(9):
        x, is_bad = torch.randn(2, 16, 4, 4, device=device), step in (0, 6)
        for group in (*optimizer.param_groups, *wrapper.optimizer.param_groups):
            group["lr"] *= 0.8
        wrapper.add_to_kept_gradients(ours(x).square().mean() * (torch.nan if is_bad else 1))
        wrapper.update_from_kept_gradients()
        assert wrapper.last_update.has_diverged == is_bad
        if not is_bad:
            optimizer.zero_grad()
            plain(x).square().mean().backward()
            nn.utils.clip_grad_norm_(plain.parameters(), 0.5)
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), atol=1e-3, rtol=0)
    assert (
        len(groups.join_groups(wrapper.optimizer)) == 2 and len(wrapper.optimizer.param_groups) == 6
    )
    assert len(wrapper.graphs.recordings) == (device == "cuda")


def test_muons_step_is_the_orthogonalised_nesterov_momentum():
    weight = nn.Parameter(torch.randn(16, 32, dtype=torch.float64))
    expected, velocity = weight.detach().clone(), 0
    optimizer = MuonAdamW([weight], lr=0.1, weight_decay=0.5)
    for _ in range(3):
        weight.grad = torch.randn_like(weight)
        optimizer.step()
        velocity = 0.9 * velocity + 0.1 * weight.grad
        direction = orthogonalise((0.9 * velocity + 0.1 * weight.grad)[None])[0]
        expected = 0.95 * expected - 0.1 * 0.2 * 32**0.5 * direction
    torch.testing.assert_close(weight.detach(), expected, atol=5e-3, rtol=0)


@pytest.mark.parametrize("update_buffers", [False, True])
def test_averaged_weights_are_swapped_in_place_as_by_the_stock_hook(device, update_buffers):
    def swapped(hook):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))
        model.register_buffer("mask", torch.ones(2, dtype=torch.bool))
        model.to(device, memory_format=torch.channels_last)
        hook.before_run(SimpleNamespace(model=model))
        for tensor in model.state_dict().values():
            tensor.copy_(torch.randint(-3, 1, tensor.shape))
        places = [tensor.data_ptr() for tensor in model.state_dict().values()]
        hook.before_val_epoch(None)
        assert places == [tensor.data_ptr() for tensor in model.state_dict().values()]
        return model.state_dict(), hook.ema_model.state_dict()

    ours = HOOKS.build(dict(type="EMAHook", update_buffers=update_buffers))
    assert type(ours) is not EMAHook
    expected = swapped(EMAHook(update_buffers=update_buffers))
    torch.testing.assert_close(swapped(ours), expected, rtol=0, atol=0, check_stride=True)
