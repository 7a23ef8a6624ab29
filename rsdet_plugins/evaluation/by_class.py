"""Sorts detections and objects into classes, for either protocol's scorer."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rsdet_plugins.evaluation.ranking import Ranking, Scores
from rsdet_plugins.formats.records import Detections, Objects


class OneClass(NamedTuple):
    found: Detections  # by falling score; its images are the scenes of the truth
    objects: Objects
    object_scenes: np.ndarray

    def ranking(self, is_true: np.ndarray, counts: np.ndarray, to_find: np.ndarray) -> Ranking:
        """Of the detections that `counts` picks, and the objects that `to_find` picks."""
        objects = np.bincount(self.object_scenes[to_find], minlength=len(self.found.images))
        rows = is_true[counts], self.found.scores[counts], self.found.image_ids[counts]
        return Ranking(*rows, objects)


ClassScorer = Callable[[OneClass], tuple[dict[str, float], dict[float, Ranking]] | None]


def on_scenes_of(truth: Mapping[str, Objects], detections: Detections) -> Detections:
    """Renumbered to those scenes and sorted by falling score, ties in the scenes' given order."""
    index = {name: number for number, name in enumerate(truth)}
    scenes = np.array([index.get(name, -1) for name in detections.images], np.int64)
    found = replace(detections, images=tuple(truth), image_ids=scenes[detections.image_ids])
    found = found[found.image_ids >= 0]
    return found[np.argsort(-found.scores, kind="stable")]


def score_classes(
    detections: Detections, truth: Mapping[str, Objects], scorer: ClassScorer
) -> Scores:
    """`scorer` returns None for a class with nothing to find. Names match in any letter case."""
    objects = Objects.join(list(truth.values()))
    names = np.char.lower(objects.names)
    scenes = np.repeat(np.arange(len(truth)), [len(held) for held in truth.values()])
    detections = on_scenes_of(truth, detections)
    labels = {name.lower(): label for label, name in enumerate(detections.classes)}
    never_detected = sorted(set(names.tolist()) - set(labels))
    by_class, rankings, unscored = {}, {}, []
    values: dict[str, list[float]] = {}
    for name in (*detections.classes, *never_detected):
        rows = names == name.lower()
        found = detections[detections.labels == labels.get(name.lower(), -1)]
        if (result := scorer(OneClass(found, objects[rows], scenes[rows]))) is None:
            unscored.append(name)
            continue
        aps, rankings[name] = result
        total = int(rankings[name][0.5].objects.sum())
        by_class[name] = {"objects": total, "detections": len(found), **aps}
        for key, value in aps.items():
            values.setdefault(key, []).append(value)
    mean = {key: float(np.mean(column)) for key, column in values.items()}
    return Scores(by_class, mean, unscored, len(truth), rankings)
