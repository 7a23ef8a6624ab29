"""The DETR models' augmentation, for horizontal and for rotated boxes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS
from numpy import random  # the training loop seeds it for each sample

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.images import cv2
from rsdet_plugins.geometry.polygons import bounds_to_polygons, polygon_bounds

FILL = 114
_MIN_SIDE, _MIN_AREA_LEFT, _MIN_LENGTH_LEFT = 2, 0.1, 0.25
_PER_OBJECT = ("gt_bboxes_labels", "gt_ignore_flags")


def _moved(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return points @ matrix[:, :2].T + matrix[:, 2]


def _warp_horizontal(
    boxes: np.ndarray, matrix: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    corners = _moved(bounds_to_polygons(boxes).reshape(-1, 2), matrix)
    whole = polygon_bounds(corners.reshape(-1, 8))
    clipped = whole.clip(0, np.tile(size, 2))
    before, after = (bounds[:, 2:] - bounds[:, :2] for bounds in (whole, clipped))
    return clipped, (after > _MIN_SIDE).all(1) & (after.prod(1) > _MIN_AREA_LEFT * before.prod(1))


def _warp_rotated(
    boxes: np.ndarray, matrix: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A box that the frame cuts keeps its width and direction, and ends where its axis leaves."""
    zoom = np.sqrt(np.linalg.det(matrix[:, :2]))
    length, width = zoom * boxes[:, 2:4].max(1), zoom * boxes[:, 2:4].min(1)
    angle = boxes[:, 4] + np.arctan2(matrix[1, 0], matrix[0, 0])
    angle += (boxes[:, 2] < boxes[:, 3]) * np.pi / 2
    centre, axis = _moved(boxes[:, :2], matrix), np.stack([np.cos(angle), np.sin(angle)], 1)
    crossings = np.stack([-centre, size - centre]) / np.where(np.abs(axis) < 1e-9, 1e-9, axis)
    start = np.maximum(crossings.min(0).max(1), -length / 2)
    end = np.minimum(crossings.max(0).min(1), length / 2)
    cut = np.column_stack([centre + axis * (start + end)[:, None] / 2, end - start, width, angle])
    return cut, (end - start > np.maximum(_MIN_LENGTH_LEFT * length, _MIN_SIDE))


@TRANSFORMS.register_module()
class RandomWarp(BaseTransform):
    """Zooms, turns and shifts an image into a frame of `size` (width, height), in one resampling.

    `zoom` is a uniform range, or (least, likeliest, most) on a log scale.
    `shift` is a share of the frame. `turn` is "none", "right_angles", or "any" for rotated boxes.
    With chance `mosaic`, four images share the frame. With chance `focus`, an image is placed to
    show one of its objects; if it is not, and `roam` is set, any part of it may show.
    `stages` holds later settings, each with the `epoch` from which it applies, counted from 1.
    """

    def __init__(
        self,
        size: Sequence[int],
        zoom: Sequence[float] = (0.5, 1.5),
        shift: float = 0.1,
        turn: str = "none",
        mosaic: float = 0,
        focus: float = 0,
        roam: bool = False,
        stages: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self.first: dict[str, Any] = dict(size=size, zoom=zoom, shift=shift, turn=turn)
        self.first |= dict(mosaic=mosaic, focus=focus, roam=roam)
        self.stages = sorted(stages, key=lambda stage: stage.get("epoch", 0))
        for stage in self.stages:
            if "epoch" not in stage or stage.keys() - {"epoch", *self.first}:
                raise InputError(f"A stage takes epoch and any of {', '.join(self.first)}: {stage}")
        for stage in (self.first, *self.stages):
            if stage.get("turn", turn) not in ("none", "right_angles", "any"):
                raise InputError(f"turn is {stage['turn']!r}; use none, right_angles or any.")
        self.set_epoch(0)

    def set_epoch(self, finished_epochs: int) -> None:
        self.now = dict(self.first)
        for stage in self.stages:
            if stage["epoch"] <= finished_epochs + 1:
                self.now |= stage

    def _matrix(self, sample: Mapping[str, Any], size: np.ndarray) -> np.ndarray:
        turns = {"none": 0, "right_angles": random.randint(4) / 4, "any": random.rand()}
        angle, zooms = 2 * np.pi * turns[self.now["turn"]], self.now["zoom"]
        zoom = (
            random.uniform(*zooms) if len(zooms) == 2 else np.exp(random.triangular(*np.log(zooms)))
        )
        linear = zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        extent, centres = np.array(sample["img"].shape[1::-1]), sample["gt_bboxes"].centers.numpy()
        source = extent / 2
        target = size * (0.5 + random.uniform(-1, 1, 2) * self.now["shift"])
        if len(centres) and random.rand() < self.now["focus"]:
            source, target = (
                centres[random.randint(len(centres))],
                size * random.uniform(0.2, 0.8, 2),
            )
        elif self.now["roam"]:
            source = source + random.uniform(-0.5, 0.5, 2) * (extent - size.min() / zoom).clip(0)
        return np.column_stack([linear, target - linear @ source])

    def _paste(
        self, sample: Mapping[str, Any], frame: np.ndarray, corner: np.ndarray, size: np.ndarray
    ) -> list[np.ndarray]:
        """Returns the boxes that are left, and their rows of `_PER_OBJECT`."""
        matrix, boxes = self._matrix(sample, size), sample["gt_bboxes"].numpy().astype(np.float64)
        is_rotated = boxes.shape[1] == 5
        if not is_rotated and (boxes.shape[1] != 4 or self.now["turn"] == "any"):
            raise InputError("RandomWarp takes rbox, or hbox unless it may turn by any angle.")
        # OpenCV counts from the first pixel's centre, and boxes from its corner.
        by_centres = np.column_stack([matrix[:, :2], _moved(np.full(2, 0.5), matrix) - 0.5])
        (left, top), (right, bottom) = corner, corner + size
        frame[top:bottom, left:right] = cv2.warpAffine(
            sample["img"], by_centres, tuple(size.tolist()), borderValue=(FILL,) * 3
        )
        boxes, is_kept = (_warp_rotated if is_rotated else _warp_horizontal)(boxes, matrix, size)
        boxes += [left, top, 0, 0, 0] if is_rotated else [left, top, left, top]
        return [column[is_kept] for column in (boxes, *(sample[key] for key in _PER_OBJECT))]

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        width, height = self.now["size"]
        samples, xs, ys = [results], [0, width], [0, height]
        if random.rand() < self.now["mosaic"]:
            if "draw_sample" not in results:
                raise InputError("A mosaic needs KeepInMemory earlier in the pipeline.")
            samples += [results["draw_sample"]() for _ in range(3)]
            xs, ys = ([0, int(side * random.uniform(0.3, 0.7)), side] for side in (width, height))
        frame = np.empty((height, width, 3), np.uint8)
        corners = np.stack(np.meshgrid(xs[:-1], ys[:-1]), -1).reshape(-1, 2)
        sizes = np.stack(np.meshgrid(np.diff(xs), np.diff(ys)), -1).reshape(-1, 2)
        parts = [
            self._paste(sample, frame, corner, size)
            for sample, corner, size in zip(samples, corners, sizes, strict=True)
        ]
        boxes, *columns = map(np.concatenate, zip(*parts, strict=True))
        results.update(zip(_PER_OBJECT, columns, strict=True))
        results["gt_bboxes"] = type(results["gt_bboxes"])(boxes.astype(np.float32))
        return results | dict(img=frame, img_shape=(height, width))


@TRANSFORMS.register_module()
class RandomHSV(BaseTransform):
    """Multiplies hue, saturation and value by random factors within 1 ± `gains`."""

    def __init__(self, gains: Sequence[float] = (0.015, 0.7, 0.4)) -> None:
        self.gains = np.array(gains)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        table = np.arange(256)[:, None] * (1 + random.uniform(-1, 1, 3) * self.gains)
        table[:, 0] %= 180
        table = table.clip(0, 255).astype(np.uint8)[None]
        hsv = cv2.LUT(cv2.cvtColor(results["img"], cv2.COLOR_BGR2HSV), table)
        return results | dict(img=cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR))
