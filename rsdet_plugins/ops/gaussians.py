"""Compares rotated boxes as Gaussians, which is cheap enough for all pairs."""

import torch
from torch import Tensor

from rsdet_plugins.ops.kernels import use_kernels


def _covariance(boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    along, across, double = boxes[..., 2] ** 2 / 12, boxes[..., 3] ** 2 / 12, 2 * boxes[..., 4]
    mean, spread = (along + across) / 2, (along - across) / 2
    return mean + spread * double.cos(), mean - spread * double.cos(), spread * double.sin()


def gaussian_similarity(first: Tensor, second: Tensor) -> Tensor:
    """One less the Hellinger distance of two Gaussians with the boxes' moments.

    Both are (..., 5) boxes, as (cx, cy, w, h, radians), and broadcast against each other.
    """
    is_eager = not (torch.compiler.is_compiling() or first.requires_grad or second.requires_grad)
    if is_eager and first.dtype == second.dtype == torch.float32 and use_kernels(first):
        from rsdet_plugins.ops.kernels import gaussians

        if max(first.ndim, second.ndim) <= gaussians.AXES + 1:
            return gaussians.gaussian_similarity(first, second)
    xx, yy, xy = (a + b for a, b in zip(_covariance(first), _covariance(second), strict=True))
    dx, dy = first[..., 0] - second[..., 0], first[..., 1] - second[..., 1]
    least = first[..., 2] * first[..., 3] / 6 * (second[..., 2] * second[..., 3] / 6)
    determinant = (xx * yy - xy * xy).maximum(least)  # rounding could take it lower
    apart = (yy * dx * dx + xx * dy * dy - 2 * xy * dx * dy).relu() / (4 * determinant)
    return 1 - (1 - (least / determinant).sqrt() * (-apart).exp()).relu().sqrt()
