"""DINO's contrastive denoising, for a whole batch at once."""

from typing import NamedTuple

import torch
from torch import Tensor

from rsdet_plugins.models.detr.box_space import BoxSpace
from rsdet_plugins.models.detr.targets import Pairs, Targets


class NoisyQueries(NamedTuple):
    """Groups that each hold a near copy of every object, then a far copy of every object."""

    labels: Tensor  # (batch, queries); padding has the label after the last class
    boxes: Tensor
    groups: int

    def attention_bias(self, other_queries: int) -> Tensor:
        """Groups see themselves and the other queries. Those must not see the answers."""
        count = self.labels.shape[1]
        group = torch.arange(count + other_queries, device=self.labels.device)
        group = (group // (count // self.groups)).clamp(max=self.groups)
        return ((group[:, None] == group) | (group == self.groups)).float().log()

    def pairs(self, targets: Targets, outputs: int) -> Pairs:
        device, size = self.labels.device, self.labels.shape[1] // self.groups
        ranges = (
            torch.arange(n, device=device) for n in (outputs, self.groups, len(targets.slots))
        )
        output, group, row = torch.cartesian_prod(*ranges).T
        slots = targets.slots[row]
        return Pairs(output, targets.images[row], group * size + slots, slots)


def noisy_queries(
    targets: Targets, space: BoxSpace, classes: int, budget: int, label_noise: float
) -> NoisyQueries | None:
    """About `budget` near copies an image, in at least one group."""
    batch, most = targets.labels.shape
    if not most or not budget:
        return None
    groups, device = max(1, budget // most), targets.labels.device
    shape = (batch, groups, 2, most)
    labels = targets.labels[:, None, None].expand(shape)
    redrawn = torch.rand(shape, device=device) < label_noise
    labels = torch.where(redrawn, torch.randint(classes, shape, device=device), labels)
    is_real = torch.zeros_like(targets.labels, dtype=torch.bool)
    is_real[targets.images, targets.slots] = True
    labels = torch.where(is_real[:, None, None], labels, classes)

    reach = torch.rand(*shape, 4, device=device) + torch.arange(2, device=device)[:, None, None]
    signs = torch.randint_like(reach, 2) * 2 - 1
    boxes = space.jitter(targets.boxes[:, None, None].expand(*shape, -1), reach * signs)
    return NoisyQueries(labels.flatten(1), boxes.flatten(1, 3), groups)
