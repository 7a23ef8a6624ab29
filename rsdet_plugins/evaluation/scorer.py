"""Average precision on whole scenes, by the rules of the DOTA devkit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rsdet_plugins.formats.records import Detections, Objects
from rsdet_plugins.geometry.overlap import best_matches
from rsdet_plugins.geometry.polygons import polygon_areas

STANDARD_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
# As the devkit computes them: three lie just above 0.3, 0.6 and 0.7, and that shows in results.
_VOC07_RECALLS = np.arange(0, 1.1, 0.1)


def _envelope(precision: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(precision[::-1])[::-1]


def voc07_ap(recall: np.ndarray, precision: np.ndarray) -> float:
    return float(np.append(_envelope(precision), 0)[np.searchsorted(recall, _VOC07_RECALLS)].mean())


def voc12_ap(recall: np.ndarray, precision: np.ndarray) -> float:
    return float((np.diff(recall, prepend=0) * _envelope(precision)).sum())


_PROTOCOLS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "voc07": voc07_ap,
    "voc12": voc12_ap,
}


def ap_key(protocol: str, threshold: float) -> str:
    return f"{protocol}_ap{threshold * 100:g}"


@dataclass(frozen=True)
class Scores:
    """APs as fractions. Classes without a counted object are `unscored`, and not in the mean."""

    classes: dict[str, dict[str, float]]
    mean: dict[str, float]
    unscored: list[str]
    scenes: int
    curves: dict[str, tuple[np.ndarray, np.ndarray]]  # recall and precision at IoU 0.5


@dataclass(frozen=True)
class _Matches:
    """One class's detections by falling score, each with the object it overlaps most."""

    iou: np.ndarray
    target: np.ndarray
    target_counts: np.ndarray  # False for a difficult object
    miss_counts: np.ndarray  # False for a detection outside the sizes being scored
    objects: int

    def curve(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Recall and precision after each detection."""
        hits = self.iou > threshold
        rows = np.flatnonzero(hits & self.target_counts)
        true = np.zeros(len(hits), bool)
        true[rows[np.unique(self.target[rows], return_index=True)[1]]] = True
        found = np.cumsum(true[np.where(hits, self.target_counts, self.miss_counts)])
        return found / self.objects, found / np.arange(1, len(found) + 1)

    def average_precisions(self, thresholds: Sequence[float]) -> dict[str, float]:
        curves = {threshold: self.curve(threshold) for threshold in thresholds}
        aps: dict[str, float] = {}
        for protocol, average in _PROTOCOLS.items():
            aps |= {ap_key(protocol, t): average(*curve) for t, curve in curves.items()}
            standard = [aps[ap_key(protocol, threshold)] for threshold in STANDARD_THRESHOLDS]
            aps[f"{protocol}_ap50_95"] = float(np.mean(standard))
        return aps


def score_detections(
    detections: Detections,
    truth: Mapping[str, Objects],
    extra_thresholds: Sequence[float] = (),
    size_range: tuple[float, float] = (0, np.inf),
) -> Scores:
    """Score on the scenes of `truth`; detections on other scenes are left out.

    Classes match in any letter case. `size_range` bounds the square root of the area: objects
    outside it are treated as difficult, and so are detections outside it that hit nothing.
    """

    def in_range(polygons: np.ndarray) -> np.ndarray:
        size = np.sqrt(polygon_areas(polygons))
        return (size >= size_range[0]) & (size < size_range[1])

    objects = Objects.join(list(truth.values()))
    object_names = np.char.lower(objects.names)
    object_scenes = np.repeat(np.arange(len(truth)), [len(held) for held in truth.values()])
    counted = (objects.difficult == 0) & in_range(objects.polygons)
    scene_index = {name: index for index, name in enumerate(truth)}
    scene_of_image = np.array([scene_index.get(name, -1) for name in detections.images], np.int64)
    detections = detections[scene_of_image[detections.image_ids] >= 0]
    detections = detections[np.argsort(-detections.scores, kind="stable")]

    labels = {name.lower(): label for label, name in enumerate(detections.classes)}
    never_detected = sorted(set(object_names.tolist()) - set(labels))
    thresholds = sorted({*STANDARD_THRESHOLDS, *extra_thresholds})
    by_class, curves, unscored, all_aps = {}, {}, [], []
    for name in (*detections.classes, *never_detected):
        rows = object_names == name.lower()
        if not counted[rows].any():
            unscored.append(name)
            continue
        found = detections[detections.labels == labels.get(name.lower(), -1)]
        iou, target = best_matches(
            found.polygons,
            scene_of_image[found.image_ids],
            objects.polygons[rows],
            object_scenes[rows],
        )
        total = int(counted[rows].sum())
        matches = _Matches(iou, target, counted[rows][target], in_range(found.polygons), total)
        all_aps.append(matches.average_precisions(thresholds))
        curves[name] = matches.curve(0.5)
        by_class[name] = {"objects": total, "detections": len(found), **all_aps[-1]}
    keys = all_aps[0] if all_aps else ()
    mean = {key: float(np.mean([aps[key] for aps in all_aps])) for key in keys}
    return Scores(by_class, mean, unscored, len(truth), curves)
