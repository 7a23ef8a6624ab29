_base_ = "stc_fpn_rcf_hrsc.py"

model = _base_.parts.r50
