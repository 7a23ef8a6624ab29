_base_ = "stc_fpn_faster-rcnn_hrsc.py"

model = _base_.parts.r50
