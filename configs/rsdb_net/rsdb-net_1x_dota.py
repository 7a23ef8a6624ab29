# The recipe of the paper's DOTA ablations.
_base_ = [
    "../_base_/rsdb-net.py",
    "../_base_/dota.py",
    "../_base_/schedule_1x.py",
    "../_base_/runtime.py",
]
