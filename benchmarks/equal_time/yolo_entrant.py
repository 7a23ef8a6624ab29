"""Ultralytics' YOLO26n-obb from scratch, with its own augmentation and our clock and scorer."""

import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from mmengine.config import Config
from stopwatch import now, rate_share

from rsdet_plugins.analysis.labelled import open_scenes
from rsdet_plugins.engine.precision import fastest_precision

sys.path.append(str(Path(__file__).parents[1] / "peers"))
from yolo_obb import import_yolo, run_in_bf16, score, write_yolo_folder


def _in_our_precision(trainer: Any) -> None:
    if trainer.device.type == "cpu" and fastest_precision(trainer.device) == "bf16":
        run_in_bf16(trainer.model)


def train_and_score(cfg: Config, size: int, minutes: float) -> dict[str, float]:
    """As in `entrants`. Images are resized to `size` px, in training and in testing."""
    out = Path(cfg.work_dir).resolve()
    ultralytics = import_yolo(out)
    from ultralytics.engine import trainer as trainer_module

    trainer_module.time = SimpleNamespace(time=now)  # the clock of its `time` limit
    threads, steps = torch.get_num_threads(), []

    def before_step(trainer: Any) -> None:
        torch.set_num_threads(threads)
        steps.append((now() - trainer.train_time_start) / (60 * minutes))
        for group in trainer.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * rate_share(steps[-1])

    model = ultralytics.YOLO("yolo26n-obb.yaml")
    model.add_callback("on_pretrain_routine_end", _in_our_precision)
    model.add_callback("on_train_batch_start", before_step)
    train: Mapping[str, Any] = open_scenes(cfg, "train_dataloader", None)
    with_ships = {name: objects for name, objects in train["truth"].items() if len(objects)}
    model.train(
        data=write_yolo_folder(train["scenes"], with_ships, out / "data"),
        # By default it adds up 64 images for an update, which leaves a short run too few.
        **dict(time=minutes / 60, batch=4, nbs=4, optimizer="AdamW", lr0=2e-3, warmup_epochs=0),
        **dict(imgsz=size, flipud=0.5, close_mosaic=0, cache="ram", pretrained=False),
        **dict(project=out, name="run", exist_ok=True, val=False, plots=False),
    )
    shutil.rmtree(out / "data")
    test = open_scenes(cfg, "test_dataloader", None)
    trained = ultralytics.YOLO(out / "run" / "weights" / "last.pt")
    return dict(images_seen=4 * len(steps), **score(trained, test["scenes"], test["truth"], size))
