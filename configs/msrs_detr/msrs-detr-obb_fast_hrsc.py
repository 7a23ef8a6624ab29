# MSRS-DETR with the rotated decoder and the fast recipe. Neither is the paper's.
_base_ = ["../_base_/fast_head.py", "../_base_/fast_loaders.py", "../_base_/schedule_fast.py"]

model = dict(
    backbone=dict(type="C2fFATNet"),
    neck=dict(type="S2CCFF", encoder=dict(type="ETB", orthonormal=True)),
    bbox_head=dict(oriented=True, rival_prior=4, loss_weights=(1, 1, 2), cost_weights=(2, 1, 4)),
)
optim_wrapper = dict(optimizer=dict(lr=1.5e-3))
