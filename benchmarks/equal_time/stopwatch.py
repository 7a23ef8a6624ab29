"""Trains for a given time in place of a number of epochs, so that unlike models get the same."""

import time

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

WARM_UP = 0.08  # of the time
# A CPU run has one thread and no loader workers, so its processor time is all of its work, and
# does not depend on what else the machine does.
now = time.monotonic if torch.cuda.is_available() else time.process_time


def rate_share(progress: float) -> float:
    """Of the full learning rate, when the share `progress` of the time is used."""
    return max(0, min(0.02 + progress / WARM_UP, 1 - progress))


@HOOKS.register_module()
class StopwatchHook(Hook):
    """Lowers the rate to 0 within `minutes`, and ends the run there. It cannot be resumed."""

    def __init__(self, minutes: float) -> None:
        self.seconds = 60 * minutes

    def before_train(self, runner: Runner) -> None:
        if runner.iter:
            raise RuntimeError(f"A timed run cannot be resumed. Delete {runner.work_dir}.")
        self.groups = runner.optim_wrapper.optimizer.param_groups
        self.rates = [group["lr"] for group in self.groups]
        self.start = now()

    def before_train_iter(self, runner: Runner, **_: object) -> None:
        progress = (now() - self.start) / self.seconds
        for group, rate in zip(self.groups, self.rates, strict=True):
            group["lr"] = rate * rate_share(progress)
        if progress >= 1:
            runner.train_loop.stop_training = True
            runner.train_loop.run_iter = lambda *_: None  # for the rest of this epoch
