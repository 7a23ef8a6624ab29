# The full-width model on a CPU budget: small images, few RoIs, AdamW. Not the paper's recipe.
_base_ = "rsdb-net_3x_hrsc.py"

_base_.train_dataloader.dataset.pipeline[3].scale = (352, 224)
_base_.test_dataloader.dataset.pipeline[1].scale = (352, 224)
_base_.model.train_cfg.rcnn[0].sampler.update(num=96, pos_fraction=0.5)
_base_.model.train_cfg.rcnn[1].sampler.update(num=40, pos_fraction=0.5)
model = dict(
    backbone=dict(swin=dict(drop_path_rate=0.0)),
    rpn_head=dict(anchor_generator=dict(scales=[6])),
    train_cfg=dict(rpn=dict(allowed_border=-1), rpn_proposal=dict(nms_pre=500, max_per_img=300)),
    test_cfg=dict(rpn=dict(nms_pre=500, max_per_img=100)),
)

train_dataloader = dict(num_workers=0)
test_dataloader = dict(num_workers=0)
train_cfg = dict(max_epochs=8, val_interval=2)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=2e-4, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(
        norm_decay_mult=0,
        bias_decay_mult=0,
        custom_keys={"backbone.swin": dict(lr_mult=0.5), "backbone.cnn": dict(lr_mult=0.5)},
    ),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=100),
    dict(type="CosineAnnealingLR", begin=3, end=8, eta_min_ratio=0.02, convert_to_iter_based=True),
]
