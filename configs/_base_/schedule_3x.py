_base_ = "schedule_1x.py"

train_cfg = dict(max_epochs=36)
param_scheduler = [
    _base_.param_scheduler[0],
    dict(type="MultiStepLR", milestones=[24, 33], gamma=0.1),
]
