"""Augmentation that imitates other sensors and other weather. It changes pixels, never boxes."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS
from numpy import random  # the training loop seeds it for each sample

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.images import cv2

Sample = dict[str, Any]


def log_uniform(low: float, high: float) -> float:
    """A random number between the two, whose logarithm is uniform."""
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def coarsened(pixels: np.ndarray, factor: float) -> np.ndarray:
    """The image as a sensor with pixels `factor` times as large sees it, at its present size."""
    height, width = pixels.shape[:2]
    coarse_size = (max(1, round(width / factor)), max(1, round(height / factor)))
    # Blurring and sampling is several times faster than averaging areas at an odd ratio.
    coarse = cv2.resize(cv2.GaussianBlur(pixels, (0, 0), 0.3 * factor), coarse_size)
    return cv2.resize(coarse, (width, height))


def _typical_length(sample: Sample) -> float:
    """The median longer side of the sample's boxes in pixels, or infinity without any."""
    boxes = sample.get("gt_bboxes")
    if boxes is None or not len(boxes):
        return np.inf
    return float(np.median(np.maximum(boxes.widths.numpy(), boxes.heights.numpy())))


class RandomPixels(BaseTransform):
    """Changes a sample's 8-bit BGR image with chance `prob`."""

    def __init__(self, prob: float) -> None:
        if not 0 <= prob <= 1:
            raise InputError(f"{type(self).__name__}'s prob must be from 0 to 1, not {prob}.")
        self.prob = prob

    @abstractmethod
    def changed(self, pixels: np.ndarray, sample: Sample) -> np.ndarray:
        """A new (height, width, 3) image in place of `pixels`."""

    def transform(self, results: Sample) -> Sample:
        if random.rand() >= self.prob:
            return results
        return results | dict(img=self.changed(results["img"], results))


@TRANSFORMS.register_module()
class RandomResolution(RandomPixels):
    """Shrinks the image by up to `most` times and enlarges it again, as if from a coarser sensor.

    It stops where the typical object would be `min_length` of the coarse pixels long.
    """

    def __init__(self, prob: float = 0.3, most: float = 4, min_length: float = 9) -> None:
        super().__init__(prob)
        self.most = most
        self.min_length = min_length

    def changed(self, pixels: np.ndarray, sample: Sample) -> np.ndarray:
        most = min(self.most, _typical_length(sample) / self.min_length)
        if most <= 1:
            return pixels
        return coarsened(pixels, random.uniform(1, most))


@TRANSFORMS.register_module()
class RandomBlur(RandomPixels):
    """Blurs by a Gaussian with a `sigma` in pixels. With chance `sharpen` it sharpens instead."""

    def __init__(
        self, prob: float = 0.2, sigma: Sequence[float] = (0.4, 1.1), sharpen: float = 0.5
    ) -> None:
        super().__init__(prob)
        self.sigma = sigma
        self.sharpen = sharpen

    def changed(self, pixels: np.ndarray, sample: Sample) -> np.ndarray:
        blurred = cv2.GaussianBlur(pixels, (0, 0), random.uniform(self.sigma[0], self.sigma[1]))
        if random.rand() >= self.sharpen:
            return blurred
        amount = random.uniform(0.5, 2)
        return cv2.addWeighted(pixels, 1 + amount, blurred, -amount, 0)


@TRANSFORMS.register_module()
class RandomHaze(RandomPixels):
    """Veils the image unevenly with a pale colour, which hides at most the share `most` of it."""

    def __init__(self, prob: float = 0.15, most: float = 0.65) -> None:
        super().__init__(prob)
        self.most = most

    def changed(self, pixels: np.ndarray, sample: Sample) -> np.ndarray:
        cells = random.randint(2, 8)
        veil = random.uniform(0.2, 1) * self.most * random.uniform(0.3, 1, (cells, cells, 1))
        colour = random.uniform(170, 235) + np.array([1, 0.5, 0]) * random.uniform(0, 20)  # bluish
        size = pixels.shape[1::-1]
        passed = cv2.resize((255 * (1 - veil)).repeat(3, 2).round().astype(np.uint8), size)
        scattered = cv2.resize((veil * colour).round().astype(np.uint8), size)
        return cv2.add(cv2.multiply(pixels, passed, scale=1 / 255), scattered)


@TRANSFORMS.register_module()
class RandomGray(RandomPixels):
    """Mixes the three bands into one by random weights, as a panchromatic sensor or a band does."""

    def __init__(self, prob: float = 0.1) -> None:
        super().__init__(prob)

    def changed(self, pixels: np.ndarray, sample: Sample) -> np.ndarray:
        gray = cv2.transform(pixels, random.dirichlet([2, 2, 2])[None])
        return cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR)


@TRANSFORMS.register_module()
class RandomTone(RandomPixels):
    """Another stretch of the same scene: a `gamma`, a `gain`, a black level and a colour cast.

    `gamma` and `gain` are ranges on a log scale. The black level moves by up to the share `offset`
    of white, and each band's gain by up to the share `cast`.
    """

    def __init__(
        self,
        prob: float = 0.6,
        gamma: Sequence[float] = (0.6, 1.6),
        gain: Sequence[float] = (0.7, 1.4),
        offset: float = 0.08,
        cast: float = 0.1,
    ) -> None:
        super().__init__(prob)
        self.gamma = gamma
        self.gain = gain
        self.offset = offset
        self.cast = cast

    def changed(self, pixels: np.ndarray, sample: Sample) -> np.ndarray:
        levels = np.linspace(0, 1, 256)[:, None] ** log_uniform(*self.gamma)
        gains = log_uniform(*self.gain) * (1 + random.uniform(-self.cast, self.cast, 3))
        levels = levels * gains + random.uniform(-self.offset, self.offset)
        return cv2.LUT(pixels, (255 * levels).clip(0, 255).round().astype(np.uint8)[None])


@TRANSFORMS.register_module()
class RandomNoise(RandomPixels):
    """Multiplies each pixel by noise with a standard deviation of up to `most`, as speckle does.

    Its grain is from 1 to `grain` pixels wide.
    """

    def __init__(self, prob: float = 0.15, most: float = 0.1, grain: float = 2) -> None:
        super().__init__(prob)
        self.most = most
        self.grain = grain

    def changed(self, pixels: np.ndarray, sample: Sample) -> np.ndarray:
        height, width = pixels.shape[:2]
        grain = random.uniform(1, self.grain)
        shape = (max(1, int(height / grain)), max(1, int(width / grain)))
        reach = min(127, round(128 * random.uniform(0, self.most) * 3**0.5))  # of a uniform law
        factors = random.randint(128 - reach, 129 + reach, shape, np.uint8)
        factors = cv2.cvtColor(cv2.resize(factors, (width, height)), cv2.COLOR_GRAY2BGR)
        return cv2.multiply(pixels, factors, scale=1 / 128)
