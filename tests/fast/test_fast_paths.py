"""Each fast path against the module that it stands in for."""

import copy
from contextlib import nullcontext

import pytest
import torch
from mmdet.models.backbones import ResNet, SwinTransformer
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.structures import InstanceData
from support import NARROW, build_model, shake, training_batch
from torch.overrides import TorchFunctionMode

from rsdet_plugins.engine.config import load_config
from rsdet_plugins.engine.precision import set_precision
from rsdet_plugins.fast import cascade, ccff
from rsdet_plugins.fast.base import FastPath
from rsdet_plugins.fast.sampling import draw_sample
from rsdet_plugins.fast.swapping import plain_copy, use_fast_paths
from rsdet_plugins.models.layers.conv import max_pool
from rsdet_plugins.models.necks.efpn import LearnedUpsample

pytestmark = pytest.mark.usefixtures("in_scope")
SHIPS = [(40, 30, 50, 12, 0.4), (70, 40, 30, 20, -1.2), (12, 50, 22, 9, 0)]
NONE = torch.zeros(0, 5)


def fast_copy(module):
    twin = copy.deepcopy(module)
    use_fast_paths(twin)
    assert any(isinstance(part, FastPath) for part in twin.modules())
    assert list(twin.state_dict()) == list(module.state_dict())
    return twin


def assert_same_values_and_gradients(plain, run, tolerance=1e-9):
    results = []
    for module in (plain, fast_copy(plain)):
        torch.manual_seed(0)
        outputs = run(module)
        sum((x * x.new_ones(x.shape).cumsum(-1).sin()).sum() for x in outputs).backward()
        module.eval()
        with torch.no_grad():
            inferred = run(module) if outputs[0].ndim else None
        results.append((outputs, inferred, {k: p.grad for k, p in module.named_parameters()}))
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "options",
    [dict(depth=18), dict(depth=50, frozen_stages=1), dict(depth=18, norm_eval=False)],
    ids=str,
)
def test_resnet(device, options):
    net = shake(ResNet(base_channels=4, stem_channels=8, **options)).double().to(device)
    net.train()
    images = torch.randn(2, 3, 61, 46).double().to(device)
    assert_same_values_and_gradients(net, lambda net: net(images), 1e-7)


def test_swin_on_odd_sizes(device):
    sizes = dict(embed_dims=8, depths=[2, 2], num_heads=[2, 4], strides=[4, 2], out_indices=[0, 1])
    net = shake(SwinTransformer(**sizes), 0.3).double().to(device)
    images = torch.randn(2, 3, 76, 44).double().to(device)
    assert_same_values_and_gradients(net, lambda net: net(images))


@pytest.mark.parametrize("size", [None, (66, 68), (65, 68)])
def test_joined_upsampling_up_to_its_edges(device, size):
    layer = shake(LearnedUpsample(3), 1).double().to(device)
    coarse = torch.randn(2, 3, 33, 34).double().to(device)
    layer.scale = torch.nn.Parameter(torch.ones_like(coarse))  # for the input's gradient
    assert_same_values_and_gradients(layer, lambda layer: [layer(coarse * layer.scale, size)])


@pytest.mark.parametrize("size", [(1, 1), (2, 5), (7, 8), (16, 3)])
def test_max_pool(size):
    x = torch.randn(2, 3, *size).contiguous(memory_format=torch.channels_last)
    assert max_pool(x).equal(torch.nn.functional.max_pool2d(x, 3, 2, 1))
    assert max_pool(x).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("config", ["msrs-detr_500e_hrsc", "msrs-detr-obb-nano_hrsc"])
def test_detr_predictions(config, monkeypatch):
    monkeypatch.setattr(ccff, "_WORTH_SPLITTING", 0)
    plain = shake(build_model(config, {"model.bbox_head.num_queries": 20}))
    for layer in plain.bbox_head.layers:  # so that some samples fall off the map
        layer.cross_attention.offsets.bias.data *= 6
    images = torch.rand(2, 3, 64, 96)
    for module in plain.modules():  # real statistics, or all tokens would score alike
        module.momentum = 1
    with torch.no_grad():
        plain.bbox_head(plain.extract_feat(images))
        models = plain.eval(), fast_copy(plain)
        levels = [model.extract_feat(images) for model in models]
        torch.testing.assert_close(*levels, atol=2e-3, rtol=1e-3)
        found = [model.bbox_head.decode(levels[0]) for model in models]
        torch.testing.assert_close(*found, atol=1e-3, rtol=1e-4)


def two_stage(kind, **options):
    """With samplers that take every candidate, so that luck plays no part."""
    options = {"model.train_cfg.rpn.allowed_border": 8, **options}
    if kind == "stock":
        model = load_config("roi-trans_r50_1x_dota").model
        stages = model.roi_head.bbox_roi_extractor, model.roi_head.bbox_head
        for pool, head in zip(*stages, strict=True):
            pool.out_channels, head.in_channels, head.fc_out_channels = 32, 32, 32
            head.num_classes = 3
        model.rpn_head.update(in_channels=32, feat_channels=32)
        model.rpn_head.anchor_generator.scales = [4]
        neck = dict(model.neck, in_channels=[16, 32, 64, 128], out_channels=32)
        for part, value in dict(
            neck=neck, rpn_head=model.rpn_head, roi_head=model.roi_head
        ).items():
            options[f"model.{part}"] = dict(value, _delete_=True)
    else:
        options["model.roi_head.num_classes"] = 3
    model = build_model(NARROW, options)
    model.init_weights()
    for sampler in (model.rpn_head.sampler, *model.roi_head.bbox_sampler):
        sampler.num, sampler.pos_fraction = 10**4, 0.5
    return shake(model, 0.02)


@pytest.mark.parametrize("kind", ["ours", "stock"])
@pytest.mark.parametrize("boxes", [(SHIPS, SHIPS[:1]), (SHIPS, NONE), (NONE, NONE)], ids=len)
def test_two_stage_losses_and_gradients(device, kind, boxes):
    model = two_stage(kind).to(device)
    data = training_batch(boxes, labels=[[2, 0, 1][: len(held)] for held in boxes])

    def losses(model):
        terms = model._run_forward(model.data_preprocessor(copy.deepcopy(data), True), "loss")
        return [sum(v) if isinstance(v, list) else v.sum() for _, v in sorted(terms.items())]

    assert isinstance(fast_copy(model).rpn_head, FastPath)
    assert isinstance(fast_copy(model).roi_head, FastPath)
    with torch.backends.cudnn.flags(allow_tf32=False):
        assert_same_values_and_gradients(model, losses, 2e-4)


@pytest.mark.parametrize(
    ("positives", "negatives", "expected"), [(9, 30, (4, 12)), (2, 30, (2, 14)), (9, 3, (4, 3))]
)
def test_sampling_fills_its_quotas_evenly(positives, negatives, expected):
    head = build_model(NARROW).rpn_head
    head.sampler.num, head.sampler.pos_fraction = 16, 0.25
    objects = torch.tensor([1] * positives + [0] * negatives + [-1] * 20)
    anchors = HorizontalBoxes(torch.tensor([[0.0, 0, 9, 9]] * len(objects)))
    truth = training_batch([SHIPS])["data_samples"][0].gt_instances
    drawn = torch.zeros(len(objects))
    for _ in range(300):
        sample = draw_sample(head.sampler, head.bbox_coder, anchors, objects, truth)
        assert objects[sample.rows[sample.is_positive]].tolist() == [1] * expected[0]
        assert objects[sample.rows[sample.is_negative]].tolist() == [0] * expected[1]
        drawn[sample.rows[sample.is_positive | sample.is_negative]] += 1 / 300
    shares = [expected[0] / positives] * positives + [expected[1] / negatives] * negatives
    assert drawn.tolist() == pytest.approx(shares + [0] * 20, abs=0.12)


class NoBlockingUploads(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        assert func is not torch.Tensor.new_tensor
        return func(*args, **(kwargs or {}))


def test_assignment_and_losses_never_wait_for_the_device(monkeypatch):
    """The meta device has no values, so any attempt to read one fails."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it has none either
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: False)
    model = fast_copy(two_stage("ours")).to("meta")
    batch = build_model(NARROW).data_preprocessor(training_batch([SHIPS, SHIPS[:1]]), True)
    samples = [sample.to("meta") for sample in batch["data_samples"]]
    levels = [torch.empty(2, 32, 64 >> n, 96 >> n, device="meta") for n in range(1, 7)]
    boxes = HorizontalBoxes(torch.empty(50, 4, device="meta"))
    proposals = [InstanceData(bboxes=boxes, scores=boxes.tensor[:, 0]) for _ in samples]
    for pool in model.roi_head.bbox_roi_extractor:  # pooling does ask how many RoIs a level has
        pool.forward = lambda levels, rois: rois.new_empty(len(rois), 32, 7, 7)
    with NoBlockingUploads():
        losses = model.rpn_head.loss(levels, samples)
        losses |= model.roi_head.loss(levels, proposals, samples)
    assert len(losses) == 8


@pytest.mark.parametrize("kind", ["ours", "stock"])
def test_predictions_equal_the_plain_ones_and_drop_only_unlikely_rois(device, kind, monkeypatch):
    plain, data = two_stage(kind).to(device).eval(), training_batch([NONE, NONE])
    fast, pooled = fast_copy(plain), []
    for head in fast.roi_head.bbox_head:
        head.register_forward_pre_hook(lambda _, args: pooled.append(len(args[0])))

    @torch.no_grad()
    def predict(model):
        found = [sample.pred_instances for sample in model.test_step(copy.deepcopy(data))]
        return [(held.bboxes, held.scores, held.labels) for held in found]

    with torch.backends.cudnn.flags(allow_tf32=False):
        torch.testing.assert_close(predict(fast), predict(plain), atol=2e-3, rtol=1e-4)
    assert pooled == [200, 200]
    monkeypatch.setattr(cascade, "LEAST_SHARE", 20)
    assert [len(set(boxes[:, 0].round().tolist())) <= 3 for boxes, *_ in predict(fast)] == [
        True
    ] * 2
    assert pooled[2:] == [200, 2]


def test_unusual_options_keep_the_stock_code():
    model = build_model(NARROW, {"model.train_cfg.rpn.sampler.neg_pos_ub": 3})
    model.roi_head.bbox_head[1].reg_decoded_bbox = True
    use_fast_paths(model)
    assert not isinstance(model.rpn_head, FastPath) and not isinstance(model.roi_head, FastPath)


def test_kept_weights_follow_the_layer_and_a_plain_copy_has_no_fast_path():
    model = fast_copy(torch.nn.ModuleDict(dict(backbone=torch.nn.Linear(256, 256)))).eval()
    set_precision(model, "bf16")
    x = torch.randn(4, 256)
    with torch.no_grad():
        for _ in range(2):
            assert model.backbone(x).equal(plain_copy(model).backbone(x))
            assert model.backbone.has_fold()
            model.backbone.weight.mul_(2)
    assert type(plain_copy(model).backbone) is torch.nn.Linear
