"""The similarity of boxes as Gaussians, in one kernel instead of 66."""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from rsdet_plugins.ops.kernels.overlap import load_box

AXES = 3  # the most that the boxes may have, besides their five numbers
_PAIRS_A_PROGRAM = 256


@triton.jit
def _covariance(w, h, angle):
    mean, spread = (w * w + h * h) / 24, (w * w - h * h) / 24
    cos, sin = tl.cos(2 * angle), tl.sin(2 * angle)
    return mean + spread * cos, mean - spread * cos, spread * sin


@triton.jit(do_not_specialize=["total", "rows", "columns", "a0", "a1", "a2", "b0", "b1", "b2"])
def _similarity(
    first, second, result, total, rows, columns, a0, a1, a2, b0, b1, b2, BLOCK: tl.constexpr
):
    """`a0` to `b2` are the two inputs' strides, in boxes."""
    pair = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    exists = pair < total
    group, row, column = pair // columns // rows, pair // columns % rows, pair % columns
    ax, ay, aw, ah, a_angle = load_box(first, group * a0 + row * a1 + column * a2, exists, 5)
    bx, by, bw, bh, b_angle = load_box(second, group * b0 + row * b1 + column * b2, exists, 5)
    axx, ayy, axy = _covariance(aw, ah, a_angle)
    bxx, byy, bxy = _covariance(bw, bh, b_angle)
    xx, yy, xy = axx + bxx, ayy + byy, axy + bxy
    dx, dy = ax - bx, ay - by
    least = aw * ah / 6 * (bw * bh / 6)
    determinant = tl.maximum(xx * yy - xy * xy, least)
    apart = tl.maximum(yy * dx * dx + xx * dy * dy - 2 * xy * dx * dy, 0.0) / (4 * determinant)
    shared = tl.sqrt(least / determinant) * tl.exp(-apart)
    tl.store(result + pair, 1 - tl.sqrt(tl.maximum(1 - shared, 0.0)), exists)


def gaussian_similarity(first: Tensor, second: Tensor) -> Tensor:
    """See `rsdet_plugins.ops.gaussians.gaussian_similarity`."""
    result = first.new_empty(torch.broadcast_shapes(first.shape, second.shape)[:-1])
    shape = (1,) * (AXES - result.ndim) + result.shape
    first, second = first.contiguous(), second.contiguous()
    strides = [step // 5 for x in (first, second) for step in x.expand(*shape, 5).stride()[:-1]]
    if total := result.numel():
        _similarity[(triton.cdiv(total, _PAIRS_A_PROGRAM),)](
            first, second, result, total, *shape[1:], *strides, BLOCK=_PAIRS_A_PROGRAM
        )
    return result
