"""A DETR whose neck also learns to give the maps of a trained one's, as a user's own module."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.registry import MODELS
from torch import Tensor
from torch.nn import functional as F

from rsdet_plugins.inference.loading import load_model
from rsdet_plugins.models.detr.detector import RTDETR
from rsdet_plugins.models.detr.head import RTDETRHead
from rsdet_plugins.models.detr.targets import Targets
from rsdet_plugins.zoo import find_model


def _standardised(level: Tensor) -> Tensor:
    """Each channel to mean 0 and variance 1, so that only the maps' patterns need agree."""
    return F.batch_norm(level.float(), None, None, training=True)


@MODELS.register_module()
class DistilledHead(RTDETRHead):
    """In training it is given the student's maps, and after those as many of the teacher's."""

    def padded_loss(self, levels: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
        student, teacher = levels[: len(levels) // 2], levels[len(levels) // 2 :]
        pairs = zip(student, teacher, strict=True)
        errors = torch.stack([F.mse_loss(_standardised(a), _standardised(b)) for a, b in pairs])
        return super().padded_loss(student, targets) | dict(loss_distil=2 * errors.sum())


@MODELS.register_module()
class DistilledRTDETR(RTDETR):
    """`teacher` names a model with the same data preprocessor, and maps of the same shapes."""

    def __init__(self, teacher: str, **settings: Any) -> None:
        super().__init__(**settings)
        model, _ = load_model(Path(find_model(teacher)), "cpu", "auto")
        self.teachers = [model]  # in a list, so that it is neither trained nor saved

    def extract_feat(self, batch_inputs: Tensor) -> Sequence[Tensor]:
        levels = super().extract_feat(batch_inputs)
        if not self.training:
            return levels
        with torch.no_grad():
            taught = self.teachers[0].to(batch_inputs.device).extract_feat(batch_inputs)
        return (*levels, *taught)
