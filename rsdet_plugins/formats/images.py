"""Image files of any common depth and band count. Training and prediction read them alike."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import parsing
from rsdet_plugins.formats.opencv import cv2
from rsdet_plugins.formats.pixels import ArrayPixels, Pixels, stretch_of, to_eight_bits
from rsdet_plugins.formats.png import encode_png

# GDAL and Pillow are imported where they are used: scoring needs neither, and should start fast.
if TYPE_CHECKING:
    from rsdet_plugins.formats.gdal import RasterFile

IMAGE_SUFFIXES = frozenset({".bmp", ".jp2", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
MAX_PIXELS = 2**30  # also OpenCV's own limit
PIXELS_VERSION = 5  # raise it whenever `read_image` may give other pixels for the same file
_WHOLE_PIXELS = 2**27  # up to here a picture is decoded at once
_PICTURE_DRIVERS = ("JPEG", "PNG", "WEBP", "BMP")  # these formats have no tiles to read by window
_EXIF_ORIENTATION = 0x0112
_PILLOW_NAMES = {"JPEG": "Jpeg", "PNG": "Png", "WEBP": "WebP"}  # of the formats that have EXIF


def _orientation(file: "RasterFile") -> int:
    """EXIF's number, 1 to 8, for how viewers and labelling tools turn the picture.

    A world file describes the pixels as they are stored, so a picture on a map is never turned.
    """
    dataset = file.dataset
    if dataset.driver not in _PILLOW_NAMES or file.urls:
        return 1
    from PIL import Image

    # Not `Image.open`, which refuses large pictures.
    name = _PILLOW_NAMES[dataset.driver]
    reader = getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
    try:
        with reader(dataset.name) as picture:
            exif = Image.Exif()
            exif.load(picture.info.get("exif", b""))
            orientation = exif.get(_EXIF_ORIENTATION, 1)
    except (SyntaxError, OSError, ValueError):  # viewers too pass over tags that they cannot read
        return 1
    return int(orientation) if orientation in range(2, 9) and not file.is_on_a_map else 1


def _upright(stored: np.ndarray, orientation: int) -> np.ndarray:
    if orientation >= 5:
        stored = stored.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        stored = stored[:, ::-1]
    if orientation in (3, 4, 7, 8):
        stored = stored[::-1]
    return stored


def _decode(path: str, label: str) -> np.ndarray:
    """BGR at the file's own depth, as stored. OpenCV decodes pictures faster than GDAL does."""
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    with parsing(label, "a readable image"):
        values = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    if values is None:
        raise InputError(f"{label}: not a readable image; it may be cut short or damaged.")
    return values


def _check_size(file: "RasterFile") -> None:
    if file.dataset.width * file.dataset.height > MAX_PIXELS:
        raise InputError(f"{file.label}: more than the limit of {MAX_PIXELS:,} pixels.")


def pixels_of(
    file: "RasterFile",
    bands: Sequence[int] | None = None,
    nodata: float | None = None,
    is_radar: bool = False,
) -> Pixels:
    """The pixels of an open file, in the one frame that labels and detections refer to.

    `bands` numbers red, green and blue from 1. `nodata` replaces the file's own value.
    With `is_radar`, values deeper than 8 bits are taken for radar measurements.
    """
    from rsdet_plugins.formats.rasters import RasterPixels

    raster = RasterPixels(file, bands, nodata, is_radar)
    dataset = file.dataset
    if dataset.driver not in _PICTURE_DRIVERS:
        return raster
    orientation = _orientation(file)
    if orientation == 1 and raster.width * raster.height > _WHOLE_PIXELS:
        return raster
    _check_size(file)
    if raster.is_plain and not file.urls and dataset.count in (1, 3):
        values = _decode(dataset.name, file.label)
        if dataset.count == 3 and raster.bands != [3, 2, 1]:
            values = values[..., [3 - band for band in raster.bands]]
    else:
        values, valid = raster.read((0, 0, raster.width, raster.height))
        if valid is not None:
            values = np.ma.array(values, mask=np.broadcast_to(~valid[..., None], values.shape))
    return ArrayPixels(
        _upright(values, orientation), nodata=nodata, layout="bgr", is_radar=is_radar
    )


def read_image(path: Path, is_radar: bool = False) -> np.ndarray:
    """The whole file as (height, width, 3) uint8 BGR, just as a model sees it when predicting.

    `is_radar` is for a radar model, to which deep values are amplitude, power or decibels.
    """
    from rsdet_plugins.formats.gdal import open_raster

    path.stat()  # a missing file is reported as missing, not as damaged
    with open_raster(path.absolute(), str(path)) as file:
        _check_size(file)
        pixels = pixels_of(file, is_radar=is_radar)
        block = pixels.read((0, 0, pixels.width, pixels.height))
        stretch = stretch_of(pixels)
    return np.ascontiguousarray(to_eight_bits(block, stretch))


def image_size(path: Path) -> tuple[int, int]:
    """The width and height of what `read_image` gives, from the file's header alone."""
    from rsdet_plugins.formats.gdal import open_raster

    path.stat()
    with open_raster(path.absolute(), str(path)) as file:
        height, width = file.dataset.shape
        return (height, width) if _orientation(file) >= 5 else (width, height)


def source_files(path: Path) -> list[Path]:
    """The file and all others on disk that decide its pixels: sidecars, and a VRT's sources."""
    from rsdet_plugins.formats.gdal import file_behind, listed_rasters, sidecars

    listed = listed_rasters(path)
    on_disk = [source if isinstance(source, Path) else file_behind(source) for source in listed]
    rasters = [path, *filter(None, on_disk)]
    return [file for raster in rasters for file in (raster, *sidecars(raster))]


def write_image(path: Path, pixels: np.ndarray) -> None:
    """Saves (height, width, 3) uint8 BGR in the format that the suffix names."""
    if path.suffix == ".png":
        path.write_bytes(encode_png(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)))
    else:
        path.write_bytes(cv2.imencode(path.suffix, pixels)[1])
