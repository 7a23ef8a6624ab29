# What the ablations swap in. Each, named backbone_neck_head_data, changes one part of another.
_base_ = []

from rsdet_plugins.engine.config import stock_config

faster = stock_config("rotated_faster_rcnn/rotated-faster-rcnn-le90_r50_fpn_1x_dota.py").model
swin_weights = dict(type="Pretrained", checkpoint="timm://swin_tiny_patch4_window7_224.ms_in1k")
parts = dict(
    r50=dict(
        backbone=dict(faster.backbone, _delete_=True), neck=dict(in_channels=[256, 512, 1024, 2048])
    ),
    swin=dict(
        backbone=dict(
            _delete_=True, type="mmdet.SwinTransformer", drop_path_rate=0.2, init_cfg=swin_weights
        )
    ),
    fpn=dict(
        neck=dict(type="mmdet.FPN", num_outs=5),
        rpn_head=dict(start_level=0),
        roi_head=dict(featmap_strides=[4, 8, 16, 32]),
    ),
    fpn_p0=dict(neck=dict(type="FPNP0", num_outs=5)),
    roi_trans=dict(
        rpn_head=dict(coupled=False), roi_head=dict(mroi=dict(type="mmdet.Shared2FCBBoxHead"))
    ),
    redet=dict(
        roi_head=dict(
            rotated_pooling=dict(
                type="RiRoIAlignRotated", out_size=7, num_samples=2, clockwise=True
            )
        )
    ),
    faster_rcnn=dict(
        type=faster.type,
        **{
            key: dict(faster[key], _delete_=True)
            for key in ("rpn_head", "roi_head", "train_cfg", "test_cfg")
        },
    ),
)
del faster, swin_weights
