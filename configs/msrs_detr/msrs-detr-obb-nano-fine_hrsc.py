# The nano with what pays on small, crowded ships: an ImageNet backbone, and a grid over each box.
_base_ = "msrs-detr-obb-nano_hrsc.py"

model = dict(
    data_preprocessor=dict(
        mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], pad_value=0
    ),
    backbone=dict(
        _delete_=True,
        type="TimmBackbone",
        name="mobilenetv4_conv_small",
        imagenet_weights="mobilenetv4_conv_small.e2400_r224_in1k",
        frozen=r"^conv_stem|^bn1|\.dw_\w+\.conv",
    ),
    bbox_head=dict(box_grid=(9, 5)),
)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.4))))
