import numpy as np
import pytest
from support import A, B, detections, objects, random_boxes, reference_iou

from rsdet_plugins.evaluation.ranking import voc07_ap
from rsdet_plugins.evaluation.scorer import score_detections
from rsdet_plugins.formats import hrsc
from rsdet_plugins.formats.records import Objects


def ap(found, truth, key="voc12_ap50"):
    return score_detections(detections(found), truth).mean[key]


def test_difficult_object_need_not_be_found():
    assert ap({"1": [(A, 1)]}, {"1": objects(A, B, difficult=[0, 1])}) == 1


def test_hit_on_an_image_of_only_difficult_objects_is_not_false():
    truth = {"1": objects(A), "2": objects(B, difficult=[2])}
    assert ap({"1": [(A, 0.8)], "2": [(B, 0.9)]}, truth) == 1


def test_iou_equal_to_the_threshold_is_a_miss():
    truth = {"1": objects((100, 100, 40, 10, 0))}
    assert ap({"1": [((100, 100, 20, 10, 0), 1)]}, truth) == 0
    assert ap({"1": [((100, 100, 20.01, 10, 0), 1)]}, truth) == 1


def test_second_hit_is_false():
    found = {"1": [(A, 0.9), (A, 0.8), (B, 0.7)]}
    assert ap(found, {"1": objects(A, B)}) == pytest.approx((1 + 2 / 3) / 2)


def test_recall_of_exactly_three_tenths_misses_the_devkits_fourth_point():
    assert voc07_ap(np.array([3 / 10]), np.array([1.0])) == pytest.approx(3 / 11)


def test_classes_without_truth_or_without_detections():
    truth = {
        "1": Objects.join([objects(A, name="Ship"), objects(B, name="harbor")]),
        "2": objects(),
    }
    scores = score_detections(detections({"1": [(A, 1), (A, 1, 1)]}, ["ship", "plane"]), truth)
    assert {name: aps["voc07_ap50"] for name, aps in scores.classes.items()} == dict(
        ship=1, harbor=0
    )
    assert (scores.mean["voc07_ap50"], scores.unscored) == (0.5, ["plane"])


@pytest.mark.parametrize("seed", range(3))
def test_matches_a_plain_scorer(seed):
    rng = np.random.default_rng(seed)
    boxes = {str(scene): random_boxes(rng, 12) for scene in range(3)}
    flags = {scene: (rng.random(12) < 0.2).tolist() for scene in boxes}
    jitter = [2, 2, 2, 1, 0.05]
    found = {
        scene: [
            (held[i] + rng.uniform(-1, 1, 5) * jitter, rng.random()) for i in rng.choice(12, 20)
        ]
        for scene, held in boxes.items()
    }
    truth = {scene: objects(*boxes[scene], difficult=flags[scene]) for scene in boxes}
    ranked = sorted((-score, scene, box) for scene in found for box, score in found[scene])
    total = sum(not flag for scene in flags for flag in flags[scene])
    for threshold in (0.5, 0.75):
        taken, outcomes = set(), []
        for _, scene, box in ranked:
            iou, best = max((reference_iou(box, other), i) for i, other in enumerate(boxes[scene]))
            if iou <= threshold:
                outcomes.append(False)
            elif not flags[scene][best]:
                outcomes.append((scene, best) not in taken)
                taken.add((scene, best))
        precision = np.cumsum(outcomes) / np.arange(1, len(outcomes) + 1)
        expected = sum(precision[i:].max() for i in np.flatnonzero(outcomes)) / total
        assert ap(found, truth, f"voc12_ap{threshold * 100:.0f}") == pytest.approx(expected)


def test_real_labels_as_detections_score_one(real_data):
    samples = hrsc.find_samples(real_data / "hrsc2016", "trainval")
    truth = {name: hrsc.read_annotation(xml).objects for name, (_, xml) in samples.items()}
    found = {name: [(p, 1) for p in held.polygons.astype("f4")] for name, held in truth.items()}
    assert ap(found, truth, "voc07_ap50_95") == 1
