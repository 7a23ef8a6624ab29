"""Attention over (batch, tokens, channels)."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F


def mlp(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


class SelfAttention(nn.Module):
    """Fused attention, with positions added to queries and keys."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qk, self.v = nn.Linear(channels, 2 * channels), nn.Linear(channels, channels)
        self.out = nn.Linear(channels, channels)
        bound = math.sqrt(6 / (4 * channels))  # nn.MultiheadAttention's start
        for layer in (self.qk, self.v):
            nn.init.uniform_(layer.weight, -bound, bound)
        for layer in (self.qk, self.v, self.out):
            nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tensor, positions: Tensor, bias: Tensor | None = None) -> Tensor:
        q, k, v = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (*self.qk(tokens + positions).chunk(2, -1), self.v(tokens))
        )
        return self.out(F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2))


class _ChannelsFirstLinear(nn.Linear):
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
        self.value = _ChannelsFirstLinear(channels, channels)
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
        batch, count, channels = queries.shape
        places, weights = self.aim(queries, locate)
        grid = (2 * places - 1).view(batch, count, self.heads, self.levels, -1, 2)
        grid = grid.permute(3, 0, 2, 4, 1, 5).flatten(1, 2)
        weights = weights.permute(0, 2, 3, 1).contiguous().view(batch * self.heads, 1, -1, count)
        values = self.value(memory).view(batch * self.heads, channels // self.heads, -1)
        levels = values.split([height * width for height, width in shapes], -1)
        samples = [
            F.grid_sample(level.unflatten(-1, shape), points, align_corners=False)
            for level, shape, points in zip(levels, shapes, grid, strict=True)
        ]
        summed = (torch.cat(samples, 2) * weights).sum(2)
        return self.out(summed.view(batch, channels, count).mT)


@MODELS.register_module()
class AIFI(nn.Module):
    """RT-DETR's encoder: one post-norm transformer layer on a (batch, channels, h, w) map."""

    def __init__(self, channels: int = 256, heads: int = 8, ffn_channels: int = 1024) -> None:
        super().__init__()
        self.attention = SelfAttention(channels, heads)
        self.ffn = mlp(channels, ffn_channels, channels, activation=nn.GELU)
        self.attention_norm, self.ffn_norm = nn.LayerNorm(channels), nn.LayerNorm(channels)

    @staticmethod
    def _positions(x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        rates = 10000 ** (torch.arange(channels // 4, device=x.device) * (-4 / channels))
        cell = torch.arange(height * width, device=x.device)[:, None]
        down, across = cell // width * rates, cell % width * rates
        return torch.cat([down.sin(), down.cos(), across.sin(), across.cos()], 1).to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(2).mT
        tokens = self.attention_norm(tokens + self.attention(tokens, self._positions(x)))
        tokens = self.ffn_norm(tokens + self.ffn(tokens))
        return tokens.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)
