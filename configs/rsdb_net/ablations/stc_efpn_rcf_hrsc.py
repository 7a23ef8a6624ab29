# The whole of RSDB-Net, for the 12 epochs of the paper's ablations.
_base_ = [
    "../../_base_/rsdb-net.py",
    "../../_base_/hrsc.py",
    "../../_base_/schedule_1x.py",
    "../../_base_/runtime.py",
    "_parts.py",
]

model = dict(roi_head=dict(num_classes=1))
