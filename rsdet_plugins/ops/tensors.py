"""Small helpers that the ops share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def upload(values: Any, dtype: torch.dtype | None, device: torch.device) -> Tensor:
    """`torch.tensor(values, device=device)` would wait for all of a GPU's queued work."""
    return torch.tensor(values, dtype=dtype).to(device, non_blocking=True)


class UploadsWithoutWaiting(TorchFunctionMode):
    """For stock box coders, which send their constants to the device on every call."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.new_tensor and not kwargs and isinstance(args[1], list | tuple):
            return upload(args[1], args[0].dtype, args[0].device)
        return func(*args, **(kwargs or {}))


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
