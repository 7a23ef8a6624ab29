_base_ = "../rtdetr-r18_500e_shiprs.py"

model = dict(neck=dict(type="S2CCFF"))
