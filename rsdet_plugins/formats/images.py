"""Images of any common depth and band count, as 8-bit BGR arrays."""

from pathlib import Path

import numpy as np

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import parsing
from rsdet_plugins.formats.png import encode_png
from rsdet_plugins.formats.radiometry import stretch_of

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


def _read_tiff(path: Path) -> np.ndarray:
    # OpenCV multiplies by a fourth band as if it were opacity, and fails on floats.
    from rsdet_plugins.formats.rasters import Raster, open_dataset

    with parsing(path, "a readable TIFF"), open_dataset(path.absolute()) as dataset:
        if dataset.width * dataset.height > MAX_PIXELS:
            raise InputError(f"{path}: more than the limit of {MAX_PIXELS:,} pixels.")
        return Raster(dataset).read((0, 0, dataset.width, dataset.height))


def decode_image(path: Path) -> np.ndarray:
    """BGR at the file's own depth."""
    try:
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise InputError(f"{path}: not a readable image, or more than {MAX_PIXELS:,} pixels.")
    return pixels


def read_image(path: Path) -> np.ndarray:
    if path.suffix.lower() in (".tif", ".tiff"):
        return _read_tiff(path)
    pixels = decode_image(path)
    return stretch(pixels) if (stretch := stretch_of(pixels)) else pixels


def write_image(path: Path, pixels: np.ndarray) -> None:
    """From 8-bit BGR."""
    if path.suffix == ".png":
        path.write_bytes(encode_png(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)))
    else:
        path.write_bytes(cv2.imencode(path.suffix, pixels)[1])
