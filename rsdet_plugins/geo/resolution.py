"""The size and the ground resolution of a dataset's images, from their headers and labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from rsdet_plugins.formats import dota
from rsdet_plugins.formats.gdal import open_raster
from rsdet_plugins.formats.images import image_size
from rsdet_plugins.formats.splits import Sample

# Imported where it is used: tiling plain pictures need not wait for pyproj.
if TYPE_CHECKING:
    from rsdet_plugins.geo.georeference import Georeference

_SURVEYED = 200  # images enough for a median
Item = TypeVar("Item")


def survey(items: Sequence[Item]) -> list[Item]:
    """Return at most 200 of the items, evenly spread."""
    return list(items[:: -(-len(items) // _SURVEYED) or 1])


def georeference_of(image: Path) -> "Georeference | None":
    """Return where an image file is on the Earth, or None if it does not say."""
    with open_raster(image.absolute(), str(image)) as file, file.reading():
        if not file.is_on_a_map:
            return None
        from rsdet_plugins.geo.georeference import Georeference

        return Georeference.of(file.dataset)


def sample_gsd(sample: Sample) -> float | None:
    """Return an image's metres a pixel by its labels' `gsd:` line or its georeferencing."""
    for label_file in (sample.label_file, sample.scene_label_file):
        if (
            label_file
            and label_file.suffix.lower() == ".txt"
            and (gsd := dota.read_gsd(label_file))
        ):
            return gsd
    if (georeference := georeference_of(sample.image)) is None:
        return None
    width, height = image_size(sample.image)
    across, down = georeference.resolution(width / 2, height / 2)
    return float(np.sqrt(across * down))


def usual_gsd(samples: Sequence[Sample]) -> float | None:
    """Return the median metres a pixel to three digits, or None unless half the images state it."""
    surveyed = survey(samples)
    known = [gsd for gsd in map(sample_gsd, surveyed) if gsd]
    if not known or 2 * len(known) < len(surveyed):
        return None
    return float(f"{np.median(known):.3g}")
