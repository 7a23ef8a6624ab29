# RT-DETR-R18. Each part takes its input widths from the part before it.
model = dict(
    type="RTDETR",
    data_preprocessor=dict(
        type="mmdet.DetDataPreprocessor",
        mean=[0, 0, 0],
        std=[255, 255, 255],
        bgr_to_rgb=True,
        pad_size_divisor=32,
        pad_value=114 / 255,
    ),
    backbone=dict(type="ResNetVD"),
    neck=dict(type="CCFF", encoder=dict(type="AIFI")),
    bbox_head=dict(type="RTDETRHead", num_classes=1),
    test_cfg=dict(score_thr=0.001),
)
