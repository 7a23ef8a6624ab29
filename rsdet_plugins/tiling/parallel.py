"""Work on many images at once, with a progress bar."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from typing import TypeVar

_MAX_WORKERS = 8  # each holds a decoded scene
Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], title: str
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, as they finish. The first error cancels the rest."""
    # Threads are enough: decoding, encoding and the overlap kernel all release the GIL.
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_WORKERS))
    try:
        jobs = {pool.submit(work, item): item for item in items}
        finished: Iterable[Future[Result]] = as_completed(jobs)
        if sys.stderr.isatty():
            # Imported once the work is under way, as that takes as long as tiling a scene.
            from rich.console import Console
            from rich.progress import track

            finished = track(finished, title, len(jobs), console=Console(stderr=True))
        for job in finished:
            yield jobs[job], job.result()
    finally:
        pool.shutdown(cancel_futures=True)
