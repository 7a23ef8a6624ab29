_base_ = "rtdetr-r18_500e_hrsc.py"

model = dict(
    backbone=dict(type="TimmBackbone", name="resnet101d", strides=[8, 16, 32]),
    neck=dict(channels=384, expansion=1, encoder=dict(ffn_channels=2048)),
    bbox_head=dict(channels=256, num_layers=6),
)
