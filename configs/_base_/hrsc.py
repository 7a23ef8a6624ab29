# No validation: val is part of trainval. `--split train --val-split val` holds it out.
_base_ = "loaders.py"

dataset = dict(type="HRSCDataset", data_root="data/hrsc2016")
train_dataloader = dict(dataset=dataset)
test_dataloader = dict(dataset=dataset)
del dataset
