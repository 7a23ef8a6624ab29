"""Reads a feature map on a fixed grid over each box, as RoIAlign does."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rsdet_plugins.models.layers.deformable import ChannelsFirstLinear

_REACH = 0.7  # from the centre, in the box's sides, so the outer points lie beyond its edges
_CHANNELS_A_POINT = 16


class BoxGrid(nn.Module):
    """Tells each query what lies at every place in and around its box.

    Deformable attention sums its samples, and so loses where on the box each was taken. Here each
    point has weights of its own, from which a layer soon learns on which side an edge lies.

    Args:
        channels: Of the map and of the queries.
        points: How many points lie along a box's width, and how many along its height. An oriented
            box's width is its long side.
    """

    def __init__(self, channels: int, points: Sequence[int]) -> None:
        super().__init__()
        axes = [torch.linspace(-_REACH, _REACH, count) for count in points]
        self.offsets: Tensor
        self.register_buffer("offsets", torch.cartesian_prod(*axes), persistent=False)
        self.value = ChannelsFirstLinear(channels, _CHANNELS_A_POINT)
        self.out = nn.Linear(len(self.offsets) * _CHANNELS_A_POINT, channels)

    def forward(
        self, memory: Tensor, shape: tuple[int, int], locate: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Returns (batch, queries, channels).

        Args:
            memory: (batch, channels, tokens), a flattened pyramid whose first level is read.
            shape: That level's height and width.
            locate: Maps (n, 2) offsets, in box sides, to (batch, queries, n, 2) fractions of the
                image.
        """
        values = self.value(memory[..., : shape[0] * shape[1]]).unflatten(-1, shape)
        samples = F.grid_sample(values, 2 * locate(self.offsets) - 1, align_corners=False)
        return self.out(samples.transpose(1, 2).flatten(2))
