"""Draws small boats and their wakes on calm water, for imagery in which few are labelled."""

import math
from collections.abc import Sequence

import numpy as np
from mmengine.registry import TRANSFORMS
from numpy import random  # the training loop seeds it for each sample

from rsdet_plugins.datasets.coarse import LABEL_MARGIN, ForSources, Sample
from rsdet_plugins.datasets.sensors import log_uniform

# Lengths are in the sensor's own pixels.
_CLEARING = 7  # the calm water that a boat needs on each side
_WAKE_REACH = 45
_CALM = 3.5  # the most standard deviation of water, in gray levels
_FOAM = np.array([255.0, 255.0, 240.0], np.float32)  # BGR


def _is_calm_water(patch: np.ndarray) -> bool:
    """Smooth but not blank, and no redder than it is blue."""
    colours = patch.reshape(-1, 3)
    blue, _, red = colours.mean(0)
    return bool(0 < colours.std(0).max() < _CALM and blue >= red)


def _draw_boat(pixels: np.ndarray, boat: np.ndarray, zoom: float, has_wake: bool) -> None:
    """Draws in place. `boat` is (cx, cy) in these pixels, length and beam, and the heading."""
    cx, cy, length, beam, heading = boat.tolist()
    cos, sin = math.cos(heading), math.sin(heading)
    # Only the box around its track, since drawing is a large share of a loader's time.
    ends = zoom * np.array([length, -_WAKE_REACH if has_wake else -length])
    track = (cx, cy) + ends[:, None] * (cos, sin)
    left, top = (track.min(0) - zoom * _CLEARING).clip(0).astype(int)
    right, bottom = (track.max(0) + zoom * _CLEARING).astype(int)
    patch = pixels[top:bottom, left:right]
    y, x = np.ogrid[top : top + patch.shape[0], left : left + patch.shape[1]]
    dx, dy = ((x + 0.5 - cx) / zoom).astype(np.float32), ((y + 0.5 - cy) / zoom).astype(np.float32)
    ahead = dx * cos + dy * sin
    aside = dy * cos - dx * sin

    drawn = patch.astype(np.float32)
    contrast = log_uniform(0.2, 0.9)
    if has_wake:
        astern = (-ahead).clip(0)
        spread = beam / 2 + astern * random.uniform(0, 0.08)
        fading = np.exp(-astern / random.uniform(3, _WAKE_REACH / 3)) * (ahead < 0)
        wake = random.uniform(0.35, 0.95) * contrast * fading * np.exp(-((aside / spread) ** 2))
        drawn += wake[..., None] * (_FOAM - drawn)
    hull = contrast * np.exp(-(np.square(2 * ahead / length) ** 2) - (2 * aside / beam) ** 2)
    paint = 255 - random.uniform(0, 1, 3) * random.choice([20, 20, 120])
    drawn += hull[..., None] * (paint.astype(np.float32) - drawn)
    patch[:] = drawn.round()


@TRANSFORMS.register_module()
class DrawBoats(ForSources):
    """Adds boats of the first class, with their boxes.

    Args:
        sources: The names of the `MixedDataset`'s sources whose images get boats.
        tries: How many random places are tried. Each that is calm water gets a boat.
        lengths: The range of the boats' lengths, in the pixels of the source's own images.
        wakes: The share of boats that have a wake.
    """

    def __init__(
        self,
        sources: Sequence[str],
        tries: int = 3,
        lengths: Sequence[float] = (3, 10),
        wakes: float = 0.7,
    ) -> None:
        super().__init__(sources)
        self.tries = tries
        self.lengths = lengths
        self.wakes = wakes

    def changes(self, sample: Sample) -> Sample:
        pixels, zoom = sample["img"].copy(), sample["zoom"]
        height, width = pixels.shape[:2]
        clearing = max(1, round(zoom * _CLEARING))
        rows = []
        for _ in range(self.tries if min(height, width) > 2 * clearing else 0):
            x, y = random.randint(clearing, (width - clearing, height - clearing))
            if _is_calm_water(pixels[y - clearing : y + clearing, x - clearing : x + clearing]):
                length = log_uniform(*self.lengths)
                beam = max(1.4, length / random.uniform(2.5, 5))  # the sensor blurs a thinner one
                heading = random.uniform(0, 2 * np.pi)
                boat = np.array([x, y, length, beam, heading])
                _draw_boat(pixels, boat, zoom, random.rand() < self.wakes)
                rows.append([x, y, *zoom * (boat[2:4] + LABEL_MARGIN), heading])
        boxes = sample["gt_bboxes"]
        added = type(boxes)(np.array(rows, np.float32).reshape(-1, 5))
        return dict(
            img=pixels,
            gt_bboxes=boxes.cat([boxes, added]),
            gt_bboxes_labels=np.pad(sample["gt_bboxes_labels"], (0, len(rows))),
            gt_ignore_flags=np.pad(sample["gt_ignore_flags"], (0, len(rows))),
        )
