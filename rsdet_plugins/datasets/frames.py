"""An augmented image as a plan of what goes where, and OpenCV's painting of that plan."""

from typing import NamedTuple

import numpy as np

from rsdet_plugins.formats.images import cv2
from rsdet_plugins.geometry.polygons import bounds_to_polygons

IDENTITY = np.eye(2, 3)
_HALVE_BELOW = 0.6  # the zoom under which bilinear sampling begins to skip pixels


def moved(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Where a (2, 3) matrix takes (..., 2) points."""
    return points @ matrix[:, :2].T + matrix[:, 2]


def zoom_of(matrix: np.ndarray) -> float:
    """How many times a (2, 3) matrix, which only zooms, turns and shifts, enlarges."""
    return float(np.hypot(matrix[0, 0], matrix[1, 0]))


class Patch(NamedTuple):
    """A source image on its way into one cell of a frame."""

    pixels: np.ndarray  # (height, width, 3) 8-bit BGR
    matrix: np.ndarray  # (2, 3), from those pixels to the cell's
    cell: tuple[int, int, int, int]  # left, top, right and bottom in the frame

    @property
    def size(self) -> tuple[int, int]:
        """The cell's width and height."""
        left, top, right, bottom = self.cell
        return right - left, bottom - top

    def cropped(self) -> "Patch":
        """The same picture, from only the part of the source that shows."""
        corners = bounds_to_polygons([0, 0, *self.size]).reshape(4, 2)
        shown = moved(corners, cv2.invertAffineTransform(self.matrix))
        margin = 2 / min(zoom_of(self.matrix), 1)
        left, top = (shown.min(0) - margin).clip(0).astype(int)
        right, bottom = (shown.max(0) + margin).clip(0).astype(int)
        pixels = self.pixels[top:bottom, left:right]
        if not pixels.size:
            return self
        shift = moved(np.array([left, top]), self.matrix)
        return Patch(pixels, np.column_stack([self.matrix[:, :2], shift]), self.cell)

    def smoothed(self) -> "Patch":
        """With a source that is averaged down until sampling skips none of its pixels."""
        if zoom_of(self.matrix) >= _HALVE_BELOW:
            return self
        pixels, matrix, _ = self.cropped()
        # Exact halves, which OpenCV averages many times faster than other ratios.
        while zoom_of(matrix) < _HALVE_BELOW and min(pixels.shape[:2]) >= 2:
            height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
            even = pixels[: 2 * height, : 2 * width]
            pixels = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
            matrix = matrix * [2, 2, 1]
        return Patch(pixels, matrix, self.cell)

    def painted(self, fill: int) -> "Patch":
        """With the cell's own pixels as its source. `fill` is the gray around the source."""
        if self.matrix is IDENTITY:
            return self
        # OpenCV counts from the first pixel's centre, and boxes from its corner.
        shift = moved(np.full(2, 0.5), self.matrix) - 0.5
        by_centres = np.column_stack([self.matrix[:, :2], shift])
        pixels = cv2.warpAffine(self.pixels, by_centres, self.size, borderValue=(fill,) * 3)
        return Patch(pixels, IDENTITY, self.cell)


class Frame(NamedTuple):
    """One patch that covers the frame, or a mosaic's four, row by row."""

    patches: list[Patch]
    fill: int  # the gray level where no source shows
    shown_width: int  # all to the right of this is blank

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height."""
        return self.patches[-1].cell[2:]

    def paint(self) -> np.ndarray:
        """The (height, width, 3) 8-bit image."""
        width, height = self.size
        image = np.empty((height, width, 3), np.uint8)
        for patch in self.patches:
            left, top, right, bottom = patch.cell
            image[top:bottom, left:right] = patch.painted(self.fill).pixels
        image[:, self.shown_width :] = self.fill
        return image
