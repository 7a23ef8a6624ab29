"""RSDB-Net's Rotation-sensitive Cross-branch Fusion Head (section 3.3)."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmdet.models.roi_heads import CascadeRoIHead
from mmengine.registry import MODELS


@MODELS.register_module()
class RCFHead(CascadeRoIHead):
    """The two RoI stages that follow MRPN.

    Stage 1, RoI Transformer's, turns upright proposals into rotated ones. Stage 2 pools those and
    runs MRoI. `first_stage` and `mroi` override arguments of the two box heads, and
    `rotated_pooling` replaces stage 2's pooling layer.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int = 256,
        fc_out_channels: int = 1024,
        featmap_strides: Sequence[int] = (4, 8, 16, 32),
        angle_version: str = "le90",
        first_stage: Mapping[str, Any] | None = None,
        mroi: Mapping[str, Any] | None = None,
        rotated_pooling: Mapping[str, Any] | None = None,
        stage_loss_weights: Sequence[float] = (1, 1),
        **kwargs: Any,
    ) -> None:
        # A RoI goes to the level on which it is 14 to 28 pixels across, as in the stock FPN.
        levels = dict(
            out_channels=in_channels,
            featmap_strides=featmap_strides,
            finest_scale=14 * featmap_strides[0],
        )
        upright_pooling = dict(type="RoIAlign", output_size=7, sampling_ratio=0)
        rotated_pooling = rotated_pooling or dict(
            type="RoIAlignRotated", output_size=7, sampling_ratio=2, clockwise=True
        )
        head = dict(
            num_classes=num_classes,
            in_channels=in_channels,
            fc_out_channels=fc_out_channels,
            predict_box_type="rbox",
            cls_predictor_cfg=dict(type="mmdet.Linear"),
            reg_predictor_cfg=dict(type="mmdet.Linear"),
            loss_cls=dict(type="mmdet.CrossEntropyLoss"),
            loss_bbox=dict(type="mmdet.SmoothL1Loss", beta=1.0),
        )
        coder = dict(angle_version=angle_version, edge_swap=True)
        from_upright = dict(
            type="mmrotate.DeltaXYWHTHBBoxCoder",
            norm_factor=2,
            target_stds=(0.1, 0.1, 0.2, 0.2, 0.1),
            **coder,
        )
        from_rotated = dict(
            type="mmrotate.DeltaXYWHTRBBoxCoder",
            proj_xy=True,
            target_stds=(0.05, 0.05, 0.1, 0.1, 0.05),
            **coder,
        )
        first = dict(
            type="mmdet.Shared2FCBBoxHead", bbox_coder=from_upright, reg_class_agnostic=True
        )
        second = dict(type="MRoI", bbox_coder=from_rotated)
        super().__init__(
            num_stages=2,
            stage_loss_weights=stage_loss_weights,
            bbox_roi_extractor=[
                dict(type="mmdet.SingleRoIExtractor", roi_layer=upright_pooling, **levels),
                dict(
                    type="mmrotate.RotatedSingleRoIExtractor", roi_layer=rotated_pooling, **levels
                ),
            ],
            bbox_head=[
                {**head, **first, **(first_stage or {})},
                {**head, **second, **(mroi or {})},
            ],
            **kwargs,
        )
