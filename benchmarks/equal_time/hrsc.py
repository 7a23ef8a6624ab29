# The nano from scratch, trained for as long as StopwatchHook says.
_base_ = "msrs-detr-obb-nano_hrsc"

from rsdet_plugins.engine.config import set_sizes

custom_imports = dict(imports=["rsdet_plugins", "stopwatch"])
custom_hooks = [dict(type="StopwatchHook", minutes=1.5)]
param_scheduler = None
train_cfg = dict(max_epochs=100_000)
train_dataloader = dict(dataset=dict(split="train"))
default_hooks = dict(checkpoint=dict(max_keep_ckpts=1))
set_sizes(_base_, crop=288)
