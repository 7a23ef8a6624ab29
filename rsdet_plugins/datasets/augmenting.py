"""The DETR models' augmentation, for horizontal and for rotated boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from mmcv.transforms import BaseTransform, Compose
from mmengine.registry import TRANSFORMS
from numpy import random  # the training loop seeds it for each sample

from rsdet_plugins.datasets.frames import IDENTITY, Frame, Patch, moved, zoom_of
from rsdet_plugins.datasets.unlabelled import PER_BOX, PER_IMAGE, unlabelled_length
from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.images import cv2
from rsdet_plugins.geometry.polygons import bounds_to_polygons, polygon_bounds

FILL = 114
_MIN_SIDE = 2
_MIN_AREA_LEFT = 0.1
_MIN_LENGTH_LEFT = 0.25
Sample = dict[str, Any]


def _warp_horizontal(
    boxes: np.ndarray, matrix: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    corners = moved(bounds_to_polygons(boxes).reshape(-1, 2), matrix)
    whole = polygon_bounds(corners.reshape(-1, 8))
    clipped = whole.clip(0, np.tile(size, 2))
    before, after = (bounds[:, 2:] - bounds[:, :2] for bounds in (whole, clipped))
    return clipped, (after > _MIN_SIDE).all(1) & (after.prod(1) > _MIN_AREA_LEFT * before.prod(1))


def _warp_rotated(
    boxes: np.ndarray, matrix: np.ndarray, size: np.ndarray, whole_from: float
) -> tuple[np.ndarray, np.ndarray]:
    """A box that the frame cuts keeps its width and direction, and ends where its axis leaves."""
    zoom = zoom_of(matrix)
    length = zoom * boxes[:, 2:4].max(1)
    width = zoom * boxes[:, 2:4].min(1)
    angle = boxes[:, 4] + np.arctan2(matrix[1, 0], matrix[0, 0])
    angle += (boxes[:, 2] < boxes[:, 3]) * np.pi / 2
    centre = moved(boxes[:, :2], matrix)
    axis = np.stack([np.cos(angle), np.sin(angle)], 1)
    crossings = np.stack([-centre, size - centre]) / np.where(np.abs(axis) < 1e-9, 1e-9, axis)
    start = np.maximum(crossings.min(0).max(1), -length / 2)
    end = np.minimum(crossings.max(0).min(1), length / 2)
    stays_whole = end - start >= whole_from * length
    start = np.where(stays_whole, -length / 2, start)
    end = np.where(stays_whole, length / 2, end)
    cut = np.column_stack([centre + axis * (start + end)[:, None] / 2, end - start, width, angle])
    return cut, (end - start > np.maximum(_MIN_LENGTH_LEFT * length, _MIN_SIDE))


class _Objects(NamedTuple):
    boxes: np.ndarray  # (N, 5) rotated boxes, or (N, 4) horizontal ones
    labels: np.ndarray
    is_ignored: np.ndarray

    @classmethod
    def of(cls, sample: Sample) -> "_Objects":
        boxes = sample["gt_bboxes"].numpy().astype(np.float64)
        return cls(boxes, sample["gt_bboxes_labels"], sample["gt_ignore_flags"])

    @classmethod
    def join(cls, parts: Sequence["_Objects"]) -> "_Objects":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def is_rotated(self) -> bool:
        return self.boxes.shape[1] == 5

    @property
    def centres(self) -> np.ndarray:
        if self.is_rotated:
            return self.boxes[:, :2]
        return (self.boxes[:, :2] + self.boxes[:, 2:]) / 2

    @property
    def lengths(self) -> np.ndarray:
        if self.is_rotated:
            return self.boxes[:, 2:4].max(1)
        return (self.boxes[:, 2:] - self.boxes[:, :2]).max(1)

    def rows(self, chosen: np.ndarray) -> "_Objects":
        return _Objects(self.boxes[chosen], self.labels[chosen], self.is_ignored[chosen])

    def warped(self, matrix: np.ndarray, size: np.ndarray, whole_from: float) -> "_Objects":
        """Those that the matrix puts within a frame of `size`, cut to it."""
        if not len(self.boxes):
            return self
        if self.is_rotated:
            boxes, is_kept = _warp_rotated(self.boxes, matrix, size, whole_from)
        else:
            boxes, is_kept = _warp_horizontal(self.boxes, matrix, size)
        return self._replace(boxes=boxes).rows(is_kept)

    def shifted(self, x: float, y: float) -> "_Objects":
        shift = [x, y, 0, 0, 0] if self.is_rotated else [x, y, x, y]
        return self._replace(boxes=self.boxes + shift)

    def ignored_area(self, left: float, top: float, right: float, bottom: float) -> "_Objects":
        """An upright area, as an ignored box of the same kind as these."""
        box = [left, top, right, bottom]
        if self.is_rotated:
            box = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top, 0]
        return _Objects(np.array([box], float), np.zeros(1, np.int64), np.ones(1, bool))

    def as_sample(self, box_type: type) -> Sample:
        return dict(
            gt_bboxes=box_type(self.boxes.astype(np.float32)),
            gt_bboxes_labels=self.labels,
            gt_ignore_flags=self.is_ignored,
        )


@dataclass(frozen=True)
class WarpSettings:
    """The settings of `RandomWarp` that a stage or a source of images may change."""

    size: Sequence[int]
    zoom: Sequence[float]
    shift: float
    turn: str
    mosaic: float
    focus: float
    roam: bool
    whole_from: float

    def __post_init__(self) -> None:
        if self.turn not in ("none", "right_angles", "any"):
            raise InputError(f"turn is {self.turn!r}; use none, right_angles or any.")


@TRANSFORMS.register_module()
class RandomWarp(BaseTransform):
    """Zooms, turns and shifts an image into a frame, in one resampling. It writes to no input.

    A `MixedDataset` gives each source's samples their own settings. Where a source
    leaves short objects unlabelled, its part of the frame becomes an ignored box with that length.

    Args:
        size: The frame's width and height in pixels.
        zoom: A uniform range, or (least, likeliest, most) on a log scale.
        shift: The most that the image's centre moves, as a share of the frame.
        turn: "none", "right_angles", or "any" for rotated boxes.
        mosaic: The chance that four images share the frame.
        focus: The chance that an image is placed to show one of its objects.
        roam: Whether any part of an image may show, if it is not placed for an object.
        whole_from: A rotated box with this share of its length in the frame is not cut. DOTA's
            tiles are labelled so, with 0.7.
        stages: Later values of the settings above, each with the `epoch` from which it applies,
            counted from 1.
        smooth: Whether to average pixels where the image shrinks, as a coarser sensor does.
        fills: The gray levels, one of which fills what the image does not cover.
        min_length: Objects that come out shorter than this many pixels are ignored.
        max_objects: A fuller frame is blanked from the right until it shows no more than these.
            A DETR's time and memory grow with the square of a batch's fullest image.
        each_part: Transforms that each image of a mosaic goes through by itself. They are also
            told its `zoom`, and the name of its `source` in a `MixedDataset`.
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
        whole_from: float = 1,
        smooth: bool = False,
        fills: Sequence[int] = (FILL,),
        min_length: float = 0,
        max_objects: int | None = None,
        each_part: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self.smooth = smooth
        self.fills = fills
        self.min_length = min_length
        self.max_objects = max_objects
        self.each_part = Compose(list(each_part))
        settings = WarpSettings(size, zoom, shift, turn, mosaic, focus, roam, whole_from)
        self.settings_by_epoch = {1: settings}
        names = [field.name for field in fields(WarpSettings)]
        for stage in sorted(stages, key=lambda stage: stage.get("epoch", 0)):
            if "epoch" not in stage or stage.keys() - {"epoch", *names}:
                raise InputError(f"A stage takes epoch and any of {', '.join(names)}: {stage}")
            settings = replace(settings, **{key: stage[key] for key in stage.keys() - {"epoch"}})
            self.settings_by_epoch[max(1, stage["epoch"])] = settings
        self.set_epoch(0)

    def set_epoch(self, finished_epochs: int) -> None:
        """Takes up the settings of the epoch that begins."""
        begun = [epoch for epoch in self.settings_by_epoch if epoch <= finished_epochs + 1]
        self.settings = self.settings_by_epoch[max(begun)]

    @staticmethod
    def _matrix(
        sample: Sample, centres: np.ndarray, size: np.ndarray, settings: WarpSettings
    ) -> np.ndarray:
        """A random (2, 3) matrix from the sample's pixels to those of a frame of `size`."""
        turns = {"none": 0, "right_angles": random.randint(4) / 4, "any": random.rand()}
        angle = 2 * np.pi * turns[settings.turn]
        if len(settings.zoom) == 2:
            zoom = random.uniform(settings.zoom[0], settings.zoom[1])
        else:
            zoom = np.exp(random.triangular(*np.log(settings.zoom)))
        linear = zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        extent = np.array(sample["img"].shape[1::-1])
        source = extent / 2
        target = size * (0.5 + random.uniform(-1, 1, 2) * settings.shift)
        if "focus_points" in sample:
            centres = np.multiply(sample["focus_points"], sample.get("scale_factor", 1))
        if len(centres) and random.rand() < settings.focus:
            source = centres[random.randint(len(centres))]
            target = size * random.uniform(0.2, 0.8, 2)
        elif settings.roam:
            source = source + random.uniform(-0.5, 0.5, 2) * (extent - size.min() / zoom).clip(0)
        return np.column_stack([linear, target - linear @ source])

    def _plan_part(
        self, sample: Sample, cell: tuple[int, int, int, int], fill: int
    ) -> tuple[Patch, _Objects, float]:
        """The sample's way into a cell of the frame, its objects in that cell, and its zoom."""
        size = np.subtract(cell[2:], cell[:2])
        settings = replace(self.settings, **sample.get("warp", {}))
        objects = _Objects.of(sample)
        if not objects.is_rotated and (objects.boxes.shape[1] != 4 or settings.turn == "any"):
            raise InputError("RandomWarp takes rbox, or hbox unless it may turn by any angle.")
        if settings.whole_from < 1:  # a tile's labels run on past its edges
            extent = np.array(sample["img"].shape[1::-1])
            objects = objects.warped(IDENTITY, extent, settings.whole_from)
        matrix = self._matrix(sample, objects.centres, size, settings)
        objects = objects.warped(matrix, size, settings.whole_from)
        patch = Patch(sample["img"], matrix, cell)
        if self.smooth:
            patch = patch.smoothed()
        if self.each_part.transforms:
            part = dict(
                objects.as_sample(type(sample["gt_bboxes"])), img=patch.painted(fill).pixels
            )
            part = self.each_part(part | dict(zoom=zoom_of(matrix), source=sample.get("source")))
            patch, objects = Patch(part["img"], IDENTITY, cell), _Objects.of(part)
        return patch, objects, zoom_of(matrix)

    def _thinned(self, objects: _Objects, width: int, height: int) -> tuple[_Objects, int]:
        """The objects that a crowded frame keeps, and the width that it shows of itself."""
        if self.max_objects is None or len(objects.boxes) <= self.max_objects:
            return objects, width
        objects = objects.rows(np.argsort(objects.centres[:, 0]))
        edge = max(1, int(objects.centres[self.max_objects, 0]))
        while True:
            shown = objects.warped(IDENTITY, np.array([edge, height]), whole_from=1)
            if len(shown.boxes) <= self.max_objects:
                return shown, edge
            edge -= _MIN_SIDE  # objects beyond the edge still reach across it

    def plan(self, results: Sample) -> tuple[Sample, Frame]:
        """The warped sample, still with its old `img`, and the frame to paint in its place."""
        width, height = self.settings.size
        samples = [results]
        xs = [0, width]
        ys = [0, height]
        if random.rand() < self.settings.mosaic:
            if "draw_sample" not in results:
                raise InputError("A mosaic needs KeepInMemory earlier in the pipeline.")
            samples += [results["draw_sample"]() for _ in range(3)]
            xs.insert(1, int(width * random.uniform(0.3, 0.7)))
            ys.insert(1, int(height * random.uniform(0.3, 0.7)))
        cells = [
            (left, top, right, bottom)
            for top, bottom in pairwise(ys)
            for left, right in pairwise(xs)
        ]
        fill = self.fills[random.randint(len(self.fills))]
        patches, parts, areas, lengths = [], [], [], []
        for sample, cell in zip(samples, cells, strict=True):
            patch, objects, zoom = self._plan_part(sample, cell, fill)
            patches.append(patch)
            parts.append(objects.shifted(*cell[:2]))
            if length := unlabelled_length(sample):
                areas.append(objects.ignored_area(*cell))
                lengths.append(zoom * length)
        objects, shown_width = self._thinned(_Objects.join(parts), width, height)
        is_ignored = objects.is_ignored | (objects.lengths < self.min_length)
        objects = objects._replace(is_ignored=is_ignored)
        warped = results | _Objects.join([objects, *areas]).as_sample(type(results["gt_bboxes"]))
        warped[PER_BOX] = np.array([np.inf] * len(objects.boxes) + lengths, np.float32)
        warped.pop(PER_IMAGE, None)
        return warped | dict(img_shape=(height, width)), Frame(patches, fill, shown_width)

    def transform(self, results: Sample) -> Sample:
        warped, frame = self.plan(results)
        return warped | dict(img=frame.paint())


@TRANSFORMS.register_module()
class RandomHSV(BaseTransform):
    """Multiplies hue, saturation and value by random factors within 1 ± `gains`."""

    def __init__(self, gains: Sequence[float] = (0.015, 0.7, 0.4)) -> None:
        self.gains = np.array(gains)

    def draw_table(self) -> np.ndarray:
        """(256, 3): the new hue, saturation and value for each old one, in OpenCV's 8 bits."""
        table = np.arange(256)[:, None] * (1 + random.uniform(-1, 1, 3) * self.gains)
        table[:, 0] %= 180
        return table.clip(0, 255).astype(np.uint8)

    def transform(self, results: Sample) -> Sample:
        hsv = cv2.LUT(cv2.cvtColor(results["img"], cv2.COLOR_BGR2HSV), self.draw_table()[None])
        return results | dict(img=cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR))
