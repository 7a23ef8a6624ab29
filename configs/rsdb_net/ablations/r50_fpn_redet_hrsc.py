_base_ = "stc_fpn_redet_hrsc.py"

model = _base_.parts.r50
