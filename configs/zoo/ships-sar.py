# The shipped model for radar, trained on SSDD. docs/models.md explains it.
_base_ = "_model.py"

# How `rsdet predict` is to use the trained model. Its published file stores this.
prediction = dict(
    imagery="radar", gsd_range=(1, 15), score_thr=0.45, pyramid=dict(smallest=768, finest_gsd=1)
)
load_from = "ships"
model = dict(bbox_head=dict(num_queries=40), test_cfg=dict(num_queries=100))
ssdd = dict(type="SSDDDataset", data_root="ssdd")
train_pipeline = [
    dict(type="LoadImage", is_radar=True),
    dict(type="mmdet.LoadAnnotations", with_bbox=True, box_type="qbox"),
    dict(type="ConvertBoxType", box_type_mapping=dict(gt_bboxes="rbox")),
    dict(type="KeepInMemory"),
    dict(
        type="RandomWarp",
        size=(288, 288),
        zoom=(0.6, 1.5, 2.5),
        turn="any",
        mosaic=0.6,
        focus=0.7,
        roam=True,
        # The end shows long ships whole, and sidelobes along the picture's axes, as a radar does.
        stages=[dict(epoch=11, size=(384, 384), turn="right_angles", mosaic=0.3)],
        smooth=True,
        fills=(0, 0, 114),
        min_length=4,
        max_objects=16,
        each_part=[dict(type="RandomResolution", prob=0.15, most=3)],
    ),
    dict(type="RandomBlur", prob=0.3),
    # Radar pictures are rendered in many ways, from power to decibels.
    dict(type="RandomTone", prob=0.7, gamma=(0.45, 1.6), gain=(0.7, 1.8), offset=0.05, cast=0),
    dict(type="RandomNoise", prob=0.3, most=0.45),
    dict(type="mmdet.RandomFlip", prob=0.5),
    dict(type="PackPartlyLabelled"),
]
test_pipeline = [
    dict(type="LoadImage", is_radar=True),
    dict(type="mmdet.Resize", scale=(512, 512), keep_ratio=True, clip_object_border=False),
    dict(type="mmdet.PackDetInputs"),
]
mixture = dict(type="MixedDataset", data_root="data", sources=dict(ssdd=dict(dataset=ssdd)))
train_dataloader = dict(
    batch_size=16,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(mixture, split="trainval", samples_per_epoch=11200, pipeline=train_pipeline),
)
test_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(mixture, split="test", test_mode=True, pipeline=test_pipeline),
)
train_cfg = dict(max_epochs=12)
optim_wrapper = dict(optimizer=dict(lr=1.5e-3))
auto_scale_lr = dict(base_batch_size=16)
del ssdd, mixture, train_pipeline, test_pipeline
