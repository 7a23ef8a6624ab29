"""An epoch's batches, as a function of the seed alone.

Each sample is augmented under a seed of its own. So a run can start in the middle of an epoch, with
any number of workers, and no random state needs saving.
"""

import random
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def seed_host(*identity: int) -> int:
    seed = int(np.random.SeedSequence(identity).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    return seed


class _SeededSamples(Dataset):
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def __getitem__(self, key: tuple[Any, tuple[int, ...]]) -> Any:
        index, identity = key
        seed_host(*identity)
        return self.dataset[index]


def _outlive_stop_signals(worker: int) -> None:
    """Ctrl-C and schedulers signal the workers too, but the main process has still to save."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def seeded_batches(loader: DataLoader, start: int, *identity: int) -> Iterator[Iterator[Any]]:
    """The batches of `loader` from number `start` on."""
    seed_host(*identity)  # for samplers without a generator of their own
    keys = [
        [(index, (*identity, step + 1, slot + 1)) for slot, index in enumerate(batch)]
        for step, batch in enumerate(loader.batch_sampler or ())
    ]
    seeded = DataLoader(
        _SeededSamples(loader.dataset),
        batch_sampler=keys[start:],
        num_workers=loader.num_workers,
        collate_fn=loader.collate_fn,
        pin_memory=loader.pin_memory,
        prefetch_factor=loader.prefetch_factor,
        worker_init_fn=_outlive_stop_signals,
    )
    batches = iter(seeded)
    try:
        yield batches
    finally:
        if loader.num_workers:  # Python's own clean-up relies on the signal that they ignore
            batches._shutdown_workers()  # type: ignore[attr-defined]
