"""Boxes as GeoJSON, by RFC 7946."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

FORMAT_VERSION = 1


def _ring(points: np.ndarray, digits: int) -> list[list[float]]:
    """Closed and counter-clockwise."""
    x, y = (points - points[0]).T
    if (x * np.roll(y, -1) - y * np.roll(x, -1)).sum() < 0:
        points = points[::-1]
    return np.vstack([points, points[:1]]).round(digits).tolist()


def _side_of_antimeridian(corners: np.ndarray, sign: int) -> np.ndarray:
    """Of a polygon with longitudes from 0 to 360, the part west (-1) or east (1) of 180."""
    points = []
    for start, end in zip(corners, np.roll(corners, -1, 0), strict=True):
        if sign * (start[0] - 180) >= 0:
            points.append(start)
        if (start[0] - 180) * (end[0] - 180) < 0:
            share = (180 - start[0]) / (end[0] - start[0])
            points.append([180, start[1] + share * (end[1] - start[1])])
    return np.array(points).reshape(-1, 2) - [360 * (sign > 0), 0]


def _geometry(corners: np.ndarray, on_map: bool) -> dict[str, Any]:
    parts = [corners]
    if on_map and np.ptp(corners[:, 0]) > 180:
        unwrapped = np.column_stack([corners[:, 0] % 360, corners[:, 1]])
        sides = (_side_of_antimeridian(unwrapped, sign) for sign in (-1, 1))
        parts = [side for side in sides if len(side) > 2]
    rings = [[_ring(part, 8 if on_map else 2)] for part in parts]
    if len(rings) == 1:
        return {"type": "Polygon", "coordinates": rings[0]}
    return {"type": "MultiPolygon", "coordinates": rings}


def feature_collection(
    outlines: np.ndarray,
    properties: Sequence[Mapping[str, Any]],
    on_map: bool,
    facts: Mapping[str, Any],
) -> dict[str, Any]:
    """`outlines` is (N, 4, 2): longitudes and latitudes if `on_map`, and otherwise pixels."""
    units = "longitude and latitude" if on_map else "pixels: the image has no georeferencing"
    return {
        "type": "FeatureCollection",
        "rsdet": {"format": FORMAT_VERSION, "units": units, **facts},
        "features": [
            {"type": "Feature", "geometry": _geometry(corners, on_map), "properties": row}
            for corners, row in zip(outlines, properties, strict=True)
        ],
    }
