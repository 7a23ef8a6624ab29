"""MMDetection's random sampling of positives and negatives, in shapes that the data cannot change.

The stock sampler and losses read counts back from the device several times an image.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models.losses import CrossEntropyLoss, L1Loss, SmoothL1Loss
from mmdet.models.task_modules.samplers import RandomSampler
from mmengine.structures import InstanceData
from torch import Tensor

from rsdet_plugins.ops.tensors import UploadsWithoutWaiting


class Sample(NamedTuple):
    """One entry for each slot. A slot that is neither positive nor negative is empty."""

    rows: Tensor  # among the candidates
    is_positive: Tensor
    is_negative: Tensor
    labels: Tensor  # of the positives
    deltas: Tensor  # 0 for the others

    @classmethod
    def join(cls, samples: Sequence["Sample"]) -> "Sample":
        return cls(*map(torch.cat, zip(*samples, strict=True)))


def has_usual_training(head: Any, sampler: Any, train_cfg: Any) -> bool:
    return (
        type(sampler) is RandomSampler
        and sampler.neg_pos_ub < 0
        and train_cfg["pos_weight"] <= 0
        and type(head.loss_cls) is CrossEntropyLoss
        and type(head.loss_bbox) in (L1Loss, SmoothL1Loss)
        and not head.reg_decoded_bbox
    )


def draw_sample(
    sampler: RandomSampler, coder: Any, candidates: Any, objects: Tensor, truth: InstanceData
) -> Sample:
    """`objects` has each candidate's, from 1; 0 is the background and -1 is no target."""
    luck = torch.rand(len(objects), device=objects.device)
    quota = min(int(sampler.num * sampler.pos_fraction), len(objects))
    best, positives = torch.where(objects > 0, luck + 2, -1).topk(quota)
    priority = torch.where(objects == 0, luck, -1).scatter_reduce_(0, positives, best, "amax")
    priority, index = priority.topk(min(sampler.num, len(objects)))
    is_positive, is_negative = priority >= 2, (priority >= 0) & (priority < 2)
    if not len(truth):
        deltas = luck.new_zeros(len(index), coder.encode_size)
        return Sample(index, is_positive, is_negative, torch.zeros_like(index), deltas)
    matched = (objects[index] - 1).clamp(min=0)
    with UploadsWithoutWaiting():
        deltas = coder.encode(candidates[index], truth.bboxes[matched])
    deltas = torch.where(is_positive[:, None], deltas, 0)
    return Sample(index, is_positive, is_negative, truth.labels[matched], deltas)


def box_loss(head: Any, deltas: Tensor, sample: Sample, count: Tensor) -> Tensor:
    # Given weights, the stock loss would ask the device whether any is above 0.
    deltas = torch.where(sample.is_positive[:, None], deltas, 0)
    return head.loss_bbox(deltas, sample.deltas, avg_factor=count)
