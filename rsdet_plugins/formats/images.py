"""Images of any common depth and band count, as 8-bit BGR arrays."""

import warnings
from pathlib import Path

import numpy as np

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import parsing

try:
    import cv2
except ImportError as error:
    raise InputError(
        f"OpenCV does not load ({error}). MMDetection pulls in its desktop build, which needs a "
        "screen's libraries. Put the server build back on top:\n"
        "  pip install --force-reinstall --no-deps 'opencv-contrib-python-headless<4.13'"
    ) from None

IMAGE_SUFFIXES = frozenset({".bmp", ".jp2", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
MAX_PIXELS = 2**30  # also OpenCV's own limit
STRETCH_PERCENTILES = (0.1, 99.9)
_STRETCH_SAMPLE_SIDE = 2048


def stretch(pixels: np.ndarray, nodata: float | None = None) -> np.ndarray:
    """Map deep pixels to 8 bits, by one linear stretch over all bands so that colours hold."""
    if pixels.dtype == np.uint8:
        return pixels

    def has_data(values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) if nodata is None else np.isfinite(values) & (values != nodata)

    step = max(1, int(np.sqrt(pixels.shape[0] * pixels.shape[1]) / _STRETCH_SAMPLE_SIDE))
    sample = pixels[::step, ::step]
    sample = sample[has_data(sample)]
    low, high = np.percentile(sample, STRETCH_PERCENTILES) if sample.size else (0, 0)
    out = np.empty(pixels.shape, np.uint8)
    for top in range(0, len(pixels), 256):  # by strips, to keep the float copy small
        strip = pixels[top : top + 256]
        values = np.where(has_data(strip), strip, low)
        out[top : top + 256] = ((values - low) * (255 / (high - low or 1))).clip(0, 255).round()
    return out


def _read_tiff(path: Path) -> np.ndarray:
    # OpenCV multiplies by a fourth band as if it were opacity, and fails on floats.
    import rasterio
    from rasterio.enums import ColorInterp

    # Not `catch_warnings`, which is unsafe in the tiler's threads.
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    with rasterio.open(path, driver="GTiff") as raster:
        if raster.width * raster.height > MAX_PIXELS:
            raise InputError(f"{path}: more than the limit of {MAX_PIXELS:,} pixels.")
        roles = raster.colorinterp
        if roles[0] == ColorInterp.palette:
            colours = np.array(list(raster.colormap(1).values()), np.uint8)
            return colours[:, 2::-1][raster.read(1)]
        bgr = (ColorInterp.blue, ColorInterp.green, ColorInterp.red)
        if set(bgr) <= set(roles):
            bands = [roles.index(role) + 1 for role in bgr]
        else:
            bands = [3, 2, 1] if raster.count >= 3 else [1, 1, 1]
        pixels = stretch(raster.read(bands).transpose(1, 2, 0), raster.nodata)
        return np.ascontiguousarray(pixels)


def read_image(path: Path) -> np.ndarray:
    if path.suffix.lower() in (".tif", ".tiff"):
        with parsing(path, "a readable TIFF"):
            return _read_tiff(path)
    try:
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise InputError(f"{path}: not a readable image, or more than {MAX_PIXELS:,} pixels.")
    return stretch(pixels)


def write_image(path: Path, pixels: np.ndarray) -> None:
    path.write_bytes(cv2.imencode(path.suffix, pixels)[1])
