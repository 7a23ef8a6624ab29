"""Joins the pieces of an object that no single tile shows whole."""

import numpy as np

from rsdet_plugins.geometry.polygons import bounds_to_polygons, polygon_bounds

_SAME_LANE = 0.5  # IoU of two pieces' extents across the object


def _long_axes(corners: np.ndarray) -> np.ndarray:
    """Each (4, 2) rectangle's longer side, as a vector."""
    sides = corners[:, 1:3] - corners[:, :2]
    return sides[np.arange(len(sides)), np.linalg.norm(sides, axis=2).argmax(1)]


def in_line(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether pairs of overlapping (N, 8) rectangles lie in one lane along the longer's axis."""
    pair = np.stack([first, second]).reshape(2, -1, 4, 2)
    ours, theirs = map(_long_axes, pair)
    axis = np.where(((ours**2).sum(1) >= (theirs**2).sum(1))[:, None], ours, theirs)
    across = pair[..., 1] * axis[:, :1] - pair[..., 0] * axis[:, 1:]
    low, high = across.min(2), across.max(2)
    return high.min(0) - low.max(0) > _SAME_LANE * (high.max(0) - low.min(0))


def agree_within(first: np.ndarray, second: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Whether pairs of horizontal boxes are alike inside (N, 4) areas that both tiles show."""
    pair = np.stack([polygon_bounds(first), polygon_bounds(second)])
    pair = pair.clip(np.tile(areas[:, :2], 2), np.tile(areas[:, 2:], 2))
    shared = (pair[..., 2:].min(0) - pair[..., :2].max(0)).clip(0).prod(1)
    return shared > 0.7 * (pair[..., 2:] - pair[..., :2]).prod(2).min(0)


def joined(pieces: np.ndarray, horizontal: bool) -> np.ndarray:
    """The box from the far end of one of these (N, 8) pieces to the far end of another."""
    corners = pieces.reshape(-1, 4, 2)
    if horizontal:
        return bounds_to_polygons([*corners.min((0, 1)), *corners.max((0, 1))])[0]
    axes = _long_axes(corners)
    along = corners @ axes[np.linalg.norm(axes, axis=1).argmax()]
    first, last, order = along.min(1).argmin(), along.max(1).argmax(), along.argsort(1)
    ends = np.stack([corners[first, order[first, :2]], corners[last, order[last, 2:]]])
    (start, end), width = ends.mean(1), np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1).mean()
    side = (end - start)[::-1] * [-1, 1] * width / (2 * np.linalg.norm(end - start))
    return np.concatenate([start - side, end - side, end + side, start + side])


def connected(pairs: np.ndarray) -> list[list[int]]:
    """The groups that (K, 2) pairs link."""
    groups: dict[int, list[int]] = {}
    for a, b in pairs.tolist():
        ours, theirs = groups.setdefault(a, [a]), groups.setdefault(b, [b])
        if ours is not theirs:
            ours += theirs
            groups.update(dict.fromkeys(theirs, ours))
    return list({id(group): group for group in groups.values()}.values())
