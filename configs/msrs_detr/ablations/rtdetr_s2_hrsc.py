_base_ = "../rtdetr-r18_500e_hrsc.py"

model = dict(neck=dict(type="S2CCFF"))
