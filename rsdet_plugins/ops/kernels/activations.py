"""A convolution's bias and activation, in one pass over its output."""

# mypy: allow-untyped-defs

import triton
import triton.language as tl
from torch import Tensor

_VALUES_A_PROGRAM = 2048


@triton.jit
def _add_bias(
    maps, bias, total, CHANNELS: tl.constexpr, ACTIVATION: tl.constexpr, BLOCK: tl.constexpr
):
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    exists = place < total
    value = tl.load(maps + place, exists).to(tl.float32)
    value += tl.load(bias + place % CHANNELS).to(tl.float32)
    if ACTIVATION == "relu":
        value = tl.where(value < 0, 0.0, value)  # which keeps a NaN, as torch does
    if ACTIVATION == "silu":
        value = value * tl.sigmoid(value)
    tl.store(maps + place, value.to(maps.dtype.element_ty), exists)


def add_bias_(maps: Tensor, bias: Tensor, activation: str) -> Tensor:
    """See `rsdet_plugins.ops.activations.add_bias_`. `maps` must be dense and channels-last."""
    _add_bias[(triton.cdiv(maps.numel(), _VALUES_A_PROGRAM),)](
        maps, bias, maps.numel(), CHANNELS=len(bias), ACTIVATION=activation, BLOCK=_VALUES_A_PROGRAM
    )
    return maps
