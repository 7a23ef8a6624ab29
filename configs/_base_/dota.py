# No validation: trainval is all the labelled data. `--split train --val-split val` holds val out.
_base_ = "loaders.py"

dataset = dict(
    type="DOTADataset", data_root="data/dota", tiling=dict(size=1024, gap=200, rates=[1])
)
train_dataloader = dict(dataset=dataset)
test_dataloader = dict(dataset=dataset)
del dataset
