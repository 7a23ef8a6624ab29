"""The checkpoints in a run's folder. They are found by name, so the folder can be moved."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from rsdet_plugins.errors import InputError

LOCK_SECONDS = 8.0  # a killed run's loader workers hold its lock for up to five more
_NAME = re.compile(r"(epoch|iter)_(\d+)\.pth")


class Saved(NamedTuple):
    steps: int
    ends_epoch: bool
    path: Path


def saved_checkpoints(folder: Path, steps_per_epoch: int) -> list[Saved]:
    """Oldest first."""
    found = []
    for path in folder.glob("*.pth"):
        if match := _NAME.fullmatch(path.name):
            ends_epoch = match[1] == "epoch"
            found.append(
                Saved(int(match[2]) * (steps_per_epoch if ends_epoch else 1), ends_epoch, path)
            )
    return sorted(found)


def has_checkpoints(folder: Path) -> bool:
    return any(_NAME.search(path.name) for path in folder.glob("*.pth"))


def check_unused(folder: Path) -> None:
    if has_checkpoints(folder):
        raise InputError(
            f"{folder} holds the checkpoints of an earlier run. Continue that run with --resume, "
            "or give this one another --work-dir."
        )


def prune(newest: Path, steps_per_epoch: int, keep: int, by_epoch: bool) -> None:
    """Once `newest` is safe, delete older checkpoints down to `keep` (-1 for all).

    Only the kind that the config schedules is kept; the other is a stopgap that `newest` replaces.
    """
    saved = saved_checkpoints(newest.parent, steps_per_epoch)
    *older, latest = saved[: [entry.path for entry in saved].index(newest) + 1]
    scheduled = [entry for entry in (*older, latest) if entry.ends_epoch == by_epoch]
    kept = scheduled[-keep:] if keep > 0 else scheduled
    for entry in older:
        if entry not in kept and (by_epoch or not entry.ends_epoch):
            entry.path.unlink()


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold the folder against a second run, and clear the drafts that a killed one left."""
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=LOCK_SECONDS)
    except Timeout:
        raise InputError(f"Another run is training in {folder}. Use another --work-dir.") from None
    with lock:
        for draft in folder.glob(".*.part"):
            draft.unlink()
        yield
