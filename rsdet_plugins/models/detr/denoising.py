"""DINO's contrastive denoising, for a whole batch at once."""

from typing import NamedTuple

import torch
from torch import Tensor

from rsdet_plugins.models.detr.box_space import BoxSpace
from rsdet_plugins.models.detr.targets import Pairs, Targets, places_in

# Attention takes memory by the square of the queries, and each object here adds two.
_MOST_OBJECTS = 256


class NoisyQueries(NamedTuple):
    """Noisy copies of the objects: first all near copies, then as many far ones.

    They form groups, each with a near and a far copy of every object. The fullest image decides
    how large a group is, and so how many fit. What is left over belongs to no group.
    """

    labels: Tensor  # (batch, queries); an empty slot has the label after the last class
    boxes: Tensor  # (batch, queries, box)
    groups: Tensor  # (queries,), or -1
    objects: Tensor  # (batch, near copies): the row of Targets that each copies, or -1

    def attention_bias(self, other_queries: int) -> Tensor:
        """Groups see themselves and the other queries. Those must not see the answers."""
        group = torch.nn.functional.pad(self.groups, (0, other_queries), value=-2)
        return ((group[:, None] == group) | (group == -2)).float().log()

    def pairs(self, outputs: int) -> Pairs:
        """Each near copy with its object, for each of the decoder's `outputs`."""
        batch, copies = self.objects.shape
        images = torch.arange(batch, device=self.objects.device)[:, None]
        queries = torch.arange(copies, device=images.device)[None, None]
        places = places_in((outputs, batch, 2 * copies), images, queries)
        return Pairs.of(places, self.objects.clamp(min=0), self.objects >= 0)


def noisy_queries(
    targets: Targets, boxes: Tensor, space: BoxSpace, classes: int, budget: int, label_noise: float
) -> NoisyQueries:
    """About `budget` near copies an image, in at least one group. `boxes` are in `space`.

    Of an image with more objects than both `budget` and 256, only the first so many are copied.
    """
    batch = len(targets.rows)
    copies = min(targets.rows.shape[1], max(budget, _MOST_OBJECTS))
    device = targets.rows.device
    most = targets.counts.max()
    group_size = most.clamp(1, copies)
    group_count = (budget // group_size).clamp(min=1) * (most > 0)
    copy = torch.arange(copies, device=device)
    groups = torch.where(copy // group_size < group_count, copy // group_size, -1)
    objects = torch.where(groups >= 0, targets.rows[:, copy % group_size], -1)

    rows, is_real = objects.clamp(min=0).repeat(1, 2), objects.repeat(1, 2) >= 0
    redrawn = torch.rand(rows.shape, device=device) < label_noise
    labels = torch.where(redrawn, torch.randint_like(rows, classes), targets.labels[rows])
    is_far = torch.arange(2 * copies, device=device)[:, None] >= copies
    reach = torch.rand(batch, 2 * copies, 4, device=device) + is_far
    signs = torch.randint_like(reach, 2) * 2 - 1
    nothing = space.from_pixels(boxes.new_zeros(space.width))
    noisy_boxes = space.jitter(torch.where(is_real[..., None], boxes[rows], nothing), reach * signs)
    return NoisyQueries(
        torch.where(is_real, labels, classes), noisy_boxes, groups.repeat(2), objects
    )
