_base_ = "r50_fpn_roi-trans_dota.py"

model = dict(rpn_head=dict(coupled=True))
