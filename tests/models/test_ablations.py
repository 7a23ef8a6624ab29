import numpy as np
import pytest
import torch
from mmengine.registry import MODELS
from support import build_model, random_boxes, training_batch

from rsdet_plugins.engine.config import load_config, shipped_configs
from rsdet_plugins.ops import riroi_align_rotated, roi_align_rotated

RSDB = sorted(path.stem for path in shipped_configs().glob("rsdb_net/ablations/[!_]*.py"))
DETR = sorted(path.stem for path in shipped_configs().glob("msrs_detr/**/*.py"))


def architecture(name):
    return name.removesuffix("_dota").removesuffix("_hrsc").removesuffix("_shiprs")


def test_the_papers_ablations_are_all_there():
    assert [sum(name.endswith(data) for name in RSDB) for data in ("dota", "hrsc")] == [17, 14]
    assert sum(name.startswith("rtdetr_") for name in DETR) == 2 * 6


@pytest.fixture
def quick_start(monkeypatch):
    """Drawing a billion random numbers would take minutes. A short run, repeated, will do."""
    noise = torch.randn(100_003, generator=torch.Generator().manual_seed(0))

    def fill(tensor, *args, **kwargs):
        flat = tensor.detach().view(-1)
        for part in flat.split(len(noise)):
            part.copy_(noise[: len(part)] * (0.5 * tensor[0].numel() ** -0.5))
        return tensor

    for name in ("kaiming_uniform_", "kaiming_normal_"):
        monkeypatch.setattr(torch.nn.init, name, fill)


def parts_in_name(name):
    """The classes that an ablation's name promises, and those that it rules out."""
    if name in RSDB:
        backbone, neck, head, _ = name.split("_")
        return {
            {"r50": "ResNet", "swin": "SwinTransformer", "stc": "STCBackbone"}[backbone]: True,
            "FCCM": backbone == "stc",
            {"fpn": "FPN", "fpn-p0": "FPNP0", "efpn": "eFPN"}[neck]: True,
            "MRoI": head == "rcf",
            "RiRoIAlignRotated": head == "redet",
            "StandardRoIHead": head == "faster-rcnn",
        }
    model = name.split("_")[1] if name.startswith("rtdetr_") else name.split("_")[0]
    if model.startswith(("msrs-detr", "ships-nano")):
        is_pretrained = model in ("ships-nano", "msrs-detr-obb-nano-fine")
        model = "timm-etb" if is_pretrained else "fatnet-etb"
        model += "" if "nano" in name else "-s2"
    has = set(model.split("-"))
    is_timm = bool(has & {"timm", "hgnetv2", "r101"})
    return {
        "C2fFATNet": "fatnet" in has,
        "TimmBackbone": is_timm,
        "ResNetVD": not is_timm and "fatnet" not in has,
        "ETB": "etb" in has,
        "AIFI": "etb" not in has,
        "S2CCFF": "s2" in has,
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", RSDB + DETR)
def test_each_config_builds_what_its_name_says_and_takes_a_step(name, in_scope, quick_start):
    cfg = load_config(name)
    is_first = name == next(
        other for other in RSDB + DETR if architecture(other) == architecture(name)
    )
    if name in RSDB:
        stages = cfg.model.train_cfg.rcnn
        for stage in stages if isinstance(stages, list) else [stages]:
            stage.sampler.num = 8
    model = MODELS.build(cfg.model)
    built = {type(module).__name__ for module in model.modules()}
    assert {part: part in built for part in parts_in_name(name)} == parts_in_name(name)
    if not is_first:
        return
    boxes = random_boxes(np.random.default_rng(0), 2, 50)
    if cfg.train_dataloader.dataset.get("horizontal"):
        boxes = np.hstack([boxes[:, :2], boxes[:, :2] + 12])
    batch = model.data_preprocessor(training_batch([boxes], (64, 64)), True)
    model.parse_losses(model(**batch, mode="loss"))[0].backward()
    learning = [p for p in model.parameters() if p.requires_grad]
    assert all(p.grad is not None and p.grad.sum().isfinite() for p in learning)
    before = learning[-1].clone()
    torch.optim.SGD(learning, 1).step()
    assert not torch.equal(before, learning[-1])


def test_the_roi_transformer_row_is_mmrotates_own_model(quick_start):
    ours, stock = (
        build_model(name) for name in ("r50_fpn_roi-trans_dota", "roi-trans_r50_1x_dota")
    )
    stock.load_state_dict(ours.state_dict())
    batch = training_batch([random_boxes(np.random.default_rng(0), 3, 60)])
    losses = []
    for model in (ours, stock):
        torch.manual_seed(0)
        with torch.no_grad():
            losses.append(
                model.parse_losses(model(**model.data_preprocessor(batch, True), mode="loss"))[1]
            )
    torch.testing.assert_close(*losses)


def test_rotation_invariant_pooling_turns_the_channels_as_redet_defines(device):
    torch.manual_seed(0)
    features = torch.randn(1, 8, 20, 20, device=device)
    rois = torch.tensor([[0, 10, 10, 9, 4, angle] for angle in (0, 0.4, -1.2, 2.0)], device=device)
    plain = roi_align_rotated(features, rois, 3, 1, 2, aligned=False, clockwise=True)
    ours = riroi_align_rotated(features, rois, 3, 1, 2, 4, clockwise=True)
    for row, angle in enumerate(rois[:, 5].tolist()):
        steps, fraction = divmod(angle * 4 / (2 * np.pi), 1)
        for channel in range(8):
            near, far = (channel // 4 * 4 + (channel - int(steps) + k) % 4 for k in (0, 1))
            expected = (1 - fraction) * plain[row, near] + fraction * plain[row, far]
            torch.testing.assert_close(ours[row, channel], expected)
