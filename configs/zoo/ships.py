# The default model, for optical imagery from 0.1 to 10 m a pixel. docs/models.md explains it.
_base_ = "_model.py"

# How `rsdet predict` is to use the trained model. Its published file stores this.
prediction = dict(
    imagery="optical",
    gsd_range=(0.1, 10),
    score_thr=0.5,
    pyramid=dict(enlarge_from_gsd=4, enlarge_below_length=20, enlargement=3, finest_gsd=0.1),
)
load_from = "bundled"
tiles = dict(type="DOTADataset", data_root="dota_tiles")
hrsc = dict(type="HRSCDataset", data_root="hrsc2016", split="trainval")
sentinel2 = dict(type="DOTADataset", data_root="sentinel2")
coasts = dict(type="BackgroundDataset", data_root="coast")
# Where ships-nano saw ships in the ship-free training images, by benchmarks/mine_false_alarms.py.
mined = dict(
    false_alarms="{{fileDirname}}/false_alarms.json", warp=dict(zoom=(0.4, 0.8, 1.4), focus=1)
)
# A zoom is (least, likeliest, most).
sources = dict(
    marinas=dict(
        dataset=tiles,
        images="with_objects",
        weight=36,
        warp=dict(zoom=(0.35, 1, 1.8), focus=0.4, whole_from=0.7),
    ),
    hrsc=dict(
        dataset=hrsc, weight=26, unlabelled_below=64, warp=dict(zoom=(0.12, 0.45, 1.1), focus=0.7)
    ),
    sentinel2=dict(
        dataset=sentinel2,
        weight=16,
        unlabelled_below=7,
        warp=dict(zoom=(1.4, 2.7, 3.6), focus=0.45),
    ),
    coarse_hrsc=dict(
        dataset=hrsc, weight=7, unlabelled_below=160, warp=dict(zoom=(0.07, 0.16, 0.35), focus=0.7)
    ),
    land=dict(dataset=tiles, images="without_objects", weight=10, warp=dict(zoom=(0.3, 1, 1.6))),
    coasts=dict(dataset=coasts, weight=4, warp=dict(zoom=(0.35, 1.1, 2.2))),
    mined_land=dict(dataset=tiles, weight=3, **mined),
    mined_coasts=dict(dataset=coasts, weight=3, **mined),
)
train_pipeline = [
    dict(type="LoadImage"),
    dict(type="mmdet.LoadAnnotations", with_bbox=True, box_type="qbox"),
    dict(type="ConvertBoxType", box_type_mapping=dict(gt_bboxes="rbox")),
    dict(type="KeepInMemory"),
    dict(
        type="RandomWarp",
        size=(288, 288),
        turn="any",
        mosaic=0.4,
        roam=True,
        stages=[dict(epoch=10, size=(416, 416))],  # to see long ships whole
        smooth=True,
        fills=(114, 114, 0),
        min_length=6,
        max_objects=60,
        each_part=[
            dict(type="DrawBoats", sources=["sentinel2"], lengths=(4, 11)),
            dict(type="DrawCloud", sources=["sentinel2"]),
            dict(type="Coarsen", sources=["coarse_hrsc"]),
            dict(type="RandomResolution", prob=0.25, most=3),
        ],
    ),
    dict(type="RandomHSV", gains=(0.03, 0.6, 0.2)),
    dict(type="RandomBlur", prob=0.25),
    dict(type="RandomHaze", prob=0.12),
    dict(type="RandomTone", prob=0.6, gain=(0.6, 1.8)),
    dict(type="RandomGray", prob=0.12),
    dict(type="RandomNoise", prob=0.12),
    dict(type="mmdet.RandomFlip", prob=0.5),
    dict(type="PackPartlyLabelled"),
]
test_pipeline = [
    dict(type="LoadImage"),
    dict(type="mmdet.Resize", scale=(512, 512), keep_ratio=True, clip_object_border=False),
    dict(type="mmdet.PackDetInputs"),
]
mixture = dict(type="MixedDataset", data_root="data", metainfo=dict(classes=["ship"]))
train_dataloader = dict(
    batch_size=64,
    num_workers=12,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        mixture, sources=sources, split="train", samples_per_epoch=76800, pipeline=train_pipeline
    ),
)
test_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        mixture,
        sources=dict(tiles=dict(dataset=tiles), coasts=dict(dataset=coasts)),
        split="val",
        test_mode=True,
        pipeline=test_pipeline,
    ),
)
train_cfg = dict(max_epochs=10)
del mined, tiles, hrsc, sentinel2, coasts, sources, mixture, train_pipeline, test_pipeline
