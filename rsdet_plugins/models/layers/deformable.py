"""Multi-scale deformable attention."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rsdet_plugins.compat.edits import is_plain
from rsdet_plugins.models.layers.conv import predicts_on_cpu
from rsdet_plugins.ops.weighted_gather import weighted_gather


def _neighbours(fractions: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The two pixels around each position on one axis, and their weights: 0 outside the map."""
    position = (fractions * lengths - 0.5).nan_to_num_(-2, -2, -2)
    pixels = position.floor() + torch.arange(2).view(2, 1, 1)
    inside = pixels.clamp(min=0).clamp_(max=lengths - 1)
    return inside.int(), (1 - (position - pixels).abs_()).mul_(inside == pixels)


class ChannelsFirstLinear(nn.Linear):
    """On (batch, channels, tokens), the layout that `grid_sample` reads and differentiates."""

    def forward(self, input: Tensor) -> Tensor:
        product = torch.bmm(self.weight.expand(len(input), -1, -1), input)
        return product.float().add_(self.bias[:, None])


class DeformableAttention(nn.Module):
    """Each head of a query reads a few points on each level of a flattened pyramid."""

    def __init__(self, channels: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        self.heads, self.levels, self.points = heads, levels, points
        self.offsets = nn.Linear(channels, heads * levels * points * 2)
        self.weights = nn.Linear(channels, heads * levels * points)
        self.value = ChannelsFirstLinear(channels, channels)
        self.out = nn.Linear(channels, channels)
        # Each head starts on a ray of its own, with the last point on the box's edge.
        angles = torch.arange(heads) * (2 * math.pi / heads)
        rays = torch.stack([angles.cos(), angles.sin()], -1)
        rays = rays / rays.abs().amax(-1, keepdim=True)
        start = rays[:, None, None] * torch.arange(1, points + 1)[:, None]
        self.offsets.bias.data = start.expand(-1, levels, -1, -1).flatten()
        for zeroed in (self.offsets.weight, self.weights.weight, self.weights.bias):
            nn.init.zeros_(zeroed)
        for layer in (self.value, self.out):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def aim(self, queries: Tensor, locate: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Each head's places, in fractions of the image, and their shares of its attention."""
        batch, count, _ = queries.shape
        offsets = self.offsets(queries).float().view(batch, count, -1, 2) / (2 * self.points)
        weights = self.weights(queries).float().view(batch, count, self.heads, -1)
        return locate(offsets), weights.softmax(-1)

    def forward(
        self,
        queries: Tensor,
        memory: Tensor,
        shapes: Sequence[tuple[int, int]],
        locate: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """`memory` is (batch, channels, tokens).

        `locate` maps (batch, queries, n, 2) offsets, in box sides, to fractions of the image.
        """
        places, shares = self.aim(queries, locate)
        if predicts_on_cpu(self, queries) and is_plain(self.value, ChannelsFirstLinear):
            return self.out(self._sample_then_project(memory, shapes, places, shares))
        return self.out(self._project_then_sample(memory, shapes, places, shares))

    def _project_then_sample(
        self, memory: Tensor, shapes: Sequence[tuple[int, int]], places: Tensor, shares: Tensor
    ) -> Tensor:
        """(batch, queries, channels): what each head sees at its places, weighted by `shares`."""
        (batch, count), channels = places.shape[:2], memory.shape[1]
        grid = (2 * places - 1).view(batch, count, self.heads, self.levels, -1, 2)
        grid = grid.permute(3, 0, 2, 4, 1, 5).flatten(1, 2)
        weights = shares.permute(0, 2, 3, 1).contiguous().view(batch * self.heads, 1, -1, count)
        values = self.value(memory).view(batch * self.heads, channels // self.heads, -1)
        levels = values.split([height * width for height, width in shapes], -1)
        samples = [
            F.grid_sample(level.unflatten(-1, shape), points, align_corners=False)
            for level, shape, points in zip(levels, shapes, grid, strict=True)
        ]
        summed = (torch.cat(samples, 2) * weights).sum(2)
        return summed.view(batch, channels, count).mT

    def _sample_then_project(
        self, memory: Tensor, shapes: Sequence[tuple[int, int]], places: Tensor, shares: Tensor
    ) -> Tensor:
        """The same. The projection is linear, so it can act on the few sums, not on each token."""
        batch, count = places.shape[:2]
        channels, samples = memory.shape[1], self.levels * self.points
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
        return (biases + values).reshape(batch, count, channels)
