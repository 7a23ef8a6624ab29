# Goes on from the bundled model, on the data that you name. Its class predictors are sized anew.
_base_ = "ships-nano.py"

load_from = "bundled"
model = dict(backbone=dict(imagenet_weights=None))
_base_.train_dataloader.dataset.pipeline[5].update(size=(416, 416), stages=[])
train_cfg = dict(max_epochs=20)
optim_wrapper = dict(optimizer=dict(lr=5e-4))
