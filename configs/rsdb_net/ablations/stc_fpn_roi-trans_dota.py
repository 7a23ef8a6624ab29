_base_ = "stc_fpn_rcf_dota.py"

model = _base_.parts.roi_trans
