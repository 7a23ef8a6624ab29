"""Precision, recall and AP of horizontal boxes, by COCO's rules."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from rsdet_plugins.evaluation.by_class import OneClass, score_classes
from rsdet_plugins.evaluation.ranking import STANDARD_THRESHOLDS, Ranking, Scores
from rsdet_plugins.evaluation.scorer import average_precisions
from rsdet_plugins.formats.records import Detections, Objects
from rsdet_plugins.geometry.overlap import kernel
from rsdet_plugins.geometry.polygons import polygon_bounds

MAX_DETECTIONS = 100  # of each class on each image
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}
_THRESHOLDS = np.linspace(0.5, 0.95, 10)  # as pycocotools rounds them


@kernel
def _match(
    found: np.ndarray,
    spans: np.ndarray,
    truth: np.ndarray,
    is_crowd: np.ndarray,
    to_find: np.ndarray,
    thresholds: np.ndarray,
) -> np.ndarray:
    """At each threshold, each detection's object or -1. `spans` are the rows of its scene's."""
    taken = np.zeros((len(thresholds), len(truth)), np.bool_)
    targets = np.full((len(thresholds), len(found)), -1)
    for i in range(len(found)):
        box, best = found[i], thresholds.copy()
        area = (box[2] - box[0]) * (box[3] - box[1])
        for j in range(spans[i, 0], spans[i, 1]):
            other = truth[j]
            width = min(box[2], other[2]) - max(box[0], other[0])
            height = min(box[3], other[3]) - max(box[1], other[1])
            if width <= 0 or height <= 0:
                continue
            union = area + (other[2] - other[0]) * (other[3] - other[1]) - width * height
            iou = width * height / (area if is_crowd[j] else union)
            for t in range(len(thresholds)):
                held = targets[t, i]
                if iou < thresholds[t] or (taken[t, j] and not is_crowd[j]):
                    continue
                # An object that counts beats one that does not, whatever their IoU.
                same_kind = held >= 0 and to_find[j] == to_find[held]
                if held < 0 or (iou >= best[t] if same_kind else to_find[j]):
                    targets[t, i], best[t] = j, iou
        for t in range(len(thresholds)):
            if targets[t, i] >= 0:
                taken[t, targets[t, i]] = True
    return targets


def _areas(bounds: np.ndarray) -> np.ndarray:
    return (bounds[:, 2:] - bounds[:, :2]).prod(1)


def _rank(group: OneClass, low: float, high: float) -> dict[float, Ranking] | None:
    found, objects, scenes = group
    boxes, truth = polygon_bounds(found.polygons), polygon_bounds(objects.polygons)
    areas = np.where(np.isnan(objects.areas), _areas(truth), objects.areas)
    is_crowd = objects.difficult != 0
    to_find = ~is_crowd & (areas >= low) & (areas <= high)
    if not to_find.any():
        return None
    spans = np.column_stack(
        [np.searchsorted(scenes, found.image_ids, s) for s in ("left", "right")]
    )  # type: ignore[call-overload]
    miss_counts = (_areas(boxes) >= low) & (_areas(boxes) <= high)
    all_targets = _match(boxes, spans, truth, is_crowd, to_find, _THRESHOLDS)
    return {
        threshold: group.ranking(
            targets >= 0, np.where(targets >= 0, to_find[targets], miss_counts), to_find
        )
        for threshold, targets in zip(STANDARD_THRESHOLDS, all_targets, strict=True)
    }


def _score_class(
    limit: int, group: OneClass
) -> tuple[dict[str, float], dict[float, Ranking]] | None:
    scenes = group.found.image_ids
    order = np.argsort(scenes, kind="stable")
    place_in_scene = np.arange(len(order)) - np.searchsorted(scenes[order], scenes[order])
    group = group._replace(found=group.found[np.sort(order[place_in_scene < limit])])
    if (rankings := _rank(group, 0, np.inf)) is None:
        return None
    aps = average_precisions("coco", rankings)
    for size, bounds in SIZES.items():
        if of_size := _rank(group, *bounds):
            aps[f"coco_ap_{size}"] = average_precisions("coco", of_size)["coco_ap50_95"]
    return aps, rankings


def _add_precision_and_recall(scores: Scores) -> None:
    """At IoU 0.5, and at the one score threshold that gives the best mean F1 over the classes."""
    rankings = [by_threshold[0.5] for by_threshold in scores.rankings.values()]
    cuts = np.unique(np.concatenate([[1], *(r.scores[r.is_true] for r in rankings)]))
    recall, precision = np.stack(
        [
            np.pad(r.curve(), ((0, 0), (1, 0)))[:, np.searchsorted(-r.scores, -cuts, "right")]
            for r in rankings
        ],
        1,
    )
    best = (precision * recall / np.maximum(precision + recall, 1e-12)).mean(0).argmax()
    for values, p, r in zip(
        scores.classes.values(), precision[:, best], recall[:, best], strict=True
    ):
        values.update(precision=float(p), recall=float(r))
    scores.mean.update(
        precision=float(precision[:, best].mean()),
        recall=float(recall[:, best].mean()),
        score_threshold=float(cuts[best]),
    )


def score_by_coco(
    detections: Detections, truth: Mapping[str, Objects], max_detections: int = MAX_DETECTIONS
) -> Scores:
    """Boxes are the polygons' bounds. A difficult object is what COCO calls a crowd."""
    scores = score_classes(detections, truth, partial(_score_class, max_detections))
    if scores.mean:
        _add_precision_and_recall(scores)
    return scores
