"""Which bands a model sees, and how deep pixels become 8 bits. Training and prediction share it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rsdet_plugins.errors import InputError

STRETCH_PERCENTILES = (0.1, 99.9)
_SAMPLE_SIDE = 2048


def bgr_bands(count: int, chosen: Sequence[int] | None, source: object) -> list[int]:
    """Band numbers from 1. `chosen` is red, green and blue, or one band for all three."""
    chosen = chosen or ((1, 2, 3) if count >= 3 else (1,))
    if len(chosen) not in (1, 3):
        raise InputError(f"Give one band, or three for red, green and blue; got {len(chosen)}.")
    if not all(1 <= band <= count for band in chosen):
        raise InputError(f"{source} has bands 1 to {count}, so not all of {list(chosen)}.")
    return (list(chosen) * 3)[2::-1]


def sample_step(width: int, height: int) -> int:
    return max(1, int(np.sqrt(width * height) / _SAMPLE_SIDE))


def _has_data(values: np.ndarray, nodata: float | None) -> np.ndarray:
    return np.isfinite(values) if nodata is None else np.isfinite(values) & (values != nodata)


class Stretch(NamedTuple):
    """One linear map for all bands, so that colours hold. Nodata and NaN come out black."""

    low: float
    high: float
    nodata: float | None

    @classmethod
    def of(cls, sample: np.ndarray, nodata: float | None = None) -> "Stretch":
        sample = sample[_has_data(sample, nodata)]
        low, high = np.percentile(sample, STRETCH_PERCENTILES) if sample.size else (0, 0)
        return cls(float(low), float(high), nodata)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype == np.uint16 and pixels.size > 2**16:
            return self(np.arange(2**16)[None])[0][pixels]
        out = np.empty(pixels.shape, np.uint8)
        gain = 255 / (self.high - self.low or 1)
        for top in range(0, len(pixels), 256):  # by strips, to keep the float copy small
            strip = pixels[top : top + 256]
            values = np.where(_has_data(strip, self.nodata), strip, np.float64(self.low))
            out[top : top + 256] = ((values - self.low) * gain).clip(0, 255).round()
        return out


def stretch_of(pixels: np.ndarray) -> Stretch | None:
    """None for 8-bit pixels, which stay as they are."""
    step = sample_step(*pixels.shape[:2])
    return None if pixels.dtype == np.uint8 else Stretch.of(pixels[::step, ::step])
