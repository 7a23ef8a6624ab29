"""What a checkpoint must say about itself, and what it must hold to be tested."""

from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from rsdet_plugins.errors import InputError

FORMAT_VERSION = 1


@HOOKS.register_module()
class CheckpointFormatHook(Hook):
    """Stamps checkpoints with a format version, and refuses to test one that does not fit.

    MMEngine only warns about weights that it cannot load, and then scores random layers.
    """

    priority = "LOWEST"  # after EMA has put the weights to test in place

    def __init__(self) -> None:
        self.loaded: tuple[dict, list[str] | None] | None = None

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint["meta"]["rsdet_format"] = FORMAT_VERSION

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        meta = checkpoint.get("meta", {})
        if meta.get("rsdet_format", FORMAT_VERSION) > FORMAT_VERSION:
            raise InputError("This checkpoint was written by a newer rsdet. Upgrade rsdet.")
        weights = checkpoint.get("state_dict", checkpoint)
        shapes = {key.removeprefix("module."): value.shape for key, value in weights.items()}
        self.loaded = shapes, (meta.get("dataset_meta") or {}).get("classes")

    def before_test(self, runner: Runner) -> None:
        if self.loaded is None:
            return
        shapes, trained_on = self.loaded
        classes = runner.test_dataloader.dataset.metainfo["classes"]
        if trained_on and [c.lower() for c in trained_on] != [c.lower() for c in classes]:
            raise InputError(
                f"The checkpoint was trained on {', '.join(trained_on)}, but the config has "
                f"{', '.join(classes)}. Test with the config saved in the run's folder."
            )
        detector = runner.model.module if is_model_wrapper(runner.model) else runner.model
        for key, parameter in detector.named_parameters():
            if shapes.get(key) != parameter.shape:
                raise InputError(
                    f"The checkpoint has no '{key}' of shape {tuple(parameter.shape)}: it is of "
                    "another model. Test with the config saved in the run's folder."
                )
