# On ShipRSImageNet's level 0. The labels of `test` are not public, so `val` stands in for it.
_base_ = "msrs-detr-obb_fast_hrsc.py"

model = dict(bbox_head=dict(num_classes=2))
dataset = dict(type="ShipRSImageNetDataset", data_root="data/shiprsimagenet")
train_dataloader = dict(dataset=dict(dataset, split="train"))
test_dataloader = dict(dataset=dict(dataset, split="val"))
del dataset
