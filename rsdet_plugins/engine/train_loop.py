"""A training loop that can stop after any step and go on as if it had not."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from mmengine import dist, runner
from mmengine.hooks import Hook
from mmengine.registry import LOOPS

from rsdet_plugins.datasets.base import OrientedDataset, unwrapped
from rsdet_plugins.engine.hooks.checkpoints import SafeCheckpointHook
from rsdet_plugins.engine.hooks.speed import speed_settings
from rsdet_plugins.engine.seeded_batches import STOP_SIGNALS, seed_host, seeded_batches, set_epoch
from rsdet_plugins.engine.train_step import TrainStep
from rsdet_plugins.errors import StoppedBySignal


@contextmanager
def on_stop_signal(action: Callable[[int], None]) -> Iterator[None]:
    """Within this block, a signal to stop calls `action` with its number."""
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {n: signal.signal(n, lambda number, _: action(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _stop_now(number: int) -> None:
    raise StoppedBySignal(number)


def _may_change_the_data(hook: Hook) -> bool:
    """Whether a hook may edit the pipeline between epochs, as MMDetection's switch hooks do."""
    if type(hook).__module__.startswith(("mmengine.", "rsdet_plugins.")):
        return False
    between_epochs = {"before_train_epoch", "after_train_epoch", "after_val_epoch", "after_val"}
    return not between_epochs.isdisjoint(hook.get_triggered_stages())


@LOOPS.register_module()
class ResumableTrainLoop(runner.EpochBasedTrainLoop):
    """Also saves on SIGTERM or Ctrl-C, before validation, and after `save_minutes` in an epoch."""

    def __init__(self, *args: Any, save_minutes: float = 30, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.save_minutes = save_minutes
        self._signal = 0
        self._batches: Iterator[Any] | None = None
        self._workers = ExitStack()
        self._saved_at = time.monotonic()

    def run(self) -> torch.nn.Module:
        """Trains from where the runner stands to the last epoch, and returns the model."""
        seeds = [self.runner.seed]  # by now the resumed run's, if there is one
        dist.broadcast_object_list(seeds)
        self._seed = seeds[0]
        for sampler in (
            self.dataloader.sampler,
            getattr(self.dataloader.batch_sampler, "sampler", None),
        ):
            if hasattr(sampler, "seed"):
                sampler.seed = self._seed  # type: ignore[union-attr]

        loaders = [self.dataloader, *([self.runner.val_dataloader] if self.runner.val_loop else [])]
        for dataset in (leaf for loader in loaders for leaf in unwrapped(loader.dataset)):
            if isinstance(dataset, OrientedDataset):
                dataset.keep_in_memory()

        self.runner.call_hook("before_train")
        self.train_step = self._choose_step()
        with on_stop_signal(lambda number: setattr(self, "_signal", number)), self._workers:
            if self._epoch and not self._steps_into_epoch:
                self._validate_if_due()  # the stop may have cut it short
            while self._epoch < self._max_epochs and not self.stop_training:
                self.run_epoch()
                self._validate_if_due()
        self.runner.call_hook("after_train")
        return self.runner.model

    def _choose_step(self) -> Callable[[Any], dict[str, Any]]:
        model, wrapper = self.runner.model, self.runner.optim_wrapper
        if speed_settings(self.runner).fast_paths:
            return TrainStep(model, wrapper)
        return lambda batch: model.train_step(batch, optim_wrapper=wrapper)

    @property
    def _steps_into_epoch(self) -> int:
        return max(0, self._iter - self._epoch * len(self.dataloader))

    def run_epoch(self) -> None:
        """Runs the steps of the present epoch that are still to do."""
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        set_epoch(self.dataloader.dataset, self._epoch)
        self._saved_at = time.monotonic()
        run, start = (self._seed, dist.get_rank()), self._steps_into_epoch
        if self._batches is None or any(map(_may_change_the_data, self.runner.hooks)):
            self._workers.close()  # each worker has its own copy of the dataset
            epochs = range(self._epoch, self._max_epochs)
            device = next(self.runner.model.parameters()).device
            augment_on = device if speed_settings(self.runner).augment_on_device else None
            loading = seeded_batches(self.dataloader, epochs, start, *run, augment_on=augment_on)
            self._batches = self._workers.enter_context(loading)
        for step, batch in zip(range(start, len(self.dataloader)), self._batches, strict=False):
            torch.cuda.manual_seed(seed_host(*run, self._epoch, step + 1))
            self.run_iter(step, batch)
            if self.runner.optim_wrapper.should_update():  # no gradients are half summed
                self._save_or_stop_if_asked()
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1

    def run_iter(self, idx: int, data_batch: Any) -> None:
        self.runner.call_hook("before_train_iter", batch_idx=idx, data_batch=data_batch)
        outputs = self.train_step(data_batch)
        self.runner.call_hook(
            "after_train_iter", batch_idx=idx, data_batch=data_batch, outputs=outputs
        )
        self._iter += 1

    def _checkpoint_hooks(self) -> list[SafeCheckpointHook]:
        return [hook for hook in self.runner.hooks if isinstance(hook, SafeCheckpointHook)]

    def _save_progress(self) -> None:
        for hook in self._checkpoint_hooks():
            hook.save_progress(self.runner)
        self._saved_at = time.monotonic()

    def _save_or_stop_if_asked(self) -> None:
        overdue = time.monotonic() - self._saved_at > 60 * self.save_minutes
        requests = torch.tensor([self._signal, overdue])
        dist.all_reduce(requests, "max")  # one process's signal stops all at the same step
        if requests.any():
            self._save_progress()
        if requests[0]:
            for hook in self._checkpoint_hooks():
                hook.wait()
            dist.barrier()  # torchrun kills the process that saves once another exits
            raise StoppedBySignal(int(requests[0]))

    def _validate_if_due(self) -> None:
        self._decide_current_val_interval()
        on_schedule = self._epoch % self.val_interval == 0 or self._epoch == self._max_epochs
        if self.runner.val_loop is not None and self._epoch >= self.val_begin and on_schedule:
            self._save_progress()
            self._save_or_stop_if_asked()
            # All is saved, and validation may outlast a scheduler's patience.
            with on_stop_signal(_stop_now):
                self.runner.val_loop.run()
