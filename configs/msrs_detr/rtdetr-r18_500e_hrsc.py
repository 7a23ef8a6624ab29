# The paper's baseline.
_base_ = ["../_base_/rtdetr.py", "../_base_/detr_loaders.py", "../_base_/schedule_500e.py"]
