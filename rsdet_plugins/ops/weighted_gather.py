"""A sparse matrix times a table of rows, fast in both directions on any device."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import embedding_bag


def _sum_bags(table: Tensor, rows: Tensor, weights: Tensor, sizes: Tensor) -> Tensor:
    if not len(rows):  # a pyramid level without RoIs
        return table.new_zeros(len(sizes), table.shape[1])
    starts = (sizes.cumsum(0) - sizes).to(rows.dtype)
    with torch.autocast(table.device.type, enabled=False):
        weights = weights.to(table.dtype)
        return embedding_bag(rows, table.detach(), starts, mode="sum", per_sample_weights=weights)


class _WeightedGather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, weights: Tensor, sizes: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weights, sizes)
        ctx.table_length = len(table)
        return _sum_bags(table, rows, weights, sizes)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        # The transpose is another gather. Unlike a scatter it is deterministic, and it adds up
        # in float32 when the table is in half precision.
        rows, weights, sizes = ctx.saved_tensors
        bags = torch.repeat_interleave(sizes.to(rows.dtype), output_size=len(rows))
        sorted_rows, order = rows.sort(stable=True)
        every_row = torch.arange(ctx.table_length + 1, dtype=rows.dtype, device=rows.device)
        uses = torch.searchsorted(sorted_rows, every_row).diff()
        bags, weights = bags.index_select(0, order), weights.index_select(0, order)
        return _sum_bags(grad.contiguous(), bags, weights, uses), None, None, None


def weighted_gather(table: Tensor, rows: Tensor, weights: Tensor, sizes: Tensor) -> Tensor:
    """Sum `table[rows] * weights` in consecutive bags of `sizes`. Only `table` gets a gradient."""
    return _WeightedGather.apply(table, rows, weights, sizes)
