import copy

import numpy as np
import pytest
import torch
from mmengine.registry import MODELS
from support import build_model, random_boxes, shake, training_batch

from rsdet_plugins.analysis.cost import TOTAL, measure_cost
from rsdet_plugins.engine.config import load_config
from rsdet_plugins.engine.precision import set_precision
from rsdet_plugins.errors import InputError
from rsdet_plugins.inference.backends import TorchBackend
from rsdet_plugins.models import ETB, TimmBackbone
from rsdet_plugins.models.layers.conv import ConvNorm, RepConv
from rsdet_plugins.models.layers.folding import folded_copy

NANO = "msrs-detr-obb-nano_hrsc"
# The paper's modules at a width that runs in milliseconds.
SMALL = {
    "model.backbone.widths": [16, 32, 32, 32],
    "model.neck.channels": 32,
    "model.bbox_head.num_queries": 10,
    "model.bbox_head.heads": 2,
    "model.bbox_head.ffn_channels": 32,
}


def ships(count, oriented):
    boxes = random_boxes(np.random.default_rng(count), count, 60)
    return boxes if oriented else np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4] / 3])


@pytest.mark.parametrize(
    ("config", "folded", "gflops", "unfolded"),
    [
        ("rtdetr-r18_500e", 19_873_044, 56.938, 20_083_028),
        ("rtdetr_fatnet", 15_209_340, 51.260, 15_419_196),
        ("rtdetr_etb", 20_017_332, 57.314, 20_227_316),
        ("rtdetr_s2", 18_598_388, 78.119, 18_872_820),
        ("rtdetr_fatnet-etb", 15_353_628, 51.636, 15_563_484),
        ("rtdetr_fatnet-s2", 13_951_068, 73.279, 14_225_372),
        ("rtdetr_etb-s2", 18_742_676, 78.495, 19_017_108),
        ("msrs-detr_500e", 14_095_356, 73.655, 14_369_660),
    ],
)
def test_table_3_counts(config, folded, gflops, unfolded):
    model = build_model(f"{config}_hrsc")
    batch = TorchBackend.batch_of([np.zeros((640, 640, 3), np.uint8)])
    total = measure_cost(model, [batch], "thop", repeats=0)[TOTAL]
    has_etb = isinstance(
        model.neck.encoder, ETB
    )  # the paper's has an unused and three repeated convs
    identities = [m.identity for m in model.modules() if isinstance(m, RepConv)]
    assert total.folded_parameters + 131_072 * has_etb == folded
    assert total.flops / 1e9 + 0.157 * has_etb == pytest.approx(gflops, abs=0.001)
    assert (
        total.parameters + 131_072 * has_etb - sum(2 * m.num_features for m in identities)
        == unfolded
    )


@pytest.mark.parametrize(("config", "millions"), [("hgnetv2", 32.0), ("r101", 74.7)])
def test_larger_baselines_have_the_papers_size(config, millions):
    model = folded_copy(build_model(f"rtdetr-{config}_500e_hrsc"))
    assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(millions, abs=0.1)


@pytest.mark.parametrize("config", ["msrs-detr_500e_hrsc", "rtdetr-r18_500e_hrsc"])
@pytest.mark.parametrize("size", [(128, 128), (75, 201)])
def test_folded_and_unfolded_models_agree_at_any_size(config, size, device):
    model = shake(build_model(config, SMALL)).eval().to(device, torch.float64)
    images = torch.rand(2, 3, *size, dtype=torch.float64, device=device)
    unfolded = model.extract_feat(images)
    with torch.no_grad():
        torch.testing.assert_close(model.extract_feat(images), unfolded)
        torch.testing.assert_close(folded_copy(model).extract_feat(images), unfolded)
        boxes, scores, _ = model.float().bbox_head.decode([level.float() for level in unfolded])
    assert boxes.shape == (2, 10, 4) and boxes.isfinite().all() and scores.isfinite().all()


def test_inference_runs_no_batch_norm():
    model, calls = build_model("rtdetr-r18_500e_hrsc", SMALL).eval(), []
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.register_forward_hook(lambda *_: calls.append(1))
    TorchBackend(model)([np.zeros((64, 64, 3), np.uint8)])
    assert not calls


@pytest.mark.parametrize(
    "make", [lambda: ConvNorm(3, 4), lambda: TimmBackbone("test_resnet", strides=[4])]
)
def test_a_fold_never_outlives_its_weights(make):
    layer, x = make().eval(), torch.randn(2, 3, 16, 16)

    def check():
        expected = layer(x)
        with torch.no_grad():
            torch.testing.assert_close(layer(x), expected, atol=1e-4, rtol=1e-4)

    check()
    layer.load_state_dict(shake(copy.deepcopy(layer), 0.5).state_dict())
    check()
    next(layer.parameters()).data.mul_(2)  # as EMA does before validation
    layer.eval()
    check()
    layer.train()(x)
    layer.eval()
    check()
    layer.double()
    x = x.double()
    check()


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("counts", [(2, 0), (0, 0), (25, 1)], ids=["mixed", "no ship", "crowd"])
@pytest.mark.parametrize("config", ["msrs-detr_500e_hrsc", "msrs-detr_cpu_hrsc", NANO])
def test_losses_and_gradients_stay_finite(config, counts, precision, device):
    model = build_model(config, SMALL).to(device)
    set_precision(model, precision)
    batch = training_batch([ships(count, config == NANO) for count in counts])
    losses = model(**model.data_preprocessor(batch, True), mode="loss")
    sum(losses.values()).backward()
    assert all(loss.isfinite() for loss in losses.values()) and losses["loss_cls"] > 0
    # A parameter without a gradient would stall training on several GPUs.
    assert [
        n for n, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()
    ] == []


def test_the_papers_etb_would_overflow_fp16_but_the_neck_does_not():
    torch.manual_seed(0)
    neck = MODELS.build(dict(type="CCFF", in_channels=[8] * 3, encoder=dict(type="ETB"), depth=0))
    seen = []
    neck.encoder.effn.second_gate.register_forward_hook(lambda _, args, out: seen.append(args[0]))
    with torch.autocast("cpu", torch.float16):
        outputs = neck([torch.randn(1, 8, side, side) for side in (80, 40, 20)])
    assert seen[0].abs().max() > torch.finfo(torch.float16).max
    assert all(level.isfinite().all() for level in outputs)


def test_the_backbone_works_under_a_stock_detector(in_scope):
    cfg = load_config("retinanet_r50_1x_dota").model
    cfg.backbone = dict(type="C2fFATNet", stem_channels=8, widths=[16, 32, 32, 32])
    cfg.neck.in_channels = [16, 32, 32, 32]
    model = MODELS.build(cfg)
    model.init_weights()
    losses = model(**model.data_preprocessor(training_batch([ships(3, True)]), True), mode="loss")
    model.parse_losses(losses)[0].backward()
    assert model.backbone.stem.conv.weight.grad.abs().sum() > 0


def test_noisy_queries_do_not_leak_the_answers():
    model = shake(build_model("msrs-detr_500e_hrsc", {**SMALL, "model.bbox_head.relations": True}))
    seen = []
    model.bbox_head.register_forward_hook(lambda _, args, out: seen.append(out.logits))
    for count in (3, 7):
        torch.manual_seed(0)
        model(
            **model.data_preprocessor(training_batch([ships(count, False)] * 2), True), mode="loss"
        )
    assert [logits.shape[2] for logits in seen] == [2 * 33 * 3 + 10, 2 * 14 * 7 + 10]
    torch.testing.assert_close(seen[0][:, :, -10:], seen[1][:, :, -10:])


def test_the_wrong_kind_of_box_is_refused():
    model = build_model(NANO, SMALL)
    with pytest.raises(InputError, match="`oriented` and the dataset's `horizontal`"):
        model(**model.data_preprocessor(training_batch([ships(2, False)]), True), mode="loss")
