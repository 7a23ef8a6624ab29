_base_ = "../rtdetr-r18_500e_hrsc.py"

model = dict(backbone=dict(type="C2fFATNet"))
