_base_ = "hrsc.py"

from rsdet_plugins.engine.config import set_sizes

train_dataloader = test_dataloader = dict(dataset=dict(type="SSDDDataset", data_root="data/ssdd"))
model = dict(bbox_head=dict(num_queries=30))
set_sizes(_base_, crop=224)
