"""What one model gets wrong, in numbers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rsdet_plugins.evaluation.by_class import on_scenes_of
from rsdet_plugins.evaluation.files import score_either
from rsdet_plugins.formats.records import Detections, Objects, rows_by_group
from rsdet_plugins.geometry.overlap import best_matches, polygon_overlaps
from rsdet_plugins.geometry.polygons import polygon_areas, rectangles_to_boxes

SIZE_EDGES = (0, 16, 32, 64, 96, 192, np.inf)
ASPECT_EDGES = (1, 2, 3, 5, 7, np.inf)


def size_of(polygons: np.ndarray) -> np.ndarray:
    return np.sqrt(polygon_areas(polygons))


def aspect_of(polygons: np.ndarray) -> np.ndarray:
    length, width = rectangles_to_boxes(polygons)[:, 2:4].clip(1e-6).T
    return length / width


class Review(NamedTuple):
    """Detections from a score threshold on, each tied to at most one object of any class."""

    found: Detections
    objects: Objects
    object_scenes: np.ndarray
    object_labels: np.ndarray
    target: np.ndarray  # each detection's object, or -1

    @classmethod
    def of(cls, detections: Detections, truth: Mapping[str, Objects], score_thr: float) -> "Review":
        found = on_scenes_of(truth, detections[detections.scores >= score_thr])
        objects = Objects.join(list(truth.values()))
        scenes = np.repeat(np.arange(len(truth)), [len(held) for held in truth.values()])
        label_of = {name.lower(): label for label, name in enumerate(found.classes)}
        labels = np.array([label_of[name.lower()] for name in objects.names], int)
        target = np.full(len(found), -1)
        groups = (rows_by_group(ids, len(truth)) for ids in (found.image_ids, scenes))
        for rows, held in zip(*groups, strict=True):
            iou = polygon_overlaps(found.polygons[rows], objects.polygons[held])
            i, j = np.nonzero(iou > 0.5)
            is_free = np.ones(len(held), bool)
            # The right class first, then the higher score, then the closer box.
            for k in np.lexsort((-iou[i, j], i, found.labels[rows[i]] != labels[held[j]])):
                if target[rows[i[k]]] < 0 and is_free[j[k]]:
                    target[rows[i[k]]], is_free[j[k]] = (
                        held[j[k]],
                        objects.difficult[held[j[k]]] != 0,
                    )
        return cls(found, objects, scenes, labels, target)

    def misses(self) -> np.ndarray:
        """Objects without a detection, largest first."""
        rows = np.setdiff1d(np.flatnonzero(self.objects.difficult == 0), self.target)
        return rows[np.argsort(-polygon_areas(self.objects.polygons[rows]))]

    def false_alarms(self) -> np.ndarray:
        """Detections without an object, surest first."""
        return np.flatnonzero(self.target < 0)

    def confusion(self) -> np.ndarray:
        """Rows are labels and columns detections. The last of each is the background."""
        none = len(self.found.classes)
        counts = np.zeros((none + 1, none + 1), int)
        is_counted = np.append(self.objects.difficult == 0, True)[self.target]
        labelled = np.append(self.object_labels, none)[self.target]
        np.add.at(counts, (labelled[is_counted], self.found.labels[is_counted]), 1)
        np.add.at(counts, (self.object_labels[self.misses()], none), 1)
        return counts

    def errors_by_scene(self) -> np.ndarray:
        scenes = self.object_scenes[self.misses()], self.found.image_ids[self.false_alarms()]
        return np.bincount(np.concatenate(scenes), minlength=len(self.found.images))


def ap_by_range(
    detections: Detections,
    truth: Mapping[str, Objects],
    measure: str,
    edges: Sequence[float],
    key: str,
) -> list[tuple[float, int]]:
    """The AP and the number of objects in each range of "size" or "aspect".

    A detection belongs to the range of the object that it hits, or failing any to its own.
    """
    value_of = {"size": size_of, "aspect": aspect_of}[measure]
    found, objects = on_scenes_of(truth, detections), Objects.join(list(truth.values()))
    scenes = np.repeat(np.arange(len(truth)), [len(held) for held in truth.values()])
    iou, target = best_matches(found.polygons, found.image_ids, objects.polygons, scenes)
    values = np.where(iou > 0.5, value_of(objects.polygons)[target], value_of(found.polygons))
    results = []
    for index in range(1, len(edges)):
        within = {n: o[np.digitize(value_of(o.polygons), edges) == index] for n, o in truth.items()}
        scores = score_either(found[np.digitize(values, edges) == index], within)
        count = sum(int(row["objects"]) for row in scores.classes.values())
        results.append((scores.mean.get(key, np.nan), count))
    return results
