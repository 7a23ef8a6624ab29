"""A batch's objects as padded tensors, and the pairs that the losses compare."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rsdet_plugins.errors import InputError
from rsdet_plugins.models.detr.box_space import BoxSpace
from rsdet_plugins.ops.tensors import upload


class Targets(NamedTuple):
    boxes: Tensor  # (batch, most objects, box)
    labels: Tensor  # (batch, most objects)
    counts: np.ndarray  # on the host, so that no shape waits for the device
    images: Tensor  # with `slots`, where each real object is
    slots: Tensor

    @classmethod
    def of(cls, samples: Sequence[DetDataSample], space: BoxSpace) -> "Targets":
        boxes = [get_box_tensor(sample.gt_instances.bboxes).float() for sample in samples]
        if boxes[0].shape[1] != space.width:
            raise InputError(
                f"The head takes boxes of {space.width} numbers, but the data has "
                f"{boxes[0].shape[1]}. Its `oriented` and the dataset's `horizontal` must differ."
            )
        labels = pad_sequence([sample.gt_instances.labels for sample in samples], True)
        counts = np.array([len(held) for held in boxes])
        real = np.stack(np.nonzero(np.arange(counts.max()) < counts[:, None]))
        padded = space.from_pixels(pad_sequence(boxes, True))
        return cls(padded, labels, counts, *upload(real, None, padded.device))


class Pairs(NamedTuple):
    """Each row ties one query of one output of the decoder to an object."""

    outputs: Tensor
    images: Tensor
    queries: Tensor
    slots: Tensor
