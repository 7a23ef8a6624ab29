"""Discrete Fourier transforms of small maps as real matrix products, which ONNX can express.

A complex map is (batch, height, 2, width, channels). With the real and imaginary parts between the
two axes, a transform along either is one product and needs no copy.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from rsdet_plugins.ops.tensors import upload


def _waves(length: int, inverse: bool) -> np.ndarray:
    steps = np.arange(length)
    return np.exp((2j if inverse else -2j) * np.pi * np.outer(steps, steps) / length)


def _real_form(matrix: np.ndarray) -> np.ndarray:
    """(..., out part, out, in part, in) of a complex matrix."""
    rows = [np.stack([matrix.real, -matrix.imag], -2), np.stack([matrix.imag, matrix.real], -2)]
    return np.stack(rows, -4)


@lru_cache(maxsize=64)
def _matrices(height: int, width: int, inverse: bool, flat: bool) -> tuple[np.ndarray, np.ndarray]:
    down, across = _waves(height, inverse), _waves(width, inverse)
    if flat:  # Cooley and Tukey's twiddle factors, one matrix for each row
        turns = np.outer(np.arange(height), np.arange(width)) / (height * width)
        across = across * np.exp((2j if inverse else -2j) * np.pi * turns)[:, None]
    return (
        _real_form(down).transpose(1, 0, 3, 2).reshape(2 * height, 2 * height),
        _real_form(across).reshape(-1, 2 * width, 2 * width),
    )


@torch.compiler.assume_constant_result
def _factor(axis: int, plan: tuple, dtype: torch.dtype, device: torch.device) -> Tensor:
    return upload(_matrices(*plan)[axis], dtype, device)


@torch.compiler.assume_constant_result
def _inverse_waves(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    matrix = _waves(length, True)
    return upload(np.stack([matrix.real, matrix.imag]), dtype, device)


def _transform(z: Tensor, inverse: bool, flat: bool, scale: float) -> Tensor:
    batch, height, parts, width, channels = z.shape
    plan = int(height), int(width), inverse, flat
    down, across = _factor(0, plan, z.dtype, z.device), _factor(1, plan, z.dtype, z.device)
    z = ((down if parts == 2 else down[:, ::2]) * scale) @ z.reshape(batch, height * parts, -1)
    z = across @ z.view(batch, height, 2 * width, channels)
    return z.view(batch, height, 2, width, channels)


def _scale(length: int, inverse: bool, orthonormal: bool) -> float:
    return length**-0.5 if orthonormal else 1 / length if inverse else 1


def fft2(real: Tensor, orthonormal: bool = False) -> Tensor:
    """The spectrum of a (batch, height, width, channels) map."""
    scale = _scale(real.shape[1] * real.shape[2], False, orthonormal)
    return _transform(real[:, :, None], False, False, scale)


def ifft2(z: Tensor, orthonormal: bool = False) -> Tensor:
    return _transform(z, True, False, _scale(z.shape[1] * z.shape[3], True, orthonormal))


def ifft_flat(z: Tensor, orthonormal: bool = False) -> Tensor:
    """The inverse transform along one axis that runs through the whole map, row by row."""
    batch, height, _, width, channels = z.shape
    z = _transform(z, True, True, _scale(height * width, True, orthonormal))
    return z.permute(0, 3, 1, 2, 4).reshape(batch, height, width, 2, channels).transpose(2, 3)


def ifft_matrix(length: int, like: Tensor, orthonormal: bool = False) -> tuple[Tensor, Tensor]:
    """The real and imaginary parts of the inverse transform's matrix."""
    parts = _inverse_waves(int(length), like.dtype, like.device)
    real, imaginary = parts * _scale(int(length), True, orthonormal)
    return real, imaginary


def magnitude(z: Tensor) -> Tensor:
    """(batch, height, width, channels). Its gradient at 0 is 0, as for a complex tensor."""
    real, imaginary = z.unbind(2)
    power = torch.addcmul(real * real, imaginary, imaginary)
    return power.clamp(min=torch.finfo(torch.float32).tiny).sqrt()
