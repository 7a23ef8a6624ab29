"""Oriented boxes: (cx, cy, w, h, angle) in pixels, so that a model serves any input size.

Nothing here reads the angle itself. A box is compared by its rectangle, or by its `shape_code`.
Both are the same for each way to write the box, and change smoothly as it turns.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from rsdet_plugins.models.detr.box_space import BoxSpace
from rsdet_plugins.ops import diff_iou_rotated_2d
from rsdet_plugins.ops.gaussians import gaussian_similarity

_ANCHOR_CELLS = 4  # an anchor's side
_MIN_SIDE, _MAX_SIDE = 0.5, 2.0**14
_ROUND = 0.3  # an elongation below which a proposal's axis means little
_STEP = 0.25  # a delta of 1 moves a box by this share of its side, or turns it by so many radians


def _turn(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = angle.cos(), angle.sin()
    return x * cos - y * sin, x * sin + y * cos


def _box(cx: Tensor, cy: Tensor, w: Tensor, h: Tensor, angle: Tensor) -> Tensor:
    sides = (side.clamp(_MIN_SIDE, _MAX_SIDE) for side in (w, h))
    return torch.stack([cx, cy, *sides, angle], -1)


def _grown(side: Tensor, logarithm: Tensor) -> Tensor:
    return side * logarithm.clamp(max=10).exp()


def shape_code(boxes: Tensor) -> Tensor:
    """Log size, and elongation as a vector at twice the angle. A square's vector is 0."""
    log_w, log_h, double = boxes[..., 2].log(), boxes[..., 3].log(), 2 * boxes[..., 4]
    elongation = (log_w - log_h) / 2
    code = (log_w + log_h) / 2, elongation * double.cos(), elongation * double.sin()
    return torch.stack(code, -1)


class OrientedSpace(BoxSpace):
    """BoxSpace describes the methods. Angles are in radians."""

    width = description_width = 5

    def from_pixels(self, boxes: Tensor) -> Tensor:
        return _box(*boxes.unbind(-1))

    def to_pixels(self, boxes: Tensor) -> Tensor:
        return boxes

    def as_rotated(self, boxes: Tensor) -> Tensor:
        return boxes

    def anchors(self) -> tuple[Tensor, None]:
        """(x, y, stride)."""
        cells = (F.pad(self.cells(level), (0, 1), value=1) for level in range(len(self.shapes)))
        return torch.cat([c * stride for c, stride in zip(cells, self.strides, strict=True)]), None

    def propose(self, anchors: Tensor, deltas: Tensor) -> Tensor:
        """Deltas hold a shape code, which a network can learn without a jump at any angle."""
        x, y, stride = anchors.unbind(-1)
        dx, dy, size = deltas[..., :3].unbind(-1)
        vector = deltas[..., 3:] + 1e-4  # a fresh head gives 0, which has no direction
        elongation = (vector.square().sum(-1) + 1e-12).sqrt()
        # The angle's gradient grows without bound towards a square. This caps it.
        damping = (elongation.detach() / _ROUND).clamp(max=1)[..., None]
        u, v = torch.lerp(vector.detach(), vector, damping).unbind(-1)
        w, h = (_grown(_ANCHOR_CELLS * stride, size + sign * elongation) for sign in (1, -1))
        return _box(x + dx * stride, y + dy * stride, w, h, torch.atan2(v, u) / 2)

    def refine(self, boxes: Tensor, deltas: Tensor) -> Tensor:
        cx, cy, w, h, angle = boxes.unbind(-1)
        along, across, dw, dh, turn = (deltas * _STEP).unbind(-1)
        dx, dy = _turn(along * w, across * h, angle)
        return _box(cx + dx, cy + dy, _grown(w, dw), _grown(h, dh), angle + turn)

    def describe(self, boxes: Tensor) -> Tensor:
        code = shape_code(boxes)
        return torch.cat([boxes[..., :2] / self.extent, code[..., :1] / 2 - 2, code[..., 1:]], -1)

    def locate(self, boxes: Tensor, offsets: Tensor) -> Tensor:
        cx, cy, w, h, angle = boxes[..., None, :].unbind(-1)
        dx, dy = _turn(offsets[..., 0] * w, offsets[..., 1] * h, angle)
        return torch.stack([cx + dx, cy + dy], -1) / self.extent

    def jitter(self, boxes: Tensor, noise: Tensor) -> Tensor:
        cx, cy, w, h, angle = boxes.unbind(-1)
        back, left, front, right = (noise / 2).unbind(-1)
        dx, dy = _turn((front + back) * w / 2, (right + left) * h / 2, angle)
        sides = w * (1 + front - back).abs(), h * (1 + right - left).abs()
        return _box(cx + dx, cy + dy, *sides, angle)

    def distance(self, predicted: Tensor, truth: Tensor) -> Tensor:
        cx, cy, w, h, angle = truth.unbind(-1)
        along, across = _turn(predicted[..., 0] - cx, predicted[..., 1] - cy, -angle)
        # The logarithm keeps far pairs from deciding a matching.
        offset = (along.abs() / w + across.abs() / h).log1p()
        return offset + (shape_code(predicted) - shape_code(truth)).abs().sum(-1)

    def overlap(self, predicted: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        """The exact IoU, which also tells a square its angle."""
        iou = diff_iou_rotated_2d(predicted, truth)
        return iou, 1 - iou

    def similarity(self, first: Tensor, second: Tensor) -> Tensor:
        return gaussian_similarity(first, second)
