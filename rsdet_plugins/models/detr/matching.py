"""Which predictions answer for which objects."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from rsdet_plugins.models.detr.box_space import BoxSpace
from rsdet_plugins.models.detr.targets import Pairs, Targets
from rsdet_plugins.ops.tensors import upload

_PAIRS_AT_ONCE = 2**22
_REACH = 2  # cells around an object's centre that may answer for it
_LENGTH_IN_CELLS = 8  # on the level that suits an object best


def _costs(
    logits: Tensor, boxes: Tensor, targets: Targets, space: BoxSpace, weights: Sequence[float]
) -> Tensor:
    """(outputs, objects, queries): each real object against the queries of its own image."""
    score = logits.sigmoid()
    focal = 0.25 * (1 - score) ** 2 * F.softplus(-logits) - 0.75 * score**2 * F.softplus(logits)
    step = max(1, _PAIRS_AT_ONCE // (boxes.shape[0] * boxes.shape[2]))
    parts = []
    for images, slots in zip(targets.images.split(step), targets.slots.split(step), strict=True):
        found, truth = boxes[:, images], targets.boxes[images, slots, None]
        terms = (
            focal.mT[:, images, targets.labels[images, slots]],
            space.distance(found, truth),
            space.overlap_cost(found, truth),
        )
        parts.append(sum(weight * term for weight, term in zip(weights, terms, strict=True)))
    return torch.cat(parts, 1)  # type: ignore[arg-type]


@torch.no_grad()
def match_one_to_one(
    logits: Tensor, boxes: Tensor, targets: Targets, space: BoxSpace, weights: Sequence[float]
) -> Pairs:
    """Hungarian matching of (outputs, batch, queries, ...), with one trip to the host in all."""
    # A diverged model must reach the loss, where the training loop notices it.
    costs = _costs(logits, boxes, targets, space, weights).nan_to_num(1e6, 1e6, 1e6).cpu().numpy()
    rows = []
    for image, block in enumerate(np.split(costs, targets.counts.cumsum()[:-1], 1)):
        for output, cost in enumerate(block):
            slots, queries = linear_sum_assignment(cost)
            rows.append(np.stack(np.broadcast_arrays(output, image, queries, slots)))
    return Pairs(*upload(np.concatenate(rows, 1), None, logits.device))


@torch.no_grad()
def match_nearest(boxes: Tensor, targets: Targets, space: BoxSpace, count: int) -> Pairs:
    """For each output and object, the `count` queries of its image that resemble it most."""
    truth = targets.boxes[targets.images, targets.slots, None]
    likeness = space.similarity(boxes[:, targets.images], truth)
    queries = likeness.topk(min(count, boxes.shape[2])).indices
    outputs = torch.arange(len(boxes), device=boxes.device)[:, None, None]
    columns = outputs, targets.images[:, None], queries, targets.slots[:, None]
    return Pairs(*(column.flatten() for column in torch.broadcast_tensors(*columns)))


@torch.no_grad()
def match_cells(targets: Targets, space: BoxSpace, count: int) -> tuple[Tensor, Tensor]:
    """For each object, `count` tokens near its centre on levels that suit its length.

    Also returns which of them it keeps: a token goes to the object that it suits best. The work
    grows with the objects, not with the image.
    """
    cx, cy, w, h, angle = space.as_rotated(targets.boxes[targets.images, targets.slots]).T[
        ..., None
    ]
    steps = torch.arange(-_REACH, _REACH + 1, device=cx.device)
    right, down = torch.cartesian_prod(steps, steps).T
    starts = [0, *accumulate(height * width for height, width in space.shapes)]
    tokens, costs = [], []
    for (height, width), stride, start in zip(space.shapes, space.strides, starts, strict=False):
        x, y = (cx / stride).floor() + right, (cy / stride).floor() + down
        dx, dy = (x + 0.5) * stride - cx, (y + 0.5) * stride - cy
        along = (dx * angle.cos() + dy * angle.sin()) / (w + stride)
        across = (dy * angle.cos() - dx * angle.sin()) / (h + stride)
        misfit = (w.maximum(h) / (_LENGTH_IN_CELLS * stride)).log2()
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        costs.append(torch.where(inside, 16 * (along**2 + across**2) + misfit**2, torch.inf))
        tokens.append(start + (y.clamp(0, height - 1) * width + x.clamp(0, width - 1)).long())
    cost, order = torch.cat(costs, 1).topk(count, largest=False)
    chosen = torch.cat(tokens, 1).gather(1, order)
    # An object's rank among its own tokens comes first, so that a crowd leaves each its best.
    claim = cost.clamp(max=99) + 100 * torch.arange(count, device=cx.device)
    place = (targets.images[:, None] * starts[-1] + chosen).flatten()
    best = claim.new_full((len(targets.counts) * starts[-1],), torch.inf)
    best.scatter_reduce_(0, place, claim.flatten(), "amin")
    # A small object has few tokens within reach of it; the rest would land on its neighbours.
    return chosen, (claim == best[place].view_as(claim)) & (cost < cost[:, :1] + 4)
