"""Moves the pixel work of a training pipeline from the loader's workers to the model's device.

The workers still draw the random numbers and move the boxes, so a seed gives the same samples.
"""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.datasets.transforms import PackDetInputs, RandomFlip
from mmengine.dataset import Compose, pseudo_collate
from torch.utils.data import DataLoader, Dataset

from rsdet_plugins.compat.edits import is_plain, user_methods
from rsdet_plugins.datasets.augmenting import RandomHSV, RandomWarp, Sample
from rsdet_plugins.datasets.batch_painting import PlannedImage, paint_batch
from rsdet_plugins.datasets.unlabelled import PackPartlyLabelled

logger = logging.getLogger("rsdet")


class _NeedsPixelsError(Exception):
    """Says which part of the loader would miss the pixels."""


class _PlanImage:
    """Stands for a pipeline's steps from `RandomWarp` on, and gives a plan as `inputs`."""

    def __init__(self, steps: Sequence[Any]) -> None:
        self.warp, *self.later_steps, self.pack = steps
        allowed = [RandomHSV, RandomFlip]
        for step in self.later_steps:
            if not is_plain(step, *allowed):
                raise _NeedsPixelsError(f"{_name(step)} follows RandomWarp")
            allowed.remove(type(step))  # a plan has room for one of each
        if not is_plain(self.pack, PackDetInputs, PackPartlyLabelled):
            raise _NeedsPixelsError(f"the pipeline ends with {_name(self.pack)}")

    def __call__(self, results: Sample) -> Sample:
        results, frame = self.warp.plan(results)
        # RandomFlip reads the image's size from its array. One without channels costs nothing.
        results["img"] = np.empty((*results["img_shape"], 0), np.uint8)
        hsv_table = flip = None
        for step in self.later_steps:
            if isinstance(step, RandomHSV):
                hsv_table = step.draw_table()
            else:
                results = step(results)
                flip = results["flip_direction"]
        return self.pack(results) | dict(inputs=PlannedImage.of(frame, hsv_table, flip))


def _name(step: Any) -> str:
    return getattr(step, "__name__", type(step).__name__)


def _planning_copy(dataset: Any) -> Any:
    """Shares everything with `dataset` but the list of its pipeline's steps."""
    if user_methods(dataset) & {"__getitem__", "prepare_data"}:
        raise _NeedsPixelsError(f"{_name(dataset)} prepares samples in its own way")
    planning = copy.copy(dataset)
    if hasattr(dataset, "dataset"):
        planning.dataset = _planning_copy(dataset.dataset)
    elif hasattr(dataset, "datasets"):
        planning.datasets = list(map(_planning_copy, dataset.datasets))
    else:
        steps = getattr(getattr(dataset, "pipeline", None), "transforms", [])
        warps = [index for index, step in enumerate(steps[:-1]) if is_plain(step, RandomWarp)]
        if not warps:
            raise _NeedsPixelsError("the pipeline has no unedited RandomWarp")
        planning.pipeline = Compose([*steps[: warps[-1]], _PlanImage(steps[warps[-1] :])])
    return planning


def report_staying_in_workers(reason: str) -> None:
    """Tells a user who asked for augmentation on the device. `reason` follows "because"."""
    logger.info(f"Augmentation stays in the loader's workers, because {reason}.")


def planning_dataset(loader: DataLoader) -> Dataset:
    """The loader's dataset with plans for images; or as it is, and then the log says why."""
    try:
        if getattr(loader.collate_fn, "func", loader.collate_fn) is not pseudo_collate:
            raise _NeedsPixelsError("the loader has a collate_fn of its own")
        return _planning_copy(loader.dataset)
    except _NeedsPixelsError as reason:
        report_staying_in_workers(str(reason))
        return loader.dataset


def with_painted_images(batch: dict[str, Any], device: torch.device) -> dict[str, Any]:
    """A batch of a `planning_dataset`, with its images painted on `device`."""
    return batch | dict(inputs=paint_batch(batch["inputs"], device))
