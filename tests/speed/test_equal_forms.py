"""Each faster form of a layer against the plain one."""

import copy

import pytest
import torch
from mmcv.cnn import ConvWS2d
from mmdet.models.backbones import ResNet, SwinTransformer
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.structures import InstanceData
from speed_support import small_model
from support import build_model, shake
from torch import nn

from rsdet_plugins.compat.fast_forms import use_fast_forms
from rsdet_plugins.engine.precision import make_channels_last, set_precision
from rsdet_plugins.models.fusing import ConvActivation, fused_copy
from rsdet_plugins.models.layers.etb import _TokenConv
from rsdet_plugins.models.necks import ccff
from rsdet_plugins.models.necks.efpn import LearnedUpsample


def assert_same_values_and_gradients(plain, fast, run, tolerance=1e-9):
    results = []
    for module in (plain, fast):
        torch.manual_seed(0)
        outputs = run(module)
        sum((x * x.new_ones(x.shape).cumsum(-1).sin()).sum() for x in outputs).backward()
        module.eval()
        with torch.no_grad():
            inferred = run(module)
        results.append((outputs, inferred, {k: p.grad for k, p in module.named_parameters()}))
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


def hooked(module):
    """A copy in which every layer runs as written, since each has a hook."""
    twin = copy.deepcopy(module)
    for layer in twin.modules():
        layer.register_forward_hook(lambda *_: None)
    return twin


@pytest.mark.parametrize(
    "options",
    [dict(depth=18), dict(depth=50, frozen_stages=1), dict(depth=18, norm_eval=False)],
    ids=str,
)
def test_resnet(device, options):
    net = shake(ResNet(base_channels=4, stem_channels=8, **options)).double().to(device)
    net.train()
    fast, images = copy.deepcopy(net), torch.randn(2, 3, 61, 46).double().to(device)
    assert use_fast_forms(fast).total() == {18: 9, 50: 17}[options["depth"]]
    assert_same_values_and_gradients(net, fast, lambda net: net(images), 1e-7)


def test_swin_on_odd_sizes(device):
    sizes = dict(embed_dims=8, depths=[2, 2], num_heads=[2, 4], strides=[4, 2], out_indices=[0, 1])
    net = shake(SwinTransformer(**sizes), 0.3).double().to(device)
    fast, images = copy.deepcopy(net), torch.randn(2, 3, 76, 44).double().to(device)
    assert use_fast_forms(fast) == dict(WindowMSA=4, PatchMerging=1)
    assert_same_values_and_gradients(net, fast, lambda net: net(images))


@pytest.mark.parametrize("size", [(1, 1), (2, 5), (7, 8), (16, 3)])
def test_max_pool(size):
    x, pool = torch.randn(2, 3, *size).to(memory_format=torch.channels_last), nn.MaxPool2d(3, 2, 1)
    expected = pool(x)
    assert use_fast_forms(pool) and pool(x).equal(expected)
    assert pool(x).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("size", [None, (66, 68), (65, 68)])
def test_joined_upsampling_up_to_its_edges(device, size):
    layer = shake(LearnedUpsample(3), 1).double().to(device)
    coarse = torch.randn(2, 3, 33, 34).double().to(device)
    layer.scale = nn.Parameter(torch.ones_like(coarse))  # for the input's gradient
    assert layer._may_join(coarse, size) == (size != (65, 68))
    assert_same_values_and_gradients(hooked(layer), layer, lambda x: [x(coarse * x.scale, size)])


@pytest.mark.parametrize("out_channels", [3, 6])
def test_etbs_paired_convolutions(out_channels):
    conv, tokens = _TokenConv(6, out_channels, 3, groups=3), torch.randn(2, 5, 4, 6)
    torch.testing.assert_close(conv.by_depthwise_pairs(tokens), conv(tokens))


def test_a_fused_detr_on_a_cpu(monkeypatch):
    monkeypatch.setattr(ccff, "_WORTH_SPLITTING", 0)
    model, images = small_model("detr"), torch.rand(2, 3, 64, 96)
    for layer in model.bbox_head.layers:  # so that some samples fall off the map
        layer.cross_attention.offsets.bias.data *= 6
    with torch.no_grad():
        twins = hooked(model.eval()), fused_copy(model)
        assert sum(isinstance(m, nn.BatchNorm2d) for m in twins[1].modules()) == 3  # ETB's gates
        levels = [twin.extract_feat(images) for twin in twins]
        torch.testing.assert_close(*levels, atol=2e-3, rtol=1e-3)
        outputs = [twin.bbox_head(levels[0])[:2] for twin in twins]
        torch.testing.assert_close(*outputs, atol=1e-3, rtol=1e-4)


def test_a_timm_backbone_is_fused_and_keeps_its_weights_in_half_precision():
    model = shake(build_model("ships-nano")).eval()
    set_precision(model, "bf16")
    fused = fused_copy(model)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in fused.backbone.modules())
    assert {weight.dtype for weight in fused.backbone.parameters()} == {torch.bfloat16}
    assert fused.bbox_head.selector.scores.weight.dtype == torch.float32


class Tapped(nn.Module):
    """Its first convolution's output is also read before the norm."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList([nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1), ConvWS2d(3, 3, 3)])
        self.norms = nn.ModuleList(nn.BatchNorm2d(3) for _ in range(3))

    def forward(self, x):
        x = self.convs[0](x)
        return self.norms[2](self.convs[2](self.norms[1](self.convs[1](x + self.norms[0](x)))))


def test_a_norm_is_fused_only_if_nothing_else_reads_its_plain_convolution():
    model = shake(nn.ModuleDict(dict(backbone=Tapped())), 0.3).eval()
    make_channels_last(model)
    fused, x = fused_copy(model).backbone, torch.randn(1, 3, 5, 5)
    assert [type(norm) for norm in fused.norms] == [nn.BatchNorm2d, nn.Identity, nn.BatchNorm2d]
    torch.testing.assert_close(fused(x), model.backbone(x))


class Activated(nn.Module):
    """Only the first and the last convolution have an activation to themselves."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(3, 3, 1) for _ in range(6))
        self.own, self.tapped, self.shared = nn.SiLU(), nn.ReLU(), nn.ReLU()
        self.late, self.in_place = nn.ReLU(inplace=True), nn.ReLU(inplace=True)

    def forward(self, x):
        x = self.convs[1](self.own(self.convs[0](x)))
        x = self.shared(self.convs[2](self.tapped(x) + x))
        x = self.convs[4](self.shared(self.convs[3](x)))
        x = self.convs[5](x.sin() + self.late(x))
        return self.in_place(x) * x


def test_an_activation_joins_its_convolution_only_if_nothing_else_reads_that(device):
    model = shake(nn.ModuleDict(dict(backbone=Activated())), 0.5).eval().to(device)
    make_channels_last(model)
    fused, x = fused_copy(model, for_kernels=True).backbone, torch.randn(1, 3, 5, 5, device=device)
    assert [n for n, conv in enumerate(fused.convs) if type(conv) is ConvActivation] == [0, 5]
    torch.testing.assert_close(fused(x), model.backbone(x), atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("kind", ["rsdb-net", "oriented-detr"])
def test_a_detector_with_its_activations_joined(device, kind):
    model, images = small_model(kind, device).eval(), torch.rand(2, 3, 64, 96, device=device)
    fused = fused_copy(model, for_kernels=True)
    assert {"none", "relu" if kind == "rsdb-net" else "silu"} == {
        layer.activation for layer in fused.modules() if type(layer) is ConvActivation
    }
    with torch.no_grad():
        pairs = zip(fused.extract_feat(images), model.extract_feat(images), strict=True)
        assert all((got - plain).norm() < 0.02 * plain.norm() for got, plain in pairs)


@pytest.mark.parametrize("rows", [[2, 0, 2], [True, False, True], []])
def test_instances_are_indexed_at_once(rows, monkeypatch):
    boxes, calls, getitem = torch.rand(3, 4), [], HorizontalBoxes.__getitem__
    monkeypatch.setattr(HorizontalBoxes, "__getitem__", lambda *a: calls.append(1) or getitem(*a))
    rows = torch.tensor(rows) if rows else torch.zeros(0).long()
    chosen = InstanceData(metainfo=dict(name="a"), bboxes=HorizontalBoxes(boxes))[rows]
    assert chosen.bboxes.tensor.equal(boxes[rows]) and chosen.name == "a" and len(calls) == 1


@pytest.mark.parametrize(("size", "stride"), [(3, 2), (5, 1), (5, 2)])
def test_a_depthwise_convolution_trains_in_bf16_as_it_does_in_float32(size, stride):
    plain = nn.Conv2d(8, 8, size, stride, size // 2, groups=8)
    fast = copy.deepcopy(plain)
    assert use_fast_forms(fast) and not use_fast_forms(nn.Conv2d(8, 8, size, stride))
    images = torch.randn(2, 8, 9, 12).bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        output = fast(images)
    expected = plain(images.float()).bfloat16()
    assert output.dtype == torch.bfloat16 and output.equal(expected)
    gradients = [
        torch.autograd.grad(maps.square().sum(), [images, conv.weight])
        for maps, conv in ((output, fast), (expected, plain))
    ]
    torch.testing.assert_close(*gradients)
