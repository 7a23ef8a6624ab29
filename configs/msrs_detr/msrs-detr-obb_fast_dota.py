# On DOTA's tiles at their own resolution. A tile can hold a thousand objects, hence the queries.
_base_ = "msrs-detr-obb_fast_hrsc.py"

model = dict(bbox_head=dict(num_classes=15, num_queries=900), test_cfg=dict(num_queries=2000))
dataset = dict(
    type="DOTADataset", data_root="data/dota", tiling=dict(size=1024, gap=200, rates=[1])
)
train_dataloader = dict(dataset=dict(dataset, filter_cfg=dict(filter_empty_gt=True)))
test_dataloader = dict(dataset=dataset)
del dataset
_base_.train_dataloader.dataset.pipeline[3].scale = (1024, 1024)
_base_.train_dataloader.dataset.pipeline[5].size = (640, 640)
_base_.test_dataloader.dataset.pipeline[1].scale = (1024, 1024)
train_cfg = dict(max_epochs=36)
