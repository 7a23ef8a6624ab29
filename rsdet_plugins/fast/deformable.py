"""Deformable attention that samples first and projects afterwards, for predicting on a CPU."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import torch
from torch import Tensor

from rsdet_plugins.fast.base import FastPath, predicts_on_cpu
from rsdet_plugins.models.layers.attention import DeformableAttention
from rsdet_plugins.ops.weighted_gather import weighted_gather


def _neighbours(fractions: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The two pixels around each position on one axis, and their weights: 0 outside the map."""
    position = (fractions * lengths - 0.5).nan_to_num_(-2, -2, -2)
    pixels = position.floor() + torch.arange(2).view(2, 1, 1)
    inside = pixels.clamp(min=0).clamp_(max=lengths - 1)
    return inside.int(), (1 - (position - pixels).abs_()).mul_(inside == pixels)


class FastDeformableAttention(FastPath, DeformableAttention):
    """The projection is linear, so it can act on the few sums instead of on every token."""

    def forward(
        self,
        queries: Tensor,
        memory: Tensor,
        shapes: Sequence[tuple[int, int]],
        locate: Callable[[Tensor], Tensor],
    ) -> Tensor:
        if not predicts_on_cpu(self, queries):
            return super().forward(queries, memory, shapes, locate)
        (batch, count, channels), samples = queries.shape, self.levels * self.points
        places, shares = self.aim(queries, locate)
        starts = [0, *accumulate(height * width for height, width in shapes)]
        levels = torch.tensor([(*s, start) for s, start in zip(shapes, starts, strict=False)])
        height, width, start = levels.int().repeat_interleave(self.points, 0).T
        x, x_weight = _neighbours(places[..., 0].reshape(-1, samples), width)
        y, y_weight = _neighbours(places[..., 1].reshape(-1, samples), height)
        image = torch.arange(batch, dtype=torch.int32).repeat_interleave(count * self.heads)
        rows = (y * width + start + image[:, None] * starts[-1])[:, None] + x
        weights = (y_weight * shares.view(-1, samples))[:, None] * x_weight
        rows, weights = (t.flatten(0, 1).transpose(0, 1).flatten(1) for t in (rows, weights))
        table = memory.mT.reshape(-1, channels).contiguous()
        sizes = torch.full((len(rows),), 4 * samples)
        summed = weighted_gather(table, rows.flatten(), weights.flatten(), sizes)
        by_head = self.value.weight.view(self.heads, -1, channels)
        values = (summed.view(-1, self.heads, channels).transpose(0, 1) @ by_head.mT).transpose(
            0, 1
        )
        biases = weights.sum(1).view(-1, self.heads, 1) * self.value.bias.view(self.heads, -1)
        return self.out((biases + values).reshape(batch, count, channels))
