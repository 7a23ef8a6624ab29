# The paper's headline DOTA recipe: windows of 2048, 1024 and 512 px, each resized to 1024.
_base_ = [
    "../_base_/rsdb-net.py",
    "../_base_/dota.py",
    "../_base_/schedule_3x.py",
    "../_base_/runtime.py",
]

train_dataloader = dict(dataset=dict(tiling=dict(gap=500, rates=[0.5, 1, 2])))
test_dataloader = dict(dataset=dict(tiling=dict(gap=500, rates=[0.5, 1, 2])))
