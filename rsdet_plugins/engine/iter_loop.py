"""MMEngine's loop by steps, which saves on a signal and resumes at once."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from typing import Any

import torch
from mmengine import dist
from mmengine.registry import LOOPS
from mmengine.runner import IterBasedTrainLoop
from torch.utils.data import DataLoader

from rsdet_plugins.engine.device_augmenting import report_staying_in_workers
from rsdet_plugins.engine.hooks.checkpoints import SafeCheckpointHook
from rsdet_plugins.engine.hooks.speed import speed_settings
from rsdet_plugins.engine.seeded_batches import outlive_stop_signals
from rsdet_plugins.engine.train_loop import on_stop_signal
from rsdet_plugins.errors import StoppedBySignal


class _EndlessBatches:
    """The indices of a loader's batches, epoch after epoch, from batch number `start` on."""

    def __init__(self, loader: DataLoader) -> None:
        self.loader = loader
        self.start = 0

    def _from_the_beginning(self) -> Iterator[list[int]]:
        batch_sampler: Any = self.loader.batch_sampler
        sampler = getattr(batch_sampler, "sampler", batch_sampler)
        for epoch in count():
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
            yield from batch_sampler

    def __iter__(self) -> Iterator[list[int]]:
        return islice(self._from_the_beginning(), self.start, None)


def _start_worker(seed_worker: Callable[[int], None] | None, worker: int) -> None:
    outlive_stop_signals(worker)
    if seed_worker is not None:
        seed_worker(worker)


class _EndlessLoader:
    """Takes the place of the stock iterator, which sleeps for 2 s at the end of every epoch, and
    loads each image that it skips."""

    def __init__(self, loader: DataLoader) -> None:
        self._indices = _EndlessBatches(loader)
        self._loader = DataLoader(
            loader.dataset,
            batch_sampler=self._indices,
            num_workers=loader.num_workers,
            collate_fn=loader.collate_fn,
            pin_memory=loader.pin_memory,
            prefetch_factor=loader.prefetch_factor,
            worker_init_fn=partial(_start_worker, loader.worker_init_fn),
        )
        self._batches: Iterator[Any] | None = None

    def skip_iter(self, steps: int) -> None:
        self._indices.start = steps

    def __next__(self) -> Any:
        if self._batches is None:
            self._batches = iter(self._loader)
        return next(self._batches)

    def close(self) -> None:
        """Python's own clean-up relies on a signal that the workers ignore."""
        if self._batches is not None and self._loader.num_workers:
            self._batches._shutdown_workers()  # type: ignore[attr-defined]


@LOOPS.register_module()
class ResumableIterLoop(IterBasedTrainLoop):
    """Sees the stock loop's batches in the same order, and skips to its place without loading."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.dataloader_iterator = _EndlessLoader(self.dataloader)
        self._signal = 0

    def run(self) -> Any:
        if speed_settings(self.runner).augment_on_device:
            report_staying_in_workers("the run counts steps, not epochs")
        try:
            with on_stop_signal(lambda number: setattr(self, "_signal", number)):
                return super().run()
        finally:
            self.dataloader_iterator.close()

    def run_iter(self, data_batch: Any) -> None:
        super().run_iter(data_batch)
        if not self.runner.optim_wrapper.should_update():  # gradients are half summed
            return
        signal = torch.tensor(self._signal)
        dist.all_reduce(signal, "max")  # one process's signal stops all at the same step
        if signal:
            for hook in self.runner.hooks:
                if isinstance(hook, SafeCheckpointHook):
                    hook.save_progress(self.runner)
                    hook.wait()
            dist.barrier()  # torchrun kills the process that saves once another exits
            raise StoppedBySignal(int(signal))
