"""HRSC2016's images laid edge to edge as one georeferenced scene."""

from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.windows import Window

from rsdet_plugins.formats import hrsc
from rsdet_plugins.formats.images import read_image
from rsdet_plugins.formats.records import Objects

PLACE = dict(crs="EPSG:32618", transform=rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000))


def create_geotiff(path: Path, width: int, height: int) -> Any:
    layout = dict(tiled=True, blockxsize=512, blockysize=512, bigtiff="if_safer")
    return rasterio.open(path, "w", "GTiff", width, height, 3, dtype="uint8", **PLACE, **layout)


def write_mosaic(
    path: Path, data: Path, split: str, width: int, height: int | None = None
) -> Objects:
    """Each image once, in rows. With `height` they repeat until it is full. Returns the ships."""
    samples = list(hrsc.find_samples(data, split).values())
    labels = [hrsc.read_annotation(xml) for _, xml in samples]
    placed, x, y, row_height = list[tuple[int, int, int]](), 0, 0, 0
    while y < height if height else len(placed) < len(samples):
        index = len(placed) % len(samples)
        placed.append((index, x, y))
        x, row_height = x + labels[index].width, max(row_height, labels[index].height)
        if x + (0 if height else labels[len(placed) % len(samples)].width) >= width:
            x, y, row_height = 0, y + row_height, 0
    height, ships = height or y + row_height, []
    with create_geotiff(path, width, height) as mosaic:
        for index, x, y in placed:
            pixels = read_image(samples[index][0])[: height - y, : width - x, ::-1]
            mosaic.write(pixels.transpose(2, 0, 1), window=Window(x, y, *pixels.shape[1::-1]))
            held = labels[index].objects
            ships.append(Objects(held.polygons + np.tile([x, y], 4), held.names, held.difficult))
    return Objects.join(ships)
