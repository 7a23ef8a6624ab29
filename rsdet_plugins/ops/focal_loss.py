"""The focal loss kernel that MMDetection calls on CUDA tensors, as tensor code."""

import torch
from torch import Tensor


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Focal loss of (N, C) logits and (N,) labels, where label C is the background."""
    from torchvision.ops import sigmoid_focal_loss as elementwise  # takes a second to import

    is_target = target[:, None] == torch.arange(input.shape[1], device=input.device)
    loss = elementwise(input, is_target.to(input.dtype), alpha, gamma)
    if weight is not None:
        loss = loss * weight[target, None]
    if reduction == "none":
        return loss
    return loss.sum() / {"mean": len(input), "sum": 1}[reduction]
