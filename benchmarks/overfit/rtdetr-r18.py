# Can the paper's head and losses learn 16 images by heart? Run it with --allow-overlap.
_base_ = "../../configs/msrs_detr/rtdetr-r18_500e_hrsc.py"

model = dict(bbox_head=dict(num_queries=30, denoising_queries=16))
_base_.train_dataloader.dataset.pipeline[2].scale = (128, 128)
_base_.val_dataloader.dataset.pipeline[1].scale = (128, 128)
del _base_.train_dataloader.dataset.pipeline[4:7]  # the augmentation
train_dataloader = dict(num_workers=0, dataset=dict(max_images=16))
val_dataloader = dict(num_workers=0, dataset=dict(split="train", max_images=16))

train_cfg = dict(max_epochs=150, val_interval=50)
optim_wrapper = dict(optimizer=dict(lr=4e-4))
param_scheduler = [
    dict(_base_.param_scheduler[0], start_factor=0.05, end=20),
    _base_.param_scheduler[1],
]
custom_hooks = []
default_hooks = dict(checkpoint=dict(interval=150, save_best=None))
