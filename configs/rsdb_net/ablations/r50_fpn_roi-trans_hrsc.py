_base_ = "stc_fpn_roi-trans_hrsc.py"

model = _base_.parts.r50
