# The full-width model on a CPU budget: the fast recipe at 224 px. Not the paper's recipe.
_base_ = ["../_base_/fast_head.py", "../_base_/detr_loaders.py", "../_base_/schedule_fast.py"]

model = dict(
    backbone=dict(type="C2fFATNet"),
    neck=dict(type="S2CCFF", encoder=dict(type="ETB")),
    bbox_head=dict(num_queries=50),
)

for loader in (_base_.train_dataloader, _base_.val_dataloader, _base_.test_dataloader):
    loader.num_workers = 0
    for step in loader.dataset.pipeline:
        if step.type == "mmdet.Resize":
            step.scale = (224, 224)
        if step.type == "RandomWarp":
            step.update(size=(224, 224), zoom=(0.8, 1.3), turn="right_angles")
del loader, step

train_cfg = dict(max_epochs=20, val_interval=5)
optim_wrapper = dict(optimizer=dict(lr=1.5e-3))
default_hooks = dict(checkpoint=dict(max_keep_ckpts=1))
