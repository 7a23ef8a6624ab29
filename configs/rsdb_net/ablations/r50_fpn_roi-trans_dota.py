_base_ = "stc_fpn_roi-trans_dota.py"

model = _base_.parts.r50
