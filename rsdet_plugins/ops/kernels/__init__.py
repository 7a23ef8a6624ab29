"""Triton kernels of the fixed-shape ops. Each op also has tensor code, which is its reference.

Triton builds its launchers with a C compiler at run time, so the kernels are used only where that
works. With `TRITON_INTERPRET=1` they run on CPU tensors, slowly, which is how tests check them.
"""

import logging
import os
from functools import cache

import torch
from torch import Tensor

logger = logging.getLogger("rsdet")


@cache
def _triton_works(device: torch.device) -> bool:
    try:
        from rsdet_plugins.ops.kernels.suppression import suppress_sorted

        boxes = torch.ones(1, 1, 4, device=device)
        suppress_sorted(boxes, boxes[..., 0] > 0, 0.5)
    except Exception as error:  # no Triton, no C compiler, no Python.h, or a card that is too old
        cause = str(error).strip().partition("\n")[0]
        logger.info(f"Triton cannot run here ({cause}), so slower tensor code takes its place.")
        return False
    return True


def use_kernels(tensor: Tensor) -> bool:
    """Whether an op on `tensor` runs as a Triton kernel. `RSDET_TRITON=0` turns them all off."""
    if not tensor.is_cuda or os.environ.get("RSDET_TRITON") == "0":
        return False
    return _triton_works(tensor.device)
