# The paper's RTDETR-HGBlock, also known as RT-DETR-L.
_base_ = "rtdetr-r18_500e_hrsc.py"

model = dict(
    backbone=dict(type="TimmBackbone", name="hgnetv2_b4", strides=[8, 16, 32]),
    neck=dict(expansion=1),
    bbox_head=dict(num_layers=6),
)
