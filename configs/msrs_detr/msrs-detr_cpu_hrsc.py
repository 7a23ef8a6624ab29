# The full-width model on a CPU budget: the fast recipe at 224 px, with few queries.
_base_ = "msrs-detr_fast_hrsc.py"

model = dict(bbox_head=dict(num_queries=50, denoising_queries=0))
_base_.train_dataloader.dataset.pipeline[2].scale = (224, 224)
_base_.train_dataloader.dataset.pipeline[4].size = (224, 224)
_base_.val_dataloader.dataset.pipeline[1].scale = (224, 224)
_base_.test_dataloader.dataset.pipeline[1].scale = (224, 224)
train_dataloader = val_dataloader = test_dataloader = dict(num_workers=0)
train_cfg = dict(max_epochs=10, val_interval=10)
default_hooks = dict(checkpoint=dict(max_keep_ckpts=1))
