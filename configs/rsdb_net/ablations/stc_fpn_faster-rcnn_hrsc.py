_base_ = "stc_fpn_rcf_hrsc.py"

model = _base_.parts.faster_rcnn
model.roi_head.bbox_head.num_classes = 1
