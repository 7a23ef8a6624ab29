"""Small helpers that the ops share."""

import numpy as np
import torch
from torch import Tensor


def to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float64).numpy()


def at_least_float32(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def check_width(boxes: Tensor, width: int, name: str) -> None:
    if boxes.numel() and (boxes.ndim != 2 or boxes.shape[1] != width):
        raise ValueError(f"{name} must have shape (N, {width}), got {tuple(boxes.shape)}")


def mirror_angles(boxes: Tensor) -> Tensor:
    """Turn counter-clockwise angles, in the last column, into clockwise ones."""
    return torch.cat([boxes[..., :-1], -boxes[..., -1:]], -1)
