_base_ = "rtdetr-r18.py"

model = dict(backbone=dict(type="C2fFATNet"), neck=dict(type="S2CCFF", encoder=dict(type="ETB")))
