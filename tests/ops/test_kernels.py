"""Each Triton kernel against its tensor reference: on a GPU, or else in Triton's interpreter."""

import numpy as np
import pytest
import torch
from support import random_boxes, reference_iou

from rsdet_plugins.ops import roi_align, roi_align_rotated
from rsdet_plugins.ops.assignment import best_objects, hungarian_match
from rsdet_plugins.ops.gaussians import gaussian_similarity
from rsdet_plugins.ops.padded_nms import suppress_sorted
from rsdet_plugins.ops.pyramid_pooling import Pooling, pool_by_kernel, pool_every_level

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytest.importorskip("triton")
SCALE = 12 if DEVICE == "cuda" else 1  # the interpreter is slow

from rsdet_plugins.ops.kernels import activations, gaussians, hungarian, overlap, suppression  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy, on masked lanes


def boxes_of(shape, width, seed=0, extent=150):
    rotated = random_boxes(np.random.default_rng(seed), int(np.prod(shape)), extent)
    rotated = torch.tensor(rotated).float().view(*shape, 5)
    if width == 5:
        return rotated
    return torch.cat([rotated[..., :2], rotated[..., :2] + rotated[..., 2:4]], -1).round()


def on_device(*tensors):
    return [tensor.to(DEVICE) for tensor in tensors]


@pytest.mark.parametrize("width", [4, 5])
def test_nms(width):
    boxes = boxes_of((3, 90 * SCALE), width)
    is_valid = torch.rand(boxes.shape[:2], generator=torch.manual_seed(0)) < 0.9
    is_valid[1, 40:] = is_valid[2] = False
    expected = suppress_sorted(boxes, is_valid, 0.1003)
    assert 5 < expected[0].sum() < is_valid[0].sum()
    assert suppression.suppress_sorted(*on_device(boxes, is_valid), 0.1003).cpu().equal(expected)


def test_nms_of_a_chain_in_which_each_box_decides_the_next():
    starts = torch.arange(70.0)[:, None] * torch.tensor([3.0, 0])
    boxes = torch.cat([starts, starts + 10], 1)[None]
    kept = suppression.suppress_sorted(*on_device(boxes, torch.ones(1, 70).bool()), 0.5)
    assert kept[0].tolist() == [True, False] * 35


@pytest.mark.parametrize(("width", "least_claim"), [(4, 0.3), (4, 0.0), (5, None)])
def test_best_objects(width, least_claim):
    boxes, objects = boxes_of((3, 150 * SCALE), width), boxes_of((3, 8), width, seed=1)
    boxes[0, 1], boxes[0, 0] = objects[0, 0], objects[0, 0]  # a tie
    is_usable = torch.rand(boxes.shape[:2], generator=torch.manual_seed(0)) < 0.9
    inputs = boxes, is_usable, objects, torch.tensor([8, 3, 0])
    ious, best, claims = best_objects(*inputs, least_claim)
    got = [tensor.cpu() for tensor in overlap.best_objects(*on_device(*inputs), least_claim)]
    torch.testing.assert_close(got[0], ious, atol=2e-5, rtol=0)
    assert got[1][ious > 1e-3].equal(best[ious > 1e-3]) and got[2].equal(claims)
    assert (claims >= 0).any() == (least_claim is not None)


def test_rotated_iou_of_boxes_that_share_edges():
    box = (5000.0, 3000.0, 60.0, 10.0, 0.0)
    others = [
        box,
        (5000, 3000, 10, 60, np.pi / 2),
        (5030, 3000, 60, 10, 0),
        (5000, 3010, 60, 10, 0),
    ]
    others += [(5000, 3000, 20, 10, np.pi), (5000, 3000, 600, 600, 0.3), (5000, 3000, 60, 10, 1e-6)]
    inputs = torch.tensor([others]).float(), torch.ones(1, 7).bool(), torch.tensor([[box]])
    ious, _, _ = overlap.best_objects(*on_device(*inputs, torch.tensor([1])), None)
    assert ious[0].tolist() == pytest.approx([reference_iou(box, b) for b in others], abs=1e-5)


@pytest.mark.parametrize("queries", [5, 20 * SCALE])
def test_hungarian_matching_costs_what_scipys_does(queries):
    counts = torch.tensor([3, 0, 12 * SCALE])
    costs = torch.rand(2, 20 * SCALE, queries, generator=torch.manual_seed(0))
    costs += 3 * torch.rand(queries)  # every object wants the same queries
    expected = hungarian_match(costs, counts, 12 * SCALE)
    got = hungarian.match(*on_device(costs, counts), 12 * SCALE).cpu()
    assert (expected >= 0).sum() == 2 * counts.clamp(max=queries).sum()
    assert got.equal(expected)


@pytest.mark.parametrize("pool", [pool_by_kernel, pool_every_level])
@pytest.mark.parametrize(("width", "ratio"), [(4, 0), (4, 2), (5, 2)])
def test_pyramid_pooling_and_its_gradient(pool, width, ratio):
    torch.manual_seed(0)
    count = 4 * SCALE
    levels = [torch.randn(2, 6, side, side + 3, requires_grad=True) for side in (10, 5)]
    images = torch.arange(2.0).repeat_interleave(count // 2)[:, None]
    rois = torch.cat([images, boxes_of((count,), width, extent=70)], 1)
    roi_levels, scales = torch.arange(count) % 2, (1 / 8, 1 / 16)

    def reference(roi, level):
        if width == 4:
            return roi_align(levels[level], roi[None], (2, 3), scales[level], ratio)
        return roi_align_rotated(levels[level], roi[None], (2, 3), scales[level], ratio, True, True)

    expected = torch.cat(list(map(reference, rois, roi_levels)))
    pooling = Pooling(scales, (2, 3), ratio)
    got = pool(on_device(*levels), *on_device(rois, roi_levels), pooling).cpu()
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=0)
    weights = torch.randn_like(got)
    gradients = [torch.autograd.grad(pooled, levels, weights) for pooled in (got, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "shapes", [((2, 9, 1), (2, 1, 9)), ((3, 7, 40), (7, 1)), ((1, 1, 1), (5,)), ((0, 3), (3,))]
)
def test_gaussian_similarity(shapes):
    first, second = (boxes_of(shape, 5, seed, 60) for seed, shape in enumerate(shapes))
    expected = gaussian_similarity(first.double(), second.double())
    got = gaussians.gaussian_similarity(*on_device(first, second)).cpu()
    torch.testing.assert_close(got.double(), expected, atol=1e-4, rtol=0)
    assert not expected.numel() or expected.max() > 0.02


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("name", "layer"),
    [("none", torch.nn.Identity), ("relu", torch.nn.ReLU), ("silu", torch.nn.SiLU)],
)
def test_bias_and_activation(name, layer, dtype):
    torch.manual_seed(0)
    maps, bias = torch.randn(2, 13, 11 * SCALE, 12).to(dtype), torch.randn(12).to(dtype)
    maps[0, 0, 0, :3] = torch.tensor([torch.nan, 200, -200])
    expected = layer()(maps.float() + bias.float()).permute(0, 3, 1, 2).to(dtype)
    got = activations.add_bias_(*on_device(maps.permute(0, 3, 1, 2), bias), name)
    torch.testing.assert_close(got.cpu(), expected, equal_nan=True)
