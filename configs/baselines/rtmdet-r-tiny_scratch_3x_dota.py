# MMRotate's recipe, but from random weights. For its ImageNet start, delete the line that clears
# init_cfg: the weights then come from MMRotate's own host.
_base_ = ["../_base_/dota.py", "../_base_/runtime.py"]

from rsdet_plugins.engine.config import stock_config

stock = stock_config("rotated_rtmdet/rotated_rtmdet_tiny-3x-dota.py")
model, custom_hooks = stock.model, stock.custom_hooks
train_cfg, param_scheduler = stock.train_cfg, stock.param_scheduler
optim_wrapper = {**stock.optim_wrapper, "type": "ScaledOptimWrapper"}
del stock
model.backbone.init_cfg = None
model.data_preprocessor.pad_size_divisor = 32

_base_.train_dataloader.batch_size = 8
_base_.train_dataloader.dataset.pipeline.insert(
    -1, dict(type="RandomRotate", prob=0.5, angle_range=180, rect_obj_labels=[9, 11])
)
