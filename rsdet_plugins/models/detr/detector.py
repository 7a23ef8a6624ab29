"""RT-DETR and MSRS-DETR as a detector."""

from collections.abc import Mapping
from typing import Any

from mmdet.models.detectors import BaseDetector, SingleStageDetector
from mmengine.registry import MODELS


@MODELS.register_module()
class RTDETR(SingleStageDetector):
    """Passes each part's widths on to the next, so that swapping one is a one-line change."""

    def __init__(
        self,
        backbone: Mapping[str, Any],
        neck: Mapping[str, Any],
        bbox_head: Mapping[str, Any],
        train_cfg: Mapping[str, Any] | None = None,
        test_cfg: Mapping[str, Any] | None = None,
        data_preprocessor: Mapping[str, Any] | None = None,
        init_cfg: Mapping[str, Any] | None = None,
    ) -> None:
        BaseDetector.__init__(self, data_preprocessor, init_cfg)
        self.train_cfg, self.test_cfg = train_cfg, test_cfg
        self.backbone = MODELS.build(backbone)
        widths = {} if "in_channels" in neck else dict(in_channels=self.backbone.out_channels)
        self.neck = MODELS.build({**neck, **widths})
        levels = dict(in_channels=self.neck.out_channels, strides=self.neck.strides)
        self.bbox_head = MODELS.build({**levels, **bbox_head, "test_cfg": test_cfg})
