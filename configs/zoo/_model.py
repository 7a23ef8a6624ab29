# What the shipped models share: a network and a schedule.
_base_ = ["../_base_/fast_head.py", "../_base_/schedule_fast.py"]

model = dict(
    data_preprocessor=dict(
        mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], pad_value=0
    ),
    backbone=dict(
        type="TimmBackbone",
        name="mobilenetv4_conv_small",
        strides=[8, 16, 32],
        frozen=r"^conv_stem|^bn1",
    ),
    neck=dict(
        type="CCFF",
        channels=64,
        depth=1,
        expansion=1,
        encoder=dict(type="ETB", orthonormal=True, heads=4),
    ),
    bbox_head=dict(
        oriented=True,
        channels=64,
        num_layers=3,
        heads=4,
        points=2,
        ffn_channels=256,
        num_queries=180,
        denoising_queries=20,
        rival_prior=4,
        box_grid=(9, 5),
        loss_weights=(1, 1, 2),
        cost_weights=(2, 1, 4),
    ),
    test_cfg=dict(num_queries=128),
)
optim_wrapper = dict(
    optimizer=dict(lr=2e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.5)))
)
auto_scale_lr = dict(base_batch_size=64)
test_evaluator = dict(type="DOTAMetric")
test_cfg = dict(type="TestLoop")
