import numpy as np
import pytest
import torch
import torchvision
from support import corners, random_boxes, reference_nms

from rsdet_plugins.ops import batched_nms, nms, nms_quadri, nms_rotated, suppression

SCORES, LABELS = torch.tensor([0.9, 0.8]), torch.tensor([0, 1])
ROTATED = dict(type="nms_rotated", iou_threshold=0.1)


def test_collinear_box_is_suppressed():
    boxes = torch.tensor([[612, 439, 214, 5, 1.18], [612, 439, 171, 5, 1.18]])
    assert nms_rotated(boxes, SCORES, 0.1)[1].tolist() == [0]


def test_labels_keep_equal_boxes_apart():
    box = (10.0, 10, 40, 20, 0.3)
    assert nms_rotated(torch.tensor([box, box]), SCORES, 0.1, LABELS)[1].tolist() == [0, 1]
    polygons = torch.tensor(corners(box)).repeat(2, 1)
    assert nms_quadri(polygons, SCORES, 0.1, LABELS)[1].tolist() == [0, 1]


def test_classes_stay_apart_at_negative_coordinates():
    boxes = torch.tensor([[10.0, 10, 40, 40, 0], [-41, -41, 40, 40, 0]])
    assert batched_nms(boxes, SCORES, LABELS, ROTATED)[1].tolist() == [0, 1]


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5])
@pytest.mark.parametrize("classes", [1, 3])
def test_rotated_and_polygon_nms_match_shapely(device, threshold, classes):
    rng = np.random.default_rng(0)
    boxes, scores = random_boxes(rng, 90) - [100, 100, 0, 0, 0], rng.random(90).round(1)
    boxes[0, 2:4] = 900, 25  # spans many cells of the index
    labels = rng.integers(0, classes, 90)
    expected = reference_nms(boxes, scores, threshold, labels)
    polygons = np.array([corners(box) for box in boxes])
    scores, labels = torch.tensor(scores, device=device), torch.tensor(labels, device=device)
    for op, shapes in ((nms_rotated, boxes), (nms_quadri, polygons)):
        shapes = torch.tensor(shapes, device=device)
        dets, keep = op(shapes, scores, threshold, labels)
        assert keep.tolist() == expected
        assert dets.equal(torch.column_stack([shapes, scores])[expected])


def test_far_pairs_are_skipped():
    # Comparing all 8e10 pairs would not finish.
    x, y = np.mgrid[:450, :450].reshape(2, -1) * 50.0
    boxes = torch.tensor(np.column_stack([x, y, np.tile([40, 10, 0.4], (len(x), 1))])).repeat(2, 1)
    keep = nms_rotated(boxes, torch.ones(len(boxes)), 0.1)[1]
    assert keep.equal(torch.arange(len(x)))


@pytest.mark.parametrize("route", ["_keep_on_host", "_keep_upright_on_device"])
def test_upright_nms_matches_torchvision_class_by_class(device, route):
    generator = torch.Generator().manual_seed(0)
    starts, sides, others = torch.rand(3, 3000, 2, generator=generator).to(device)
    boxes = torch.cat([starts * 400 - 300, starts * 400 - 299 + sides**3 * 200], 1)
    scores, labels = others[:, 0], (others[:, 1] * 3).long()
    expected = set()
    for label in range(3):
        rows = (labels == label).nonzero()[:, 0]
        expected |= set(rows[torchvision.ops.nms(boxes[rows], scores[rows], 0.5)].tolist())
    keep = getattr(suppression, route)(boxes, scores, 0.5, labels)
    assert set(keep.tolist()) == expected
    assert (scores[keep].diff() <= 0).all()


def test_options_of_upright_nms():
    boxes = np.array([[0, 0, 2, 2], [1, 0, 3, 2], [9, 9, 12, 12]], np.float32)
    scores = np.array([0.9, 0.8, 0.1], np.float32)
    assert nms(boxes, scores, 0.4)[1].tolist() == [0, 1, 2]  # IoU 1/3
    assert nms(boxes, scores, 0.4, offset=1)[1].tolist() == [0, 2]  # IoU 1/2
    assert nms(boxes, scores, 0.4, score_threshold=0.5)[1].tolist() == [0, 1]
    assert isinstance(nms(boxes, scores, 0.4, max_num=1)[0], np.ndarray)


def test_options_of_batched_nms():
    boxes = torch.tensor([[10.0, 10, 40, 40, 0]] * 2)
    assert batched_nms(boxes, SCORES, LABELS, ROTATED, class_agnostic=True)[1].tolist() == [0]
    assert batched_nms(boxes, SCORES, LABELS, {**ROTATED, "max_num": 1})[1].tolist() == [0]
    assert batched_nms(boxes, SCORES.flip(0), LABELS, None)[1].tolist() == [1, 0]


def test_no_boxes_and_broken_boxes():
    dets, keep = nms_rotated(torch.zeros(0, 5), torch.zeros(0), 0.1)
    assert (dets.shape, keep.shape) == ((0, 6), (0,))
    boxes = torch.tensor([[5, 5, 9, 9, 0], [np.nan] * 5, [1e30, 0, 4, 4, 0], [5, 5, 9, 9, 0]])
    assert nms_rotated(boxes, torch.ones(4), 0.1)[1].tolist() == [0, 1, 2]
