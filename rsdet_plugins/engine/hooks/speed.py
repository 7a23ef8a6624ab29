"""A run's speed settings, which docs/speed.md explains."""

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from rsdet_plugins.compat.fast_forms import use_fast_forms
from rsdet_plugins.engine.compiling import compile_networks
from rsdet_plugins.engine.wrapping import bare_model


@HOOKS.register_module()
class SpeedHook(Hook):
    """Holds the settings that the loops read, and prepares the model for training.

    Args:
        fast_paths: False runs the model's own `train_step` and `test_step`, and changes no module.
        compile: Whether to run torch.compile on the networks.
        augment_on_device: Whether training images are warped, recoloured and flipped by batch on
            the model's device, instead of in the loader's workers.
    """

    priority = "LOWEST"  # after a user's hooks have edited the model

    def __init__(
        self, fast_paths: bool = True, compile: bool = False, augment_on_device: bool = False
    ) -> None:
        self.fast_paths = fast_paths
        self.compile = compile
        self.augment_on_device = augment_on_device

    def before_train(self, runner: Runner) -> None:
        if self.fast_paths and (changed := use_fast_forms(bare_model(runner))):
            listed = ", ".join(f"{count} {name}" for name, count in changed.items())
            runner.logger.info(f"Stock modules in a faster, equal form: {listed}")
        if self.compile:
            compile_networks(bare_model(runner))


def speed_settings(runner: Runner) -> SpeedHook:
    """The runner's SpeedHook, or one with everything off."""
    hooks = (hook for hook in runner.hooks if isinstance(hook, SpeedHook))
    return next(hooks, SpeedHook(fast_paths=False))
