# Goes over detr_loaders.py. The labels of `test` are not public, so `val` stands in for it.
_base_ = "detr_loaders.py"

dataset = dict(type="ShipRSImageNetDataset", data_root="data/shiprsimagenet")
train_dataloader = val_dataloader = dict(dataset=dataset)
test_dataloader = dict(dataset=dict(dataset, split="val"))
del dataset
