"""Our jobs of `make bench-gpu`, through the interfaces that users call."""

import logging
import os
import sys
import tempfile
import time
from typing import Any

import numpy as np
import torch
from clock import FOLDER, ON_GPU, Clock, pictures, repeat, serve, time_runner
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import MODELS, DefaultScope

from rsdet_plugins import Detector
from rsdet_plugins.engine import config
from rsdet_plugins.engine.runner import build_runner
from rsdet_plugins.formats.dota import CLASSES

TWO_STAGE = ("roi-trans", "rsdb-net", "rsdb-net_512")
_WEIGHTS = dict(cnn_weights=None, swin_weights=None, cnn=dict(frozen_stages=1, norm_eval=True))


def _shipped(name: str, data: str = "hrsc") -> Config:
    cfg = config.load_config(name, None, str(FOLDER / data), tempfile.mkdtemp())
    if "rsdb" in name:
        cfg.model.backbone.update(_WEIGHTS)
    return cfg


def _write_model(name: str, cfg: Config, classes: list[str]) -> None:
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope("mmrotate"):
        model = MODELS.build(cfg.model)
    if name in TWO_STAGE:
        model.init_weights()
        for head in model.roi_head.bbox_head:
            head.fc_cls.bias.data[-1] = 6  # as in a trained model, most RoIs are background
    meta = dict(cfg=cfg.pretty_text, dataset_meta=dict(classes=classes))
    torch.save(dict(state_dict=dict(model.state_dict()), meta=meta), FOLDER / f"{name}.pth")
    (FOLDER / f"{name}.py").write_text(cfg.pretty_text)


def prepare(name: str) -> None:
    """Writes an untrained model. The two-stage ones have MMRotate's own recipe, for both sides."""
    if name not in TWO_STAGE:
        return _write_model(name, _shipped(name), ["ship"])
    cfg = config.stock_config("roi_trans/roi-trans-le90_r50_fpn_1x_dota.py")
    cfg.model.backbone.init_cfg = None
    if name.startswith("rsdb-net"):
        cfg.model = _shipped("rsdb-net_1x_dota").model
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    cfg.optim_wrapper.optimizer.lr = 1e-7  # so that the timed steps leave the scores as they are
    cfg.train_dataloader.num_workers = 4
    for loader in (cfg.train_dataloader, cfg.test_dataloader):
        places = dict(ann_file="annfiles/", data_prefix=dict(img_path="images/"))
        loader.dataset.update(places, data_root=str(FOLDER / "tiles"))
    if name.endswith("512"):
        cfg.test_dataloader.dataset.pipeline[1].scale = (512, 512)
    _write_model(name, cfg, list(CLASSES))


def train(name: str, variant: str = "default") -> None:
    if name in TWO_STAGE:
        cfg = config.load_config(str(FOLDER / f"{name}.py"), None, None, tempfile.mkdtemp())
    else:
        cfg = _shipped(name)
        config.set_validation(cfg, "none")
        cfg.default_hooks.checkpoint.save_best = None
    cfg.default_hooks.checkpoint.interval = 1000
    cfg.default_hooks.speed.compile = variant == "compile"
    if variant in ("one_worker", "augment_on_device"):
        cfg.train_dataloader.num_workers = 1
        cfg.default_hooks.speed.augment_on_device = variant == "augment_on_device"
    time_runner(build_runner(cfg), compiles=variant == "compile")


def crowded(name: str) -> None:
    """Steps in which every other batch has 2,000 objects on each tile, for their memory."""
    cfg = _shipped(name, "tiles")
    cfg.train_dataloader.dataset.update(
        split=None, tiling=None, ann_file="annfiles/", data_prefix=dict(img_path="images/")
    )
    cfg.train_dataloader.num_workers = 4

    class Crowds(Hook):
        def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
            if runner.iter % 2:
                return
            for sample in data_batch["data_samples"]:
                objects, side = sample.gt_instances, sample.img_shape[0]
                low, high = (0, 0, 8, 4, -1.5), (side, side, 30, 10, 1.5)
                boxes = type(objects.bboxes)(np.random.uniform(low, high, (2000, 5)))
                sample.gt_instances = type(objects)(bboxes=boxes, labels=torch.zeros(2000).long())

    runner = build_runner(cfg)
    runner.register_hook(Crowds())
    time_runner(runner, warm_up=10, steps=4)


def whole_run(name: str) -> None:
    """Times whole epochs, each with its validation and its checkpoints."""
    runner = build_runner(_shipped(name))
    runner.keep_results("val", out_dir=f"{runner.work_dir}/val", defer_files=True)  # as train does

    class Epochs(Hook):
        clock: Clock | None = None
        in_steps = 0.0

        def before_train_epoch(self, runner: Any) -> None:
            if self.clock is None:
                # An epoch's short last batch has a shape of its own, so its graph is recorded in
                # the third epoch. That happens once in a run, and belongs to the warm-up.
                self.clock = Clock(warm_up=4, steps=4)
            else:
                self.clock.row["steps_ms"] = 1000 * self.in_steps / self.clock.steps
                self.clock.tick()
            self.began = time.perf_counter()

        def after_train_iter(self, runner: Any, batch_idx: int, **_: Any) -> None:
            assert self.clock is not None
            if self.end_of_epoch(runner.train_dataloader, batch_idx):
                if ON_GPU:
                    torch.cuda.synchronize()
                if 0 <= self.clock.count - self.clock.warm_up < self.clock.steps:
                    self.in_steps += time.perf_counter() - self.began

    runner.register_hook(Epochs(), "HIGHEST")
    runner.train()


def _detector(name: str, variant: str) -> Detector:
    model = name if name == "ships-nano" else FOLDER / f"{name}.pth"
    # The stock side also returns every box from a score of 0.05.
    return Detector(model, 0.05 if name in TWO_STAGE else 0.5, compile=variant == "compile")


def predict(name: str, side: str, variant: str = "default") -> None:
    detector, images = _detector(name, variant), pictures(int(side))
    repeat(lambda: detector(next(images)), steps=100, compiles=variant == "compile")


def predict_batch(name: str, side: str, count: str) -> None:
    backend, images = _detector(name, "default").backend, pictures(int(side))
    repeat(lambda: backend([next(images) for _ in range(int(count))]), warm_up=5, steps=10)


def scene(name: str, tiles_a_side: str) -> None:
    """A scene in memory, joined from 1,024 px tiles."""
    images, count, detector = pictures(1024), int(tiles_a_side), _detector(name, "default")
    whole = np.vstack([np.hstack([next(images) for _ in range(count)]) for _ in range(count)])
    repeat(lambda: detector(whole), warm_up=4, steps=5)


if __name__ == "__main__":
    if sys.argv[-1] == "eager":
        os.environ.update(RSDET_CUDA_GRAPHS="0", RSDET_TRITON="0")
    logging.getLogger("rsdet").setLevel(logging.DEBUG)
    logging.getLogger("rsdet").addHandler(logging.StreamHandler())
    if sys.argv[1] == "prepare":
        prepare(sys.argv[2])
    else:
        serve(
            {
                job.__name__: job
                for job in (train, crowded, whole_run, predict, predict_batch, scene)
            }
        )
