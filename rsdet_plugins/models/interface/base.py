"""What training, validation, testing, prediction and export ask of a detector."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures import DetDataSample
from torch import Tensor

from rsdet_plugins.models.padding import PaddedDetections


class TensorInterface(ABC):
    """A detector, as functions from tensors to tensors.

    `images` is always (batch, height, width, 3) 8-bit BGR. Each image lies at the top left, and
    `sizes`, a float (batch, 2), has its own height and width. What lies beyond those is not read.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    def size_divisor(self) -> int:
        """The height and width of `images` must be multiples of this."""
        return getattr(self.model.data_preprocessor, "pad_size_divisor", 1)

    @abstractmethod
    def detect(self, images: Tensor, sizes: Tensor, capacity: int = 1) -> PaddedDetections:
        """Finds objects. `capacity` multiplies the number that the model has room for."""

    @property
    def room(self) -> int | None:
        """How many objects an image can have at a `capacity` of 1, or None if that is unknown."""
        return None


class PaddedInterface(TensorInterface):
    """One whose shapes follow from those of its inputs, so that a CUDA graph can replay it."""

    @abstractmethod
    def pad_targets(self, samples: Sequence[DetDataSample], in_buckets: bool) -> tuple[Tensor, ...]:
        """The samples' objects as tensors on the host. `in_buckets` allows only a few shapes."""

    @abstractmethod
    def losses(self, images: Tensor, sizes: Tensor, *targets: Tensor) -> dict[str, Tensor]:
        """The loss terms by name. Those without "loss" in their name are only logged."""

    def features(self, images: Tensor, sizes: Tensor) -> Sequence[Tensor]:
        """The neck's maps, of the images as the model's data preprocessor would prepare them."""
        prepare = self.model.data_preprocessor
        _, height, width, _ = images.shape
        # By whole rows: a CPU does not vectorise a loop over three channels.
        rows = (images.flip(-1) if prepare._channel_conversion else images).flatten(2).float()
        if prepare._enable_normalize:
            mean, std = (x.flatten().expand(3).repeat(width) for x in (prepare.mean, prepare.std))
            rows = rows.sub_(mean).div_(std)
        # Blending by 0 or 1 is as exact as filling by a mask, and a CPU vectorises it.
        padding = rows.new_full((3 * width,), prepare.pad_value)
        is_below = torch.arange(height, device=images.device) >= sizes[:, :1]
        is_right = torch.arange(3 * width, device=images.device) >= 3 * sizes[:, 1:]
        for is_padding in (is_below[:, :, None], is_right[:, None]):
            rows = rows.lerp_(padding, is_padding.float())
        return self.model.extract_feat(rows.unflatten(2, (-1, 3)).permute(0, 3, 1, 2))
