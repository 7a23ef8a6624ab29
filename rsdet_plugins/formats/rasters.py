"""Rasters of any size, read by window through GDAL."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePath

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.io import DatasetReader
from rasterio.windows import Window

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.radiometry import Stretch, bgr_bands, sample_step

# Never any driver: a VRT under another name could read other files or hosts.
_DRIVERS = ["GTiff", "PNG", "JPEG", "BMP", "JP2OpenJPEG", "WEBP"]
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
Bounds = tuple[int, int, int, int]  # left, top, right, bottom


def gdal_settings(is_remote: bool = False) -> rasterio.Env:
    """A bounded cache, and no listing of a folder that may hold a million files."""
    listing = "EMPTY_DIR" if is_remote else "TRUE"
    patience = dict(GDAL_HTTP_TIMEOUT=120, GDAL_HTTP_MAX_RETRY=2, GDAL_HTTP_RETRY_DELAY=1)
    return rasterio.Env(GDAL_CACHEMAX=512 * 2**20, GDAL_DISABLE_READDIR_ON_OPEN=listing, **patience)


@rasterio.env.ensure_env
def open_dataset(source: PurePath | str) -> DatasetReader:
    """An absolute path, or a URL as text."""
    # Not `catch_warnings`, which is unsafe in the tiler's threads.
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    if isinstance(source, str):
        return DatasetReader(f"/vsicurl/{source}", driver=["GTiff"])
    return DatasetReader(
        str(source), driver=["VRT"] if source.suffix.lower() == ".vrt" else _DRIVERS
    )


class Raster:
    """Gives 8-bit BGR. Without `bands`, those tagged as colours are used, or else the first."""

    def __init__(self, dataset: DatasetReader, bands: Sequence[int] | None = None) -> None:
        self.dataset, roles = dataset, dataset.colorinterp
        if "complex" in dataset.dtypes[0]:
            raise InputError(f"{dataset.name}: its pixels are complex. Save their amplitude.")
        if not bands and set(_RGB) <= set(roles):
            bands = [roles.index(role) + 1 for role in _RGB]
        self.bands = bgr_bands(dataset.count, bands, dataset.name)
        self.palette = None
        if roles[0] == ColorInterp.palette:
            self.palette = np.array(list(dataset.colormap(1).values()), np.uint8)[:, 2::-1]

    @cached_property
    def stretch(self) -> Stretch | None:
        if self.palette is not None or self.dataset.dtypes[0] == "uint8":
            return None
        step = sample_step(*self.dataset.shape)
        shape = tuple(max(1, side // step) for side in self.dataset.shape)
        return Stretch.of(self.dataset.read(self.bands, out_shape=shape), self.dataset.nodata)

    def is_transparent(self, bounds: Bounds) -> bool:
        if MaskFlags.per_dataset not in self.dataset.mask_flag_enums[0]:
            return False
        window = Window.from_slices(bounds[1::2], bounds[::2])
        shape = min(window.height, 1024), min(window.width, 1024)
        return not self.dataset.read_masks(1, window=window, out_shape=shape).any()

    def read(self, bounds: Bounds, size: tuple[int, int] | None = None) -> np.ndarray:
        """With `size` (width, height), GDAL shrinks the pixels as it reads, from any overviews."""
        window = Window.from_slices(bounds[1::2], bounds[::2])
        shape = size[::-1] if size else (window.height, window.width)
        if self.palette is not None:
            return self.palette[self.dataset.read(1, window=window, out_shape=shape)]
        pixels = np.empty((*shape, 3), self.dataset.dtypes[0])
        self.dataset.read(
            self.bands, pixels.transpose(2, 0, 1), window, resampling=Resampling.average
        )
        return self.stretch(pixels) if self.stretch else pixels
