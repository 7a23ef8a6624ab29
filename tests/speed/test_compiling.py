import copy

import pytest
import torch
from speed_support import assert_same_detections, padded_losses, ship_batch, small_model

from rsdet_plugins.compat.fast_forms import use_fast_forms
from rsdet_plugins.compat.fast_forms.depthwise import FastDepthwise
from rsdet_plugins.engine.compiling import compile_networks
from rsdet_plugins.engine.predicting import Predictor


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "graphs"), [("oriented-detr", 3), ("rsdb-net", 2)])
def test_each_network_is_traced_as_one_graph(kind, graphs):
    """Only traced, since Inductor would take minutes."""
    eager, batch, traced = small_model(kind), ship_batch(kind), []
    use_fast_forms(eager)
    compiled = copy.deepcopy(eager)
    torch.compiler.reset()
    compile_networks(
        compiled.eval(), fullgraph=True, backend=lambda graph, _: traced.append(1) or graph
    )
    losses = []
    for model in (eager, compiled):
        torch.manual_seed(0)
        losses.append(padded_losses(model.train(), batch))
    torch.testing.assert_close(*losses, atol=1e-4, rtol=1e-4)
    assert len(traced) == graphs
    for model, terms in zip((eager, compiled), losses, strict=True):
        model.parse_losses(terms)[0].backward()
    gradients = [[weight.grad for weight in model.neck.parameters()] for model in (eager, compiled)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)
    predictors = [Predictor(model.eval()) for model in (eager, compiled)]
    for _ in range(2):  # the second time with other weights
        assert_same_detections(*(each.detect_once(batch["inputs"]) for each in predictors))
        for weight in (*eager.backbone.parameters(), *compiled.backbone.parameters()):
            weight.data.mul_(1.05)
    assert len(traced) == 2 * graphs


def test_the_compiler_gets_a_fast_form_as_the_stock_module(monkeypatch):
    """torch 2.11 cannot even pass a module to the check for edits."""
    conv, x = torch.nn.Conv2d(4, 4, 5, groups=4), torch.rand(1, 4, 8, 8)
    expected, model = conv(x), torch.nn.Sequential(conv)
    assert use_fast_forms(model)
    monkeypatch.setattr(FastDepthwise, "fast_forward", lambda self, x: x)
    torch.testing.assert_close(torch.compile(model, backend="eager", fullgraph=True)(x), expected)
