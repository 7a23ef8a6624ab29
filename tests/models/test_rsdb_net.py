import pytest
import timm
import torch
from mmdet.testing import demo_mm_inputs
from mmengine import ConfigDict
from mmrotate.registry import MODELS
from mmrotate.structures import RotatedBoxes
from safetensors.torch import save_file
from torch.nn.functional import interpolate

from rsdet_plugins.engine.config import load_config
from rsdet_plugins.engine.precision import set_precision
from rsdet_plugins.errors import InputError
from rsdet_plugins.models import MRPN, MRoI, STCBackbone, eFPN

pytestmark = pytest.mark.usefixtures("in_scope")
RESNET, SWIN = "resnet50.tv_in1k", "swin_tiny_patch4_window7_224.ms_in1k"


def count(*modules):
    return sum(parameter.numel() for module in modules for parameter in module.parameters())


def batch(*ships_by_image):
    data = demo_mm_inputs(
        len(ships_by_image), (3, 96, 160), num_items=list(map(len, ships_by_image))
    )
    for sample, ships in zip(data["data_samples"], ships_by_image, strict=True):
        sample.gt_instances.bboxes = RotatedBoxes(torch.tensor(ships).reshape(-1, 5))
        sample.gt_instances.labels = torch.zeros(len(ships), dtype=torch.long)
    return data


SHIPS = [(40.0, 40, 36, 12, 0.6), (90, 50, 100, 40, -0.4)]


def total_loss(model, data):
    return model.parse_losses(model(**model.data_preprocessor(data, True), mode="loss"))[0]


def test_parameter_counts():
    model = MODELS.build(load_config("rsdb-net_1x_dota").model)
    parts = [*model.backbone.children(), model.neck, model.rpn_head, *model.roi_head.bbox_head]
    expected = [23_508_032, 27_520_698, 2_091_840, 5_090_304, 725_519, 13_917_205, 16_939_355]
    assert [count(part) for part in parts] == expected
    assert count(model) == 89_792_953
    assert sum(p.numel() for p in model.parameters() if p.requires_grad) == 89_567_609
    assert count(MODELS.build(load_config("rsdb-net_3x_hrsc").model)) == 89_692_503


def test_every_trainable_parameter_of_the_pretrained_model_gets_a_gradient(device):
    torch.manual_seed(0)
    model = MODELS.build(load_config("rsdb-net_cpu_hrsc").model).to(device)
    model.init_weights()
    model.train()
    total_loss(model, batch(SHIPS, SHIPS)).backward()
    starved = [
        name
        for name, p in model.named_parameters()
        if p.requires_grad and (p.grad is None or not p.grad.any() or not p.grad.isfinite().all())
    ]
    assert starved == []
    assert model.backbone.fccms[0].bn.training
    assert not model.backbone.cnn.layer3[0].bn1.training


@torch.no_grad()
def test_each_branch_gives_timms_features():
    backbone = STCBackbone()
    backbone.init_weights()
    backbone.eval()
    # At 224 px timm leaves out the last stage's shift, as that is a single window.
    images = torch.randn(1, 3, 448, 448, generator=torch.Generator().manual_seed(0))
    options = dict(pretrained=True, features_only=True)
    cnn = timm.create_model(RESNET, **options).eval()(images)[1:]
    torch.testing.assert_close(list(backbone.cnn(images)), cnn, atol=1e-4, rtol=1e-4)

    swin = timm.create_model(SWIN, img_size=448, **options).eval()(images)
    normed = [torch.layer_norm(x, x.shape[-1:]).permute(0, 3, 1, 2) for x in swin]
    assert not torch.allclose(backbone(images)[0], normed[0], atol=0.1)
    for fccm in backbone.fccms:
        fccm.bn.weight.zero_()
    torch.testing.assert_close(list(backbone(images)), normed, atol=1e-3, rtol=1e-3)


def test_weights_from_local_files(tmp_path):
    resnet = timm.create_model("resnet18")
    swin = timm.create_model(SWIN, embed_dim=8, depths=(1, 1, 1, 1), num_heads=(1, 1, 1, 1))
    torch.save(resnet.state_dict(), tmp_path / "cnn.pth")
    save_file(swin.state_dict(), tmp_path / "swin.safetensors")
    narrow = dict(embed_dims=8, depths=(1, 1, 1, 1), num_heads=(1, 1, 1, 1))
    files = str(tmp_path / "cnn.pth"), str(tmp_path / "swin.safetensors")
    backbone = STCBackbone(dict(depth=18), narrow, *files)
    backbone.init_weights()
    assert backbone.cnn.layer4[1].conv2.weight.equal(resnet.layer4[1].conv2.weight)
    expected = swin.layers[3].blocks[0].attn.qkv.weight
    assert backbone.swin.stages[3].blocks[0].attn.w_msa.qkv.weight.equal(expected)

    start = dict(type="Pretrained", checkpoint=f"timm://{files[1]}")
    stock = MODELS.build(ConfigDict(type="mmdet.SwinTransformer", init_cfg=start, **narrow))
    stock.init_weights()
    assert stock.stages[0].downsample.reduction.weight.equal(
        backbone.swin.stages[0].downsample.reduction.weight
    )
    with pytest.raises(InputError, match="do not fit this ResNet"):
        STCBackbone(dict(depth=34), narrow, *files).init_weights()
    with pytest.raises(InputError, match="no such weights file"):
        STCBackbone(dict(depth=18), narrow, "missing.pth").init_weights()


def test_pyramid_sizes_for_an_odd_image():
    neck = eFPN([2, 3, 4, 5], 6)
    sizes = [(25, 19), (13, 10), (7, 5), (4, 3)]
    levels = neck([torch.ones(1, 2 + i, *size) for i, size in enumerate(sizes)])
    assert [level.shape[1:] for level in levels] == [(6, *s) for s in [(50, 38), *sizes, (2, 2)]]


def test_upsampling_starts_bilinear():
    neck = eFPN([3] * 4, 3)
    neck.init_weights()
    coarse = torch.randn(1, 3, 5, 6)
    expected = interpolate(coarse, (9, 11), mode="bilinear", align_corners=True)
    torch.testing.assert_close(neck.upsamples[0].deconv(coarse)[..., :9, :11], expected)


@pytest.mark.parametrize("default_scope", ["mmdet"])
def test_mrpn_couples_its_branches_or_is_a_plain_rpn():
    levels = [torch.randn(1, 8, side, side) for side in (8, 4)]
    head = MRPN(8, feat_channels=8, start_level=1)
    (scores,), (deltas,) = head(levels)
    assert scores.shape[2:] == (4, 4)
    assert torch.autograd.grad(scores.sum(), head.reg_branch.weight, retain_graph=True)[0].any()
    assert torch.autograd.grad(deltas.sum(), head.cls_branch.weight)[0].any()

    plain = MRPN(8, feat_channels=8, coupled=False)
    stock = MODELS.build(dict(type="mmdet.RPNHead", in_channels=8, feat_channels=8))
    stock.load_state_dict(plain.state_dict())
    torch.testing.assert_close(plain(levels), stock(levels))


@pytest.mark.parametrize("fused", [True, False])
def test_mroi_scores_see_the_box_branch_only_if_fused(fused):
    torch.manual_seed(0)
    coder = dict(type="DeltaXYWHTRBBoxCoder")
    losses = dict(loss_cls=dict(type="mmdet.CrossEntropyLoss"), loss_bbox=dict(type="mmdet.L1Loss"))
    head = MRoI(16, fused, in_channels=4, num_classes=3, bbox_coder=coder, **losses)
    scores, deltas = head(torch.randn(5, 4, 7, 7))
    assert (scores.shape, deltas.shape) == ((5, 4), (5, 15))
    assert torch.autograd.grad(scores.sum(), head.reg_convs[1].conv.weight)[0].any() == fused
    assert head(torch.zeros(0, 4, 7, 7))[1].shape == (0, 15)


@pytest.mark.parametrize("part", ["backbone", "neck", "rpn_head", "roi_head", "mroi"])
def test_each_module_works_beside_stock_parts(part):
    ours = load_config("rsdb-net_narrow_demo").model
    model = load_config("roi-trans_r50_1x_dota").model
    model.backbone.update(depth=18, base_channels=16, init_cfg=None)
    model.neck.update(in_channels=[16, 32, 64, 128], out_channels=32)
    model.rpn_head.update(in_channels=32, feat_channels=32)
    model.update(train_cfg=ours.train_cfg, test_cfg=ours.test_cfg)
    for pool, head in zip(model.roi_head.bbox_roi_extractor, model.roi_head.bbox_head, strict=True):
        pool.out_channels, head.in_channels, head.fc_out_channels = 32, 32, 32
    ours.rpn_head.start_level, ours.roi_head.featmap_strides = 0, [4, 8, 16, 32]
    if part == "mroi":
        model.roi_head.bbox_head[1].type = "MRoI"
    else:
        model[part] = ours[part]
    if part == "neck":
        model.rpn_head.anchor_generator.strides = [2, 4, 8, 16, 32, 64]
        for pool in model.roi_head.bbox_roi_extractor:
            pool.update(featmap_strides=[2, 4, 8, 16, 32], finest_scale=28)
    detector = MODELS.build(model)
    detector.init_weights()
    assert total_loss(detector, batch(SHIPS)).isfinite()
    with torch.no_grad():
        assert detector.eval().test_step(batch([]))[0].pred_instances.bboxes.shape[1] == 5


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_reaches_networks_but_not_geometry(device, precision):
    model = MODELS.build(load_config("rsdb-net_narrow_demo").model).to(device)
    model.init_weights()
    set_precision(model, precision)
    features, geometry = set(), set()
    model.neck.register_forward_hook(lambda _, args, levels: features.add(levels[0].dtype))
    for pool in model.roi_head.bbox_roi_extractor:
        pool.register_forward_pre_hook(lambda _, args: geometry.add(args[1].dtype))
    for head in (model.rpn_head, *model.roi_head.bbox_head):
        head.loss_bbox.register_forward_pre_hook(lambda _, args: geometry.add(args[0].dtype))

    for data in (batch(SHIPS, []), batch([], [])):
        model.zero_grad()
        total_loss(model, data).backward()
        assert all(p.grad.isfinite().all() for p in model.parameters())  # DDP needs them all
    with torch.no_grad():
        geometry.add(model.eval().test_step(batch([]))[0].pred_instances.bboxes.dtype)
    assert features == {torch.bfloat16 if precision == "bf16" else torch.float16}
    assert geometry == {torch.float32}
    assert model.neck.upsamples[0].conv.weight.is_contiguous(memory_format=torch.channels_last)
