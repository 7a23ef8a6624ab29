"""Puts what was found on tiles back together into scenes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rsdet_plugins.formats.records import Detections, Objects, rows_by_group
from rsdet_plugins.geometry.overlap import polygon_overlaps
from rsdet_plugins.geometry.polygons import polygon_areas, polygon_bounds
from rsdet_plugins.geometry.suppression import suppress
from rsdet_plugins.scenes.cutting import CUT_FLAG
from rsdet_plugins.scenes.grid import Placement, locate_tile

MERGE_IOU = 0.1  # the devkit's
HORIZONTAL_MERGE_IOU = 0.7  # the horizontal boxes of ships that lie side by side overlap widely
_EDGE_MARGIN = 4  # pixels from a tile's edge within which a box may have been cut
# A box is a fragment of another that holds this share of it, is this much larger, and has this
# share of its score. The last keeps weak, oversized boxes from swallowing good ones.
_FRAGMENT_SHARE, _WHOLE_GROWTH, _WHOLE_SCORE = 0.7, 1.1, 0.5
_PAIRS_AT_ONCE = 2**22


def _to_scene(polygons: np.ndarray, tiles: np.ndarray, places: Sequence[Placement]) -> np.ndarray:
    offsets = np.array([place.offset * 4 for place in places]).reshape(-1, 8)
    rates = np.array([place.rate for place in places])
    return (polygons + offsets[tiles]) / rates[tiles, None]


def _held_pairs(polygons: np.ndarray, inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """(K, 2) rows where one of `inner` lies mostly within one of `outer`."""
    pairs: list[np.ndarray] = [np.zeros((0, 2), np.int64)]
    step = max(1, _PAIRS_AT_ONCE // max(1, len(outer)))
    for start in range(0, len(inner), step):
        rows = inner[start : start + step]
        shares = polygon_overlaps(
            polygons[rows], polygons[outer], over_first=True, dtype=np.float32
        )
        i, j = np.nonzero(shares >= _FRAGMENT_SHARE)
        pairs.append(np.column_stack([rows[i], outer[j]]))
    return np.concatenate(pairs)


def _near_tile_edge(on_tiles: Detections, sizes: np.ndarray) -> np.ndarray:
    bounds = polygon_bounds(on_tiles.polygons)
    far_edges = sizes[on_tiles.image_ids] - _EDGE_MARGIN
    return (bounds[:, :2] <= _EDGE_MARGIN).any(1) | (bounds[:, 2:] >= far_edges).any(1)


def _without_fragments(
    found: Detections, rows: np.ndarray, tiles: np.ndarray, at_edge: np.ndarray
) -> np.ndarray:
    """Drop boxes that a tile's edge has cut, where another tile shows more of the object."""
    part, whole = _held_pairs(found.polygons, rows[at_edge[rows]], rows).T
    is_fragment = (
        (tiles[part] != tiles[whole])
        & (found.labels[part] == found.labels[whole])
        & (found.scores[whole] >= _WHOLE_SCORE * found.scores[part])
        & (
            polygon_areas(found.polygons[whole])
            > _WHOLE_GROWTH * polygon_areas(found.polygons[part])
        )
    )
    return np.setdiff1d(rows, part[is_fragment])


def merge_detections(
    on_tiles: Detections, tile_sizes: np.ndarray | None = None, iou_threshold: float | None = None
) -> Detections:
    """Detections by scene. Images that are not tiles pass through as they are.

    `tile_sizes` holds each image's width and height; without it they come from the names.
    """
    if iou_threshold is None:
        iou_threshold = HORIZONTAL_MERGE_IOU if on_tiles.horizontal else MERGE_IOU
    places = [locate_tile(name) for name in on_tiles.images]
    if tile_sizes is None:
        tile_sizes = np.array([place.presumed_size for place in places])
    at_edge = _near_tile_edge(on_tiles, tile_sizes.reshape(-1, 2))
    scenes, scene_of_tile, tile_counts = np.unique(
        np.array([place.scene for place in places], str), return_inverse=True, return_counts=True
    )
    found = replace(
        on_tiles,
        images=tuple(scenes.tolist()),
        image_ids=scene_of_tile[on_tiles.image_ids],
        polygons=_to_scene(on_tiles.polygons, on_tiles.image_ids, places),
    )
    kept = [np.zeros(0, np.int64)]
    for rows, count in zip(rows_by_group(found.image_ids, len(scenes)), tile_counts, strict=True):
        if count > 1:
            rows = _without_fragments(found, rows, on_tiles.image_ids, at_edge)
            scene = found[rows]
            rows = rows[suppress(scene.polygons, scene.scores, iou_threshold, scene.labels)]
        kept.append(rows)
    return found[np.concatenate(kept)]


def merge_labels(by_tile: Mapping[str, Objects]) -> dict[str, Objects]:
    """Rebuild scenes' labels from their tiles', keeping the best copy of each object."""
    names_by_scene: dict[str, list[str]] = {}
    for name in by_tile:
        names_by_scene.setdefault(locate_tile(name).scene, []).append(name)
    merged = {}
    for scene, names in names_by_scene.items():
        objects = Objects.join([by_tile[name] for name in names])
        tiles = np.repeat(np.arange(len(names)), [len(by_tile[name]) for name in names])
        polygons = _to_scene(objects.polygons, tiles, [locate_tile(name) for name in names])
        # Uncut before cut, then larger before smaller.
        rank = np.lexsort((-polygon_areas(polygons), objects.difficult == CUT_FLAG)).argsort()
        rows = np.arange(len(objects))
        copy, better = _held_pairs(polygons, rows, rows).T
        is_copy = (
            (rank[better] < rank[copy])
            & (tiles[better] != tiles[copy])
            & (objects.names[better] == objects.names[copy])
        )
        # Small objects may lie within a large one of their class; a copy is cut or about as large.
        iou = polygon_overlaps(polygons[copy], polygons[better], aligned=True)
        is_copy &= (iou > 0.5) | (objects.difficult[copy] == CUT_FLAG)
        merged[scene] = replace(objects, polygons=polygons)[np.setdiff1d(rows, copy[is_copy])]
    return merged
