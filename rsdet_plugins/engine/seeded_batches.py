"""A run's batches, as a function of the seed alone.

Each sample is augmented under a seed of its own. So a run can start in the middle of an epoch, with
any number of workers, and no random state needs saving. The workers outlive an epoch, and prepare
the next one's first batches during validation.
"""

import random
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from rsdet_plugins.datasets.augmenting import RandomWarp
from rsdet_plugins.datasets.base import unwrapped
from rsdet_plugins.engine.device_augmenting import planning_dataset, with_painted_images
from rsdet_plugins.engine.packing import PackingCollate, unpack

# submitit sends USR2 before a job's time limit. Windows has no such signal.
STOP_SIGNALS = tuple(
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)
)


def seed_host(*identity: int) -> int:
    """Seeds Python, NumPy and torch's CPU generator from some numbers, and returns that seed."""
    seed = int(np.random.SeedSequence(identity).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    return seed


class _SampleKey(NamedTuple):
    sample: Any  # as the sampler names it
    epoch: int
    identity: tuple[int, ...]


def set_epoch(dataset: Dataset, epoch: int) -> None:
    """Tells the transforms that change over a run how many epochs are finished."""
    for leaf in unwrapped(dataset):
        for step in getattr(getattr(leaf, "pipeline", None), "transforms", ()):
            if isinstance(step, RandomWarp):
                step.set_epoch(epoch)


class _SeededSamples(Dataset):
    """Gives the items of `samples`, which is `dataset` or a copy that shares its transforms."""

    def __init__(self, dataset: Dataset, samples: Dataset) -> None:
        self.dataset = dataset
        self.samples = samples
        self.epoch = -1

    def __getitem__(self, key: _SampleKey) -> Any:
        if key.epoch != self.epoch:
            self.epoch = key.epoch
            set_epoch(self.dataset, key.epoch)
        seed_host(*key.identity)
        return self.samples[key.sample]


def outlive_stop_signals(worker: int) -> None:
    """Ctrl-C and schedulers signal the workers too, but the main process has still to save."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _keys(
    loader: DataLoader, epochs: range, skipped_steps: int, run: Sequence[int]
) -> Iterator[list[_SampleKey]]:
    for epoch in epochs:
        for sampler in (loader.sampler, getattr(loader.batch_sampler, "sampler", None)):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)  # type: ignore[union-attr]
        seed_host(*run, epoch)  # for samplers without a generator of their own
        for step, batch in list(enumerate(loader.batch_sampler or ()))[skipped_steps:]:
            yield [
                _SampleKey(sample, epoch, (*run, epoch, step + 1, slot + 1))
                for slot, sample in enumerate(batch)
            ]
        skipped_steps = 0


@contextmanager
def seeded_batches(
    loader: DataLoader,
    epochs: range,
    skipped_steps: int,
    *run: int,
    augment_on: torch.device | None = None,
) -> Iterator[Iterator[Any]]:
    """The batches of `loader` in these `epochs`, less the first epoch's first `skipped_steps`.

    `run` holds the numbers that tell this run from others: its seed and the process's rank. With
    `augment_on`, the images are painted on that device, if the pipeline allows it.
    """
    samples = loader.dataset if augment_on is None else planning_dataset(loader)
    seeded = DataLoader(
        _SeededSamples(loader.dataset, samples),
        batch_sampler=_keys(loader, epochs, skipped_steps, run),
        num_workers=loader.num_workers,
        collate_fn=PackingCollate(loader.collate_fn) if loader.num_workers else loader.collate_fn,
        pin_memory=loader.pin_memory,
        prefetch_factor=loader.prefetch_factor,
        worker_init_fn=outlive_stop_signals,
    )
    batches = iter(seeded)
    unpacked = map(unpack, batches)
    if augment_on is not None and samples is not loader.dataset:
        unpacked = map(partial(with_painted_images, device=augment_on), unpacked)
    try:
        yield unpacked
    finally:
        if loader.num_workers:  # Python's own clean-up relies on the signal that they ignore
            batches._shutdown_workers()  # type: ignore[attr-defined]
