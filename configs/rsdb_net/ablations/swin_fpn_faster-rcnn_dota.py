_base_ = "stc_fpn_faster-rcnn_dota.py"

model = _base_.parts.swin
