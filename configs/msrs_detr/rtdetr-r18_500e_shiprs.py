# The paper's baseline, on ShipRSImageNet's level 0.
_base_ = ["../_base_/rtdetr.py", "../_base_/shiprs.py", "../_base_/schedule_500e.py"]

model = dict(bbox_head=dict(num_classes=2))
