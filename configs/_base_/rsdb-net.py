def assigner(iou_calculator, positive=0.5, negative=0.5, match_low_quality=False):
    return dict(
        type="mmdet.MaxIoUAssigner",
        pos_iou_thr=positive,
        neg_iou_thr=negative,
        min_pos_iou=negative,
        match_low_quality=match_low_quality,
        iou_calculator=dict(type=iou_calculator),
    )


def sampler(num, pos_fraction, add_gt):
    return dict(
        type="mmdet.RandomSampler", num=num, pos_fraction=pos_fraction, add_gt_as_proposals=add_gt
    )


def proposals():
    return dict(
        nms_pre=2000, max_per_img=2000, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0
    )


model = dict(
    type="mmdet.CascadeRCNN",
    data_preprocessor=dict(
        type="mmdet.DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
        boxtype2tensor=False,
    ),
    backbone=dict(
        type="STCBackbone",
        cnn_weights="resnet50.tv_in1k",
        swin_weights="swin_tiny_patch4_window7_224.ms_in1k",
    ),
    neck=dict(type="eFPN", in_channels=[96, 192, 384, 768], out_channels=256),
    rpn_head=dict(
        type="MRPN",
        in_channels=256,
        feat_channels=256,
        start_level=1,
        anchor_generator=dict(
            type="mmdet.AnchorGenerator",
            scales=[8],
            ratios=[0.5, 1.0, 2.0],
            strides=[4, 8, 16, 32, 64],
            use_box_type=True,
        ),
        bbox_coder=dict(type="DeltaXYWHHBBoxCoder", use_box_type=True),
        loss_cls=dict(type="mmdet.CrossEntropyLoss", use_sigmoid=True),
        loss_bbox=dict(type="mmdet.SmoothL1Loss", beta=1 / 9),
    ),
    roi_head=dict(type="RCFHead", num_classes=15, featmap_strides=[2, 4, 8, 16, 32]),
    train_cfg=dict(
        rpn=dict(
            assigner=assigner("RBbox2HBboxOverlaps2D", 0.7, 0.3, match_low_quality=True),
            sampler=sampler(256, 0.5, add_gt=False),
            allowed_border=0,
            pos_weight=-1,
        ),
        rpn_proposal=proposals(),
        rcnn=[
            dict(
                assigner=assigner(overlaps), sampler=sampler(512, 0.25, add_gt=True), pos_weight=-1
            )
            for overlaps in ("RBbox2HBboxOverlaps2D", "RBboxOverlaps2D")
        ],
    ),
    test_cfg=dict(
        rpn=proposals(),
        rcnn=dict(
            score_thr=0.05, nms=dict(type="nms_rotated", iou_threshold=0.1), max_per_img=2000
        ),
    ),
)
