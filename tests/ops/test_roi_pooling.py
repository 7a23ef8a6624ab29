import math

import pytest
import torch
import torchvision
from torch.nn.functional import avg_pool2d, grid_sample

from rsdet_plugins.ops import roi_align, roi_align_rotated

SIZE, SCALE = (3, 4), 0.5


@pytest.fixture
def features(device):
    torch.manual_seed(0)
    return torch.randn(2, 5, 18, 26, dtype=torch.float64, device=device, requires_grad=True)


def uniform(count, low, high, like):
    low, high = like.new_tensor(low), like.new_tensor(high)
    rois = low + (high - low) * torch.rand(count, len(low), device=like.device)
    return torch.column_stack([torch.arange(count, device=like.device) % 2, rois])


def assert_same_values_and_gradients(ours, reference, features):
    torch.testing.assert_close(ours, reference)
    weights = torch.randn_like(reference)
    gradients = [torch.autograd.grad(pooled, features, weights) for pooled in (ours, reference)]
    torch.testing.assert_close(*gradients)


def sample_rotated(features, roi, ratio, aligned, clockwise):
    """One RoI through grid_sample."""
    image, cx, cy, w, h, angle = roi.tolist()
    cx, cy, w, h = (value * SCALE for value in (cx, cy, w, h))
    cx, cy, w, h = (cx - 0.5, cy - 0.5, w, h) if aligned else (cx, cy, max(w, 1), max(h, 1))
    per_bin = ratio or math.ceil(h / SIZE[0]), ratio or math.ceil(w / SIZE[1])
    v, u = (
        ((torch.arange(count).to(features) + 0.5) / count - 0.5) * side
        for count, side in ((SIZE[0] * per_bin[0], h), (SIZE[1] * per_bin[1], w))
    )
    turn = complex(math.cos(angle), math.sin(angle) * (1 if clockwise else -1))
    points = torch.view_as_real((u + 1j * v[:, None]) * turn + complex(cx, cy))
    extent = features.new_tensor(features.shape[:1:-1])
    grid = (points / (extent - 1) * 2 - 1)[None]
    samples = grid_sample(features[int(image), None], grid, "bilinear", "border", True)
    return avg_pool2d(samples * ((points >= -1) & (points <= extent)).all(-1), per_bin)[0]


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("aligned", [True, False])
def test_upright_matches_torchvision(features, ratio, aligned):
    rois = uniform(40, [-12, -12, 0.3, 0.3], [50, 36, 40, 30], features)
    rois[:, 3:] += rois[:, 1:3]
    ours = roi_align(features, rois, SIZE, SCALE, ratio, "avg", aligned)
    reference = torchvision.ops.roi_align(features, rois, SIZE, SCALE, ratio, aligned)
    assert_same_values_and_gradients(ours, reference, features)


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize(("aligned", "clockwise"), [(True, True), (True, False), (False, True)])
def test_rotated_matches_grid_sample(features, ratio, aligned, clockwise):
    rois = uniform(30, [-5, -5, 0.3, 0.3, -4], [55, 40, 40, 20, 4], features)
    ours = roi_align_rotated(features, rois, SIZE, SCALE, ratio, aligned, clockwise)
    reference = torch.stack([sample_rotated(features, r, ratio, aligned, clockwise) for r in rois])
    assert_same_values_and_gradients(ours, reference, features)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_features_keep_exact_positions_and_sums(device, dtype):
    features = torch.zeros(1, 8, 4, 3000, dtype=dtype, device=device)
    features[..., 2501] = 1
    features.requires_grad_()
    rois = torch.tensor([[0, 2501.5, 1.5, 1, 1, 0]] * 1024, device=device)
    with torch.autocast(device, dtype):
        pooled = roi_align_rotated(features, rois, 1, 1.0, 1)
    pooled.sum().backward()
    assert pooled.dtype == dtype
    assert (pooled == 1).all()
    assert (features.grad[0, :, 1, 2501] == 1024).all()  # adding in bfloat16 would stop at 256


@pytest.mark.parametrize("ratio", [0, 2])
def test_no_rois_still_give_a_gradient(features, ratio):
    pooled = roi_align_rotated(features, features.new_zeros(0, 6), 7, 1.0, ratio)
    pooled.sum().backward()
    assert pooled.shape == (0, 5, 7, 7)
    assert not features.grad.any()


def test_empty_and_broken_rois_pool_to_zero(features):
    rois = features.new_tensor([[0, 4, 4, 4, 4], [1, math.nan, 0, math.inf, 5]])
    assert not roi_align(features, rois, 2).any()
