"""The leaderboard's models that train through rsdet. All get the same crops and schedule."""

from collections.abc import Callable
from pathlib import Path

from mmengine.config import Config

from rsdet_plugins.engine import running
from rsdet_plugins.engine.config import load_config, stock_config

FINE = "msrs-detr-obb-nano-fine_hrsc"


def _adamw(cfg: Config, rate: float, batch_size: int) -> None:
    cfg.optim_wrapper.optimizer = dict(type="AdamW", lr=rate, weight_decay=0.05)
    cfg.optim_wrapper.clip_grad.max_norm = 35
    cfg.train_dataloader.batch_size = batch_size


def use_imagenet_backbone(cfg: Config) -> None:
    """That of `msrs-detr-obb-nano-fine_hrsc`, with its pixel statistics and its rate."""
    fine = load_config(FINE)
    cfg.model.update(data_preprocessor=fine.model.data_preprocessor)
    cfg.model.backbone = fine.model.backbone
    cfg.optim_wrapper.paramwise_cfg = fine.optim_wrapper.paramwise_cfg


def ours(cfg: Config) -> None:
    """The model of `msrs-detr-obb-nano-fine_hrsc`, with this dataset's numbers of queries."""
    use_imagenet_backbone(cfg)
    cfg.model.bbox_head.box_grid = load_config(FINE).model.bbox_head.box_grid


def ours_from_scratch(cfg: Config) -> None:
    """The dataset's config has the nano already."""


def rtmdet_r(cfg: Config) -> None:
    """MMRotate's tiny one. Its EMA is left out, as it would lag far behind in so short a run."""
    cfg.model = load_config("rtmdet-r-tiny_scratch_3x_dota").model
    cfg.optim_wrapper.paramwise_cfg.bypass_duplicate = True  # its levels share their kernels
    _adamw(cfg, rate=1e-3, batch_size=4)


def oriented_rcnn(cfg: Config) -> None:
    """With ResNet-18, half the widths and fewer RoIs, which give it more steps."""
    model = stock_config("oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py").model
    model.backbone.depth = 18
    model.backbone.init_cfg.checkpoint = "timm://resnet18.tv_in1k"
    model.neck.update(in_channels=[64, 128, 256, 512], out_channels=128)
    model.rpn_head.update(in_channels=128, feat_channels=128)
    model.roi_head.bbox_roi_extractor.out_channels = 128
    model.roi_head.bbox_head.update(in_channels=128, fc_out_channels=512)
    model.train_cfg.rpn.allowed_border = -1  # on a small crop most anchors cross the edge
    model.train_cfg.rpn_proposal.update(nms_pre=500, max_per_img=500)
    model.train_cfg.rcnn.sampler.num = 128
    model.test_cfg.rpn.update(nms_pre=1000, max_per_img=1000)
    model.test_cfg.rcnn.score_thr = 0.01
    cfg.model = model
    _adamw(cfg, rate=3e-4, batch_size=4)


def train_and_score(
    cfg: Config, entrant: Callable[[Config], None], minutes: float
) -> dict[str, float]:
    """The number of images that the entrant has seen in that time, and its scores."""
    entrant(cfg)
    cfg.custom_hooks[0].minutes = minutes
    trained = running.train(cfg)
    checkpoint = Path(cfg.work_dir, f"epoch_{trained.epoch}.pth")
    tester = running.ready_to_test(cfg, str(checkpoint))
    tester.test()
    seen = trained.iter * cfg.train_dataloader.batch_size
    return dict(images_seen=seen, **tester.test_evaluator.metrics[0].scores.mean)
