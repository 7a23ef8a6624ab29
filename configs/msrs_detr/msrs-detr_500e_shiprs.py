# The paper's model and recipe.
_base_ = "rtdetr-r18_500e_shiprs.py"

model = dict(backbone=dict(type="C2fFATNet"), neck=dict(type="S2CCFF", encoder=dict(type="ETB")))
