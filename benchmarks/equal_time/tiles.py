_base_ = "hrsc.py"

from rsdet_plugins.engine.config import pipeline_step, set_sizes

dataset = dict(type="DOTADataset", data_root="data/dota_tiles", metainfo=dict(classes=["ship"]))
train_dataloader = dict(dataset=dict(dataset, filter_cfg=dict(filter_empty_gt=True)))
test_dataloader = dict(dataset=dict(dataset, split="val"))
del dataset
model = dict(bbox_head=dict(num_queries=80), test_cfg=dict(num_queries=300))
set_sizes(_base_, crop=224)
pipeline_step(_base_.train_dataloader, "RandomWarp").update(whole_from=0.7, max_objects=40)
