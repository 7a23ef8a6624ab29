"""Augmentation for imagery of about 10 m a pixel, of which little is labelled."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS
from numpy import random  # the training loop seeds it for each sample

from rsdet_plugins.datasets.sensors import coarsened, log_uniform
from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.images import cv2

Sample = dict[str, Any]
# Lengths are in the coarse sensor's own pixels.
LABEL_MARGIN = 2.5  # people outline a blurred ship this much larger than it is
_SHORTEST_SHIP = 4


class ForSources(BaseTransform):
    """One of `RandomWarp`'s `each_part` steps, for the named `sources` of a `MixedDataset`."""

    def __init__(self, sources: Sequence[str]) -> None:
        self.sources = sources

    @abstractmethod
    def changes(self, sample: Sample) -> Sample:
        """The entries to replace. The sample itself must stay as it is."""

    def transform(self, results: Sample) -> Sample:
        if "zoom" not in results or results["gt_bboxes"].size(-1) != 5:
            raise InputError(
                f"{type(self).__name__} belongs in the each_part of a RandomWarp of rotated boxes."
            )
        return results | self.changes(results) if results["source"] in self.sources else results


@TRANSFORMS.register_module()
class Coarsen(ForSources):
    """Makes fine imagery look like a coarse scene that has been enlarged, and labels it like one.

    Boxes grow by the margin that people leave at that blur. Objects that become too short to tell
    are ignored.

    Args:
        sources: The names of the `MixedDataset`'s sources whose images are changed.
        enlargement: The range of a coarse pixel's side, in the frame's pixels.
    """

    def __init__(self, sources: Sequence[str], enlargement: Sequence[float] = (2.2, 3.4)) -> None:
        super().__init__(sources)
        self.enlargement = enlargement

    def changes(self, sample: Sample) -> Sample:
        pixel = log_uniform(*self.enlargement)
        boxes = sample["gt_bboxes"].numpy().copy()
        is_too_short = boxes[:, 2:4].max(1) < _SHORTEST_SHIP * pixel
        boxes[:, 2:4] += LABEL_MARGIN * pixel
        return dict(
            img=coarsened(sample["img"], pixel),
            gt_bboxes=type(sample["gt_bboxes"])(boxes),
            gt_ignore_flags=sample["gt_ignore_flags"] | is_too_short,
        )


def _cloud_opacity(side: int) -> np.ndarray:
    """(side, side, 1): a ragged blob that fades to nothing before the edges."""
    lumps = sum(
        cv2.resize(random.normal(0, 1.2 / cells, (cells, cells)), (side, side)) for cells in (5, 11)
    )
    y, x = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    heading, thinness = random.uniform(0, np.pi), log_uniform(1, 3)
    along = x * np.cos(heading) + y * np.sin(heading)
    across = (y * np.cos(heading) - x * np.sin(heading)) * thinness
    depth = 1 - np.hypot(along, across)
    return (random.uniform(0.8, 3) * depth.clip(0) * (depth + lumps)).clip(0, 1)[..., None]


@TRANSFORMS.register_module()
class DrawCloud(ForSources):
    """Draws a small cloud at a random place, unless an object is near. It is no ship.

    Args:
        sources: The names of the `MixedDataset`'s sources whose images get clouds.
        prob: The chance of a try.
        sides: The range of the cloud's extent, in the pixels of the source's own images.
    """

    def __init__(
        self, sources: Sequence[str], prob: float = 0.3, sides: Sequence[float] = (16, 64)
    ) -> None:
        super().__init__(sources)
        self.prob = prob
        self.sides = sides

    def changes(self, sample: Sample) -> Sample:
        height, width = sample["img"].shape[:2]
        side = round(sample["zoom"] * log_uniform(*self.sides))
        if random.rand() >= self.prob or not 0 < side < min(height, width):
            return {}
        left, top = random.randint(0, (width - side, height - side))
        boxes = sample["gt_bboxes"].numpy()
        distances = np.hypot(*(boxes[:, :2] - (left + side / 2, top + side / 2)).T)
        if (2 * distances < side + np.hypot(boxes[:, 2], boxes[:, 3])).any():
            return {}
        pixels = sample["img"].copy()
        patch = pixels[top : top + side, left : left + side]
        white = random.uniform(200, 255) - random.uniform(0, 12, 3)
        patch[:] = (patch + _cloud_opacity(side) * (white - patch)).round()
        return dict(img=pixels)
