"""The losses of a set of predictions, once they are matched."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from rsdet_plugins.models.detr.box_space import BoxSpace


def _varifocal(logits: Tensor, is_positive: Tensor, iou: Tensor) -> Tensor:
    weight = torch.where(is_positive, iou, 0.75 * logits.sigmoid() ** 2)
    return weight * cross_entropy(logits, iou, reduction="none")


def _focal(logits: Tensor, is_positive: Tensor, iou: Tensor) -> Tensor:
    score = logits.sigmoid()
    weight = torch.where(is_positive, 0.25 * (1 - score) ** 2, 0.75 * score**2)
    return weight * cross_entropy(logits, is_positive.float(), reduction="none")


def _matchability(logits: Tensor, is_positive: Tensor, iou: Tensor) -> Tensor:
    """DEIM's: unlike varifocal, it does not ignore a poor match."""
    weight = torch.where(is_positive, 1, logits.detach().sigmoid() ** 1.5)
    return weight * cross_entropy(logits, iou**1.5, reduction="none")


CLASS_LOSSES: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "varifocal": _varifocal,
    "focal": _focal,
    "matchability": _matchability,
}


@dataclass(frozen=True)
class SetLoss:
    """Sums, not means. `weights` are those of the class, L1 and overlap terms."""

    space: BoxSpace
    class_loss: str
    weights: Sequence[float]

    def of_boxes(
        self, found: Tensor, truth: Tensor, shares: Tensor | float = 1
    ) -> tuple[dict[str, Tensor], Tensor]:
        """The two box terms, and each pair's IoU."""
        iou, overlap_loss = self.space.overlap(found, truth)
        terms = dict(
            loss_bbox=self.weights[1] * (self.space.distance(found, truth) * shares).sum(),
            loss_iou=self.weights[2] * (overlap_loss * shares).sum(),
        )
        return terms, iou.detach().clamp(0, 1)

    def of_classes(self, logits: Tensor, places: Sequence[Tensor], iou: Tensor) -> Tensor:
        """`places` indexes the positives in `logits`. One with a negative `iou` is none."""
        flat = places[0]
        for size, index in zip(logits.shape[1:], places[1:], strict=True):
            flat = flat * size + index
        quality = logits.new_full((logits.numel(),), -1)
        quality = quality.scatter_reduce_(0, flat.flatten(), iou.flatten(), "amax").view_as(logits)
        each = CLASS_LOSSES[self.class_loss](logits, quality >= 0, quality.relu())
        return self.weights[0] * each.sum()
