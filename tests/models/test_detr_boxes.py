"""The decoder's box arithmetic, and who is matched to what."""

import itertools
import math

import numpy as np
import pytest
import torch
import torchvision
from support import build_model, random_boxes, reference_iou, shape, training_batch

from rsdet_plugins.formats.dota import read_labels
from rsdet_plugins.geometry.polygons import rectangles_to_boxes
from rsdet_plugins.models.detr import matching
from rsdet_plugins.models.detr.denoising import noisy_queries
from rsdet_plugins.models.detr.horizontal_space import HorizontalSpace
from rsdet_plugins.models.detr.oriented_space import OrientedSpace
from rsdet_plugins.models.detr.targets import pad_targets

PYRAMID = [(32, 32), (16, 16), (8, 8)], (8, 16, 32), torch.device("cpu")
ORIENTED, HORIZONTAL = OrientedSpace(*PYRAMID), HorizontalSpace(*PYRAMID)


def boxes(count, seed=0):
    return torch.tensor(random_boxes(np.random.default_rng(seed), count), dtype=torch.float32)


def targets_of(space, *by_image, labels=None, slots=0):
    return pad_targets(training_batch(by_image, labels=labels)["data_samples"], space.width, slots)


def measures(found, truth):
    terms = ORIENTED.distance, lambda *pair: ORIENTED.overlap(*pair)[1], ORIENTED.overlap_cost
    return torch.stack([term(found, truth) for term in terms])


@pytest.mark.parametrize("quarter_turns", [1, 2, -1, 4])
def test_every_way_to_write_a_box_costs_the_same(quarter_turns):
    truth = boxes(50)
    found = truth + torch.randn(50, 5) * 0.3
    order = [0, 1, 3, 2, 4] if quarter_turns % 2 else list(range(5))
    turn = torch.tensor([0, 0, 0, 0, quarter_turns * math.pi / 2])
    for pair in ((found[:, order] + turn, truth), (found, truth[:, order] + turn)):
        torch.testing.assert_close(measures(*pair), measures(found, truth), atol=2e-3, rtol=0)


def test_costs_are_continuous_as_a_box_turns_past_the_wrap_around():
    truth = torch.tensor([[50, 50, 60, 12, math.pi / 2 - 0.01]]).expand(4001, 5)
    found = truth.clone()
    found[:, 4] = (torch.linspace(0, 2 * math.pi, 4001) + math.pi / 2) % math.pi - math.pi / 2
    assert measures(found, truth).diff().abs().max() < 0.02


def test_a_square_is_turned_the_short_way():
    truth = torch.tensor([[50.0, 50, 30, 30, 0]])
    for angle, direction in ((0.3, 1), (math.pi / 2 - 0.3, -1)):
        found = torch.tensor([[50, 50, 30, 30, angle]], requires_grad=True)
        measures(found, truth)[:2].sum().backward()
        assert direction * found.grad[0, 4] > 0.1


def test_a_square_proposal_has_a_bounded_gradient():
    deltas = torch.cat([torch.zeros(1, 5), torch.randn(20, 5) * 1e-3]).requires_grad_()
    found = ORIENTED.propose(torch.tensor([50.0, 50, 8]), deltas)
    measures(found, torch.tensor([50, 50, 30, 30, 0.3]).expand(21, 5))[:2].sum().backward()
    assert deltas.grad.abs().max() < 10


def test_oriented_overlap_is_the_iou():
    truth = boxes(20)
    found = truth + torch.randn(20, 5) * 0.3
    expected = [reference_iou(a, b) for a, b in zip(found, truth, strict=True)]
    assert ORIENTED.overlap(found, truth)[0].tolist() == pytest.approx(expected, abs=1e-5)


def test_sampling_follows_the_boxs_axes():
    box = boxes(1)
    offsets = torch.tensor([[[0.5, -0.5], [0.5, 0.5], [-0.5, 0.5], [-0.5, -0.5]]])
    points = ORIENTED.locate(box, offsets)[0] * 256
    assert points.numpy() == pytest.approx(np.array(shape(box[0]).exterior.coords[:4]), abs=1e-3)


def test_horizontal_overlap_is_torchvisions_giou():
    first, second = (torch.rand(9, 4) * 0.5 + 0.1 for _ in "12")
    expected = torchvision.ops.generalized_box_iou(*map(HORIZONTAL.to_pixels, (first, second)))
    torch.testing.assert_close(1 - HORIZONTAL.overlap_cost(first[:, None], second), expected)


def test_batched_matching_finds_the_cheapest_assignment_of_each_output_and_image():
    torch.manual_seed(0)
    labels = [[1, 0, 1], [], [0] * 5]
    targets = targets_of(ORIENTED, *(boxes(len(held), 1) for held in labels), labels=labels)
    found, logits = boxes(24, 2).view(2, 3, 4, 5), torch.randn(2, 3, 4, 2)
    places, objects, is_real = matching.match_one_to_one(
        logits, found, targets, ORIENTED, (2, 1, 4)
    )
    slots = objects - targets.rows[targets.images[objects], 0]
    pairs = torch.stack([*torch.unravel_index(places, (2, 3, 4)), slots], 1)[is_real]

    def cost(output, image, query, slot):
        p = logits[output, image, query, labels[image][slot]].sigmoid()
        focal = -0.25 * (1 - p) ** 2 * p.log() + 0.75 * p**2 * (1 - p).log()
        pair = found[output, image, query], targets.boxes[targets.rows[image, slot]]
        return (2 * focal + ORIENTED.distance(*pair) + 4 * ORIENTED.overlap_cost(*pair)).item()

    assert len(pairs) == 2 * (3 + 4)
    for output, image in itertools.product(range(2), (0, 2)):
        count = len(labels[image])
        table = np.array([[cost(output, image, q, s) for s in range(count)] for q in range(4)])
        table = table if count < 4 else table.T
        orders = itertools.permutations(range(len(table)), table.shape[1])
        best = min(table[list(order), range(table.shape[1])].sum() for order in orders)
        ours = sum(cost(*row) for row in pairs.tolist() if row[:2] == [output, image])
        assert ours == pytest.approx(best, rel=1e-5)


def test_denoising_has_a_near_and_a_far_copy_of_each_object():
    torch.manual_seed(0)
    truth = torch.tensor([[100.0, 100, 140, 120], [90, 110, 120, 150]])
    targets = targets_of(HORIZONTAL, truth, truth[:1], labels=[[3, 5], [3]], slots=1001)
    objects = HORIZONTAL.from_pixels(targets.boxes)
    noisy = noisy_queries(targets, objects, HORIZONTAL, classes=1000, budget=1001, label_noise=0.25)
    in_groups = noisy.groups >= 0
    copies = HORIZONTAL.to_pixels(noisy.boxes[0, in_groups]).view(2, 500, 2, 4).transpose(0, 1)
    moved = (copies - truth).abs() / ((truth[:, 2:] - truth[:, :2]).tile(2) / 2)
    assert 0.95 < moved[:, 0].max() <= 1.001
    uncrossed = moved[:, 1][(copies[:, 1, :, 2:] - copies[:, 1, :, :2] > 1).all(-1)]
    assert 0.999 < uncrossed.min() < 1.05 and 1.95 < uncrossed.max() < 2.001
    labels = noisy.labels[:, in_groups].view(2, 2, 500, 2)
    assert (labels[0] != torch.tensor([3, 5])).float().mean() == pytest.approx(0.25, abs=0.03)
    assert (labels[1, ..., 1] == 1000).all()
    places, rows, is_real = noisy.pairs(1)
    assert is_real.sum() == 500 * 3
    assert rows[is_real].equal(targets.rows[places // 2002, places % 2002 % 2][is_real])
    sees = noisy.attention_bias(2) == 0
    assert sees[0].nonzero().flatten().tolist() == [0, 1, 1001, 1002, 2002, 2003]
    assert sees[-1].nonzero().flatten().tolist() == [2002, 2003]


@pytest.mark.parametrize("count", [257, 2000])
def test_a_crowd_gets_a_bounded_number_of_noisy_queries(count):
    targets = targets_of(ORIENTED, boxes(count), boxes(3), slots=100)
    noisy = noisy_queries(targets, targets.boxes, ORIENTED, classes=1, budget=100, label_noise=0)
    assert noisy.boxes.shape == (2, 512, 5) and not noisy.groups.any()
    assert noisy.objects[0].tolist() == list(range(256))
    assert noisy.objects[1].tolist() == [count, count + 1, count + 2] + [-1] * 253


def test_a_dense_harbour_gives_every_ship_a_query_and_a_cell(real_data):
    ships = read_labels(next((real_data / "dota/val").rglob("P0706.txt")))
    truth = rectangles_to_boxes(ships.polygons[ships.names == "ship"])
    assert len(truth) == 531
    space = OrientedSpace([(1184 // s,) * 2 for s in (4, 8, 16, 32)], (4, 8, 16, 32), PYRAMID[2])
    tokens, _, is_kept = (
        x.view(531, 9) for x in matching.match_cells(targets_of(space, truth), space, 9)
    )
    assert is_kept.any(1).all() and len(tokens[is_kept].unique()) == is_kept.sum()

    model = build_model("msrs-detr-obb-nano_hrsc", {"model.bbox_head.num_queries": 900})
    batch = model.data_preprocessor(training_batch([truth / 2], (592, 592)), True)
    sum(model(**batch, mode="loss").values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
