import copy

import pytest
import torch
from support import NARROW, build_model, shake, training_batch

from rsdet_plugins.engine.precision import set_precision
from rsdet_plugins.fast.compiling import compile_networks
from rsdet_plugins.fast.swapping import use_fast_paths

pytestmark = pytest.mark.usefixtures("in_scope")


@pytest.mark.parametrize(("config", "graphs"), [("msrs-detr-obb-nano_hrsc", 3), (NARROW, 2)])
def test_each_network_is_one_graph_that_follows_the_weights(device, config, graphs):
    """A CPU only traces the graphs, since Inductor would take minutes."""
    eager = shake(build_model(config)).to(device)
    set_precision(eager, "fp32")
    use_fast_paths(eager)
    compiled, captured = copy.deepcopy(eager), []
    torch.compiler.reset()
    traced = torch._dynamo.lookup_backend("aot_eager")
    backend = dict(backend=lambda graph, inputs: captured.append(graph) or traced(graph, inputs))
    compile_networks(compiled, fullgraph=True, **(backend if device == "cpu" else {}))
    data = training_batch([[(40, 30, 50, 12, 0.4)]] * 2)

    @torch.no_grad()
    def features(model):
        model.test_step(copy.deepcopy(data))
        return [x.clone() for x in model.extract_feat(model.data_preprocessor(data)["inputs"])]

    within = dict.fromkeys(("atol", "rtol"), 1e-4 if device == "cpu" else 5e-3)  # TF32
    for _ in range(2):
        results = []
        for model in (eager.eval(), compiled.eval()):
            features(model)
            results.append(features(model))
            with torch.no_grad():
                for weight in model.backbone.parameters():
                    weight.mul_(1.3)
            results.append(features(model))
        torch.testing.assert_close(results[:2], results[2:], **within)
        assert not results[0][0].allclose(results[1][0], **within)
    assert device == "cuda" or len(captured) == graphs

    losses = compiled.train()._run_forward(compiled.data_preprocessor(data, True), "loss")
    compiled.parse_losses(losses)[0].backward()
    assert all(p.grad.isfinite().all() for p in compiled.backbone.parameters() if p.requires_grad)
    assert device == "cuda" or len(captured) == graphs + 2
