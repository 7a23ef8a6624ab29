"""An image's pixels at their own depth, which of them are valid, and their 8-bit form.

A pixel is valid unless its file or array marks it as missing, or it is untagged fill. Pixels that
are not valid come out black, and have no effect on the stretch.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Literal

import numpy as np

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.bands import bgr_bands
from rsdet_plugins.formats.opencv import cv2
from rsdet_plugins.formats.radar import RadarStretch, RadarUnits, estimate_radar_stretch
from rsdet_plugins.formats.stretching import (
    Patch,
    Stretch,
    brightest_band,
    darkest_band,
    estimate_stretch,
    shows_something,
)

Bounds = tuple[int, int, int, int]  # left, top, right, bottom
Size = tuple[int, int]  # width, height
Block = tuple[np.ndarray, np.ndarray | None]  # (height, width, bands) BGR; where valid, or None

_MAX_BANDS = 16
_CELL = 256  # px; the side of a sampled patch
_CELLS_A_ROUND = 64
_ENOUGH_PIXELS = 2**21
_ENOUGH_EVENTFUL = 8  # patches that show more than empty sea
_MAX_ROUNDS = 64


def _is_fill(values: np.ndarray) -> np.ndarray:
    """Where deep pixels hold what producers fill borders with: 0, -999, -9999 or a type's limit."""
    darkest = darkest_band(values)
    brightest = brightest_band(values)
    is_fill = (darkest == 0) & (brightest == 0)
    if values.dtype.kind != "u":
        is_fill |= darkest <= np.float32(-9999)
    if values.dtype.kind == "f":
        is_fill |= (brightest >= np.float64(1e30)) | (brightest == -999)
    return is_fill


def _is_nodata(values: np.ndarray, nodata: float) -> np.ndarray:
    # One band alone may reach 0 or 255 in dark water or on a white deck.
    if nodata == 0 or values.dtype == np.uint8:
        return (darkest_band(values) == nodata) & (brightest_band(values) == nodata)
    with np.errstate(over="ignore"):
        return brightest_band(values == nodata)


class Pixels(ABC):
    """An image that is read by window. Several threads may read at once."""

    width: int
    height: int
    is_deep: bool  # whether its values need a stretch to become 8 bits
    is_radar = False  # whether they are radar measurements, not yet a picture
    radar_units: RadarUnits | None = None  # if the file names them
    nodata: float | None = None
    guesses_fill = True  # off when the user has named the fill

    @abstractmethod
    def read(self, bounds: Bounds, size: Size | None = None) -> Block:
        """The values in `bounds`, and which are valid. With `size`, they may come shrunk to it."""

    def is_transparent(self, bounds: Bounds) -> bool:
        """True only if it is known without reading the values that none in `bounds` is valid."""
        return False

    def _valid(self, values: np.ndarray, marked_valid: np.ndarray | None) -> np.ndarray | None:
        """Narrows what a mask says is valid, by what the values say."""
        conditions = [] if marked_valid is None else [marked_valid]
        if self.nodata is not None:
            conditions.append(~_is_nodata(values, self.nodata))
        if values.dtype.kind == "f":
            conditions.append(darkest_band(np.isfinite(values)))
        if self.is_deep and self.guesses_fill:
            conditions.append(~_is_fill(values))
        return np.logical_and.reduce(conditions) if conditions else None


class ArrayPixels(Pixels):
    """An image in memory. It is not copied, which matters for a scene of gigabytes."""

    def __init__(
        self,
        array: np.ndarray,
        bands: Sequence[int] | None = None,
        nodata: float | None = None,
        layout: Literal["any", "bgr"] = "any",
        is_radar: bool = False,
    ) -> None:
        """`array` is (height, width), (height, width, bands) or (bands, height, width).

        It may be a masked array. `bands` numbers red, green and blue from 1. The layout "bgr" says
        that it is (height, width, bands) with its bands already chosen, blue first.
        """
        if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "uif":
            raise InputError(f"An array of shape {array.shape} and type {array.dtype} is no image.")
        if array.ndim == 2:
            array = array[..., None]
        elif layout == "any" and array.shape[0] <= _MAX_BANDS < array.shape[2]:
            array = array.transpose(1, 2, 0)
        self._array = np.asarray(array)
        self._missing = getattr(array, "mask", None)  # np.ma is slow to import
        self.height, self.width = array.shape[:2]
        self.is_deep = array.dtype != np.uint8
        self.is_radar = is_radar and self.is_deep
        self._indices = list(range(array.shape[2]))
        if layout == "any":
            bands = bgr_bands(array.shape[2], bands, "The array", self.is_radar)
            self._indices = [band - 1 for band in bands]
        self.nodata = nodata
        self.guesses_fill = nodata is None

    def read(self, bounds: Bounds, size: Size | None = None) -> Block:
        left, top, right, bottom = bounds
        crop = self._array[top:bottom, left:right]
        if self._indices == list(range(crop.shape[2])):
            values = crop
        elif self._indices == [2, 1, 0] and crop.shape[2] == 3 and not self.is_deep:
            values = cv2.cvtColor(crop, cv2.COLOR_RGB2BGR)  # many times faster than indexing
        else:
            values = crop[..., self._indices]
        if not isinstance(self._missing, np.ndarray):
            return values, self._valid(values, None)
        missing = self._missing[top:bottom, left:right, self._indices]
        # rasterio masks each band by itself, also where dark water is 0 in one band alone.
        if self.is_deep:
            is_missing = darkest_band(missing) | brightest_band(missing & (values != 0))
        else:
            is_missing = darkest_band(missing)
        return values, self._valid(values, ~is_missing)


def spread_cells(bounds: Bounds) -> Iterator[Bounds]:
    """Squares that tile `bounds`, in an order of which any beginning is spread over all of it."""
    left, top, right, bottom = bounds
    columns = math.ceil((right - left) / _CELL)
    count = columns * math.ceil((bottom - top) / _CELL)
    stride = round(count * 0.618)  # steps of the golden ratio leave the most even gaps
    while math.gcd(stride, count) > 1:
        stride += 1
    for step in range(count):
        row, column = divmod(step * stride % count, columns)
        x = left + column * _CELL
        y = top + row * _CELL
        yield x, y, min(x + _CELL, right), min(y + _CELL, bottom)


def sample_patches(
    pixels: Pixels,
    bounds: Bounds | None = None,
    visible: Callable[[Bounds], np.ndarray] | None = None,
) -> list[Patch]:
    """Patches that stand for the image: all of a small one, and a few megapixels of a large one.

    Only `bounds` is read. `visible` says which pixels of a patch the user's masks leave. Where the
    first patches are all empty sea, more are searched for the ships.
    """

    def read_patch(cell: Bounds) -> Patch | None:
        shown = visible(cell) if visible else np.ones((cell[3] - cell[1], cell[2] - cell[0]), bool)
        if not shown.any():
            return None
        values, valid = pixels.read(cell)
        if valid is not None:
            shown = shown & valid
        return Patch(values, shown) if shown.any() else None

    cells = spread_cells(bounds or (0, 0, pixels.width, pixels.height))
    patches: list[Patch] = []
    pixel_count = 0
    eventful_count = _ENOUGH_EVENTFUL if pixels.is_radar else 0  # its stretch needs only sea
    rounds = 0
    # Each round is read row by row, the order in which files store their pixels.
    while cells_now := sorted(islice(cells, _CELLS_A_ROUND), key=lambda cell: cell[1]):
        has_enough = pixel_count >= _ENOUGH_PIXELS
        if (has_enough and eventful_count >= _ENOUGH_EVENTFUL) or rounds == _MAX_ROUNDS:
            break
        for patch in filter(None, map(read_patch, cells_now)):
            is_eventful = eventful_count < _ENOUGH_EVENTFUL and shows_something(patch)
            if is_eventful:
                eventful_count += 1
            if is_eventful or not has_enough:
                patches.append(patch)
                pixel_count += int(patch.valid.sum())
        if patches:
            rounds += 1
    return patches


def stretch_of(
    pixels: Pixels,
    given: Stretch | None = None,
    radar_units: RadarUnits | None = None,
    bounds: Bounds | None = None,
    visible: Callable[[Bounds], np.ndarray] | None = None,
) -> Stretch | RadarStretch | None:
    """How the image becomes 8 bits, or None if it has them and is to stay as it is.

    `given` and `radar_units` are the user's own. The rest are as in `sample_patches`.
    """
    if not pixels.is_radar and (given or not pixels.is_deep):
        return given
    patches = sample_patches(pixels, bounds, visible)
    if visible and not patches:  # no ship is looked for, but the scene may still be pictured
        patches = sample_patches(pixels, bounds)
    if pixels.is_radar:
        return estimate_radar_stretch(patches, radar_units or pixels.radar_units, given)
    return estimate_stretch(patches)


def to_eight_bits(block: Block, stretch: Stretch | RadarStretch | None) -> np.ndarray:
    """(height, width, 3) uint8 BGR, black where the block is not valid."""
    values, valid = block
    if stretch:
        # By strips, to keep the float copy small.
        strips = [stretch(values[top : top + _CELL]) for top in range(0, len(values), _CELL)]
        image = np.concatenate(strips)
    else:
        image = values
    if image.shape[2] == 1:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    if valid is not None and not valid.all():
        image = cv2.bitwise_and(image, image, mask=valid.view(np.uint8))
    return image
