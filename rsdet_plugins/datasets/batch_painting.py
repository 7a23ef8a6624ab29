"""Paints a whole batch of augmented images with tensor code, on any device.

It gives what `Frame.paint`, `RandomHSV` and `RandomFlip` give in turn, up to rounding.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rsdet_plugins.datasets.frames import Frame, moved
from rsdet_plugins.formats.images import cv2

# Each source of a batch is padded to the largest. So one with a side of more than this many times
# the frame's, which only a tiny zoom shows, is shrunk before it is sent.
_LARGEST_SOURCE = 2


@dataclass(frozen=True)
class PlannedImage:
    """All that is needed to paint one image. It stands in a batch's `inputs` until then."""

    sources: list[Tensor]  # one or four (height, width, 3) 8-bit BGR images
    to_sources: np.ndarray  # (sources, 2, 3), from the frame's pixels to each source's
    xs: np.ndarray  # (width,), the centre of each column in the frame before its flip
    ys: np.ndarray  # (height,)
    split: tuple[int, int]  # the x and y at which the first source's cell ends
    shown_width: int
    fill: int
    hsv_table: np.ndarray | None  # as `RandomHSV.draw_table` gives it

    @classmethod
    def of(cls, frame: Frame, hsv_table: np.ndarray | None, flip: str | None) -> "PlannedImage":
        """`flip` is "horizontal", "vertical", "diagonal" (both) or None."""
        sources, to_sources = [], []
        for patch in frame.patches:
            patch = patch.cropped()
            if max(patch.pixels.shape[:2]) > _LARGEST_SOURCE * max(frame.size):
                patch = patch.painted(frame.fill)
            sources.append(torch.from_numpy(np.ascontiguousarray(patch.pixels)))
            inverse = cv2.invertAffineTransform(patch.matrix)
            shift = moved(-np.array(patch.cell[:2]), inverse)
            to_sources.append(np.column_stack([inverse[:, :2], shift]))
        xs, ys = (np.arange(side) + 0.5 for side in frame.size)
        return cls(
            sources=sources,
            to_sources=np.stack(to_sources),
            xs=xs[::-1] if flip in ("horizontal", "diagonal") else xs,
            ys=ys[::-1] if flip in ("vertical", "diagonal") else ys,
            split=frame.patches[0].cell[2:],
            shown_width=frame.shown_width,
            fill=frame.fill,
            hsv_table=hsv_table,
        )


def _send(rows: Sequence[np.ndarray], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.as_tensor(np.stack(rows), dtype=dtype).to(device, non_blocking=True)


def _stack_sources(plans: Sequence[PlannedImage], device: torch.device) -> Tensor:
    """(sources, height, width, 3), each with at least one pixel of its fill all around."""
    sources = [source for plan in plans for source in plan.sources]
    fills = _send(
        [np.array(plan.fill) for plan in plans for _ in plan.sources], torch.uint8, device
    )
    height, width = (max(source.shape[axis] for source in sources) + 2 for axis in (0, 1))
    stack = fills.view(-1, 1, 1, 1).repeat(1, height, width, 3)
    for slot, source in zip(stack, sources, strict=True):
        slot[1 : 1 + source.shape[0], 1 : 1 + source.shape[1]] = source.to(
            device, non_blocking=True
        )
    return stack


def _source_of_each_pixel(plans: Sequence[PlannedImage], device: torch.device) -> Tensor:
    """(batch, height, width) numbers of sources, counted through the batch."""
    firsts = np.cumsum([0, *(len(plan.sources) for plan in plans[:-1])])
    by_column = [first + (p.xs > p.split[0]) for first, p in zip(firsts, plans, strict=True)]
    by_row = [2 * (plan.ys > plan.split[1]) for plan in plans]
    rows, columns = (_send(part, torch.int32, device) for part in (by_row, by_column))
    return rows[:, :, None] + columns[:, None, :]


def _warp(plans: Sequence[PlannedImage], device: torch.device) -> Tensor:
    """(3, batch, height, width) floats, which are whole numbers from 0 to 255."""
    stack = _stack_sources(plans, device)
    count, height, width, _ = stack.shape
    source = _source_of_each_pixel(plans, device)
    matrices = _send([m for plan in plans for m in plan.to_sources], torch.float32, device)[source]
    xs = _send([plan.xs for plan in plans], torch.float32, device)[:, None, :, None]
    ys = _send([plan.ys for plan in plans], torch.float32, device)[:, :, None, None]
    # The 1 is the border around each source. A place further out reads that border.
    x, y = (matrices[..., 0] * xs + matrices[..., 1] * ys + matrices[..., 2] + 1).unbind(-1)
    is_blank = _send([plan.xs > plan.shown_width for plan in plans], torch.bool, device)
    x = x.masked_fill(is_blank[:, None], 0).clamp(0.5, width - 0.5)
    y = y.clamp(0.5, height - 0.5) + source * height
    # With the sources one below the other as one tall image, a single call samples them all.
    tall = stack.view(1, count * height, width, 3).permute(0, 3, 1, 2).float()
    grid = torch.stack([x * (2 / width) - 1, y * (2 / (count * height)) - 1], -1)
    pixels = F.grid_sample(tall, grid.flatten(0, 1)[None], align_corners=False)
    return pixels.view(3, *source.shape).round_()


def _to_hsv(bgr: Tensor) -> Tensor:
    """From (3, ...) to (3, ...) in OpenCV's 8-bit scales, where hue runs from 0 to 179."""
    blue, green, red = bgr
    value = bgr.amax(0)
    chroma = value - bgr.amin(0)
    unless_red = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(value == red, green - blue, unless_red) / chroma.clamp(min=1)
    hue = (30 * sixths + 0.5).floor_() % 180
    saturation = (255 * chroma / value.clamp(min=1)).round_()
    return torch.stack([hue, saturation, value])


def _to_bgr(hsv: Tensor) -> Tensor:
    """The inverse of `_to_hsv`, for (3, batch, pixels)."""
    hue, saturation, value = hsv
    # A channel is full within a sixth of a turn of its own hue, and least from two sixths on.
    phases = torch.arange(1, 6, 2, device=hsv.device).view(3, 1, 1)  # blue, green, red
    sixths = (hue / 30 + phases) % 6
    shortfall = torch.minimum(sixths, 4 - sixths).clamp_(0, 1)
    return (value - shortfall * (value * saturation / 255)).round_()


def _recolour(bgr: Tensor, tables: Sequence[np.ndarray]) -> Tensor:
    """Takes and returns (3, batch, height, width), with one HSV table for each image."""
    by_channel = _send(tables, torch.float32, bgr.device).permute(2, 0, 1)
    hsv = by_channel.gather(2, _to_hsv(bgr.flatten(2)).long())
    return _to_bgr(hsv).view_as(bgr)


def paint_batch(plans: Sequence[PlannedImage], device: torch.device) -> list[Tensor]:
    """A (3, height, width) 8-bit BGR image on `device` for each plan. Nothing is read back."""
    kinds: dict[tuple[int, int, bool], list[int]] = {}  # joined datasets may differ in these
    for index, plan in enumerate(plans):
        kinds.setdefault((len(plan.xs), len(plan.ys), plan.hsv_table is None), []).append(index)
    images: dict[int, Tensor] = {}
    for indices in kinds.values():
        alike = [plans[index] for index in indices]
        pixels = _warp(alike, device)
        if tables := [plan.hsv_table for plan in alike if plan.hsv_table is not None]:
            pixels = _recolour(pixels, tables)
        images |= dict(zip(indices, pixels.byte().unbind(1), strict=True))
    return [images[index] for index in range(len(plans))]
