"""The decoder's grid over each box."""

from functools import partial

import pytest
import torch
from torchvision.ops import roi_align

from rsdet_plugins.errors import InputError
from rsdet_plugins.models.detr.head import RTDETRHead
from rsdet_plugins.models.detr.horizontal_space import HorizontalSpace
from rsdet_plugins.models.detr.oriented_space import OrientedSpace
from rsdet_plugins.models.layers.box_grid import BoxGrid

SHAPES, STRIDES = [(12, 16), (6, 8)], [8, 16]


def read(grid, memory, space_type, box):
    space = space_type(SHAPES, STRIDES, memory.device)
    boxes = space.from_pixels(torch.tensor([[box]]))
    return grid(memory, SHAPES[0], partial(space.locate, boxes))


@pytest.mark.parametrize(
    ("space_type", "box"),
    [(OrientedSpace, [60.0, 45, 40, 20, 0]), (HorizontalSpace, [40.0, 35, 80, 55])],
)
def test_an_upright_box_is_read_as_roi_align_reads_it(space_type, box):
    grid, memory = BoxGrid(6, (5, 3)), torch.randn(1, 6, 12 * 16 + 6 * 8)
    values = grid.value(memory)[..., : 12 * 16].unflatten(-1, SHAPES[0])
    # The points span 1.4 sides, and RoIAlign's bins reach half a bin further at each end.
    half_width, half_height = 0.7 * 40 * 5 / 4, 0.7 * 20 * 3 / 2
    roi = torch.tensor([[0, 60 - half_width, 45 - half_height, 60 + half_width, 45 + half_height]])
    pooled = roi_align(values, roi, (3, 5), 1 / 8, sampling_ratio=1, aligned=True)
    expected = grid.out(pooled.mT.flatten(1))[None]
    torch.testing.assert_close(read(grid, memory, space_type, box), expected)


def test_a_box_reads_the_same_when_it_turns_with_the_map():
    grid, level = BoxGrid(6, (5, 3)), torch.randn(1, 6, 12, 16)
    upright = read(grid, level.flatten(2), OrientedSpace, [60.0, 45, 40, 20, 0.4])
    turned_box = [128 - 60.0, 96 - 45, 40, 20, 0.4 + torch.pi]
    turned = read(grid, level.flip(2, 3).flatten(2), OrientedSpace, turned_box)
    torch.testing.assert_close(upright, turned)


@pytest.mark.parametrize("points", [(9,), (9, 1), (3, 3, 3)])
def test_a_grid_needs_two_axes(points):
    with pytest.raises(InputError, match="box_grid"):
        RTDETRHead(1, [8, 8, 8], box_grid=points)
