# Goes on from the default model, on the data that you name. Its class predictors are sized anew.
_base_ = "../msrs_detr/ships-nano_finetune.py"

load_from = "ships"
model = dict(
    bbox_head=dict(points=2, box_grid=(9, 5), num_queries=120), test_cfg=dict(num_queries=400)
)
