"""What every side of `make bench` shares. It imports nothing of the product."""

import json
import resource
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

DETR_BATCH, DETR_SIZE = 4, 640
THRESHOLDS = [percent / 100 for percent in range(50, 100, 5)]
Work = Callable[[Path, str, str, int], list[float]]


def time_each(work: Callable[[Any], Any], inputs: Iterable[Any]) -> list[float]:
    moments = [time.perf_counter()]
    for each in inputs:
        work(each)
        moments.append(time.perf_counter())
    return [after - before for before, after in pairwise(moments)]


def time_steps(runner: Any, count: int) -> list[float]:
    """From the end of one step of an MMEngine runner to the end of the next, loader included."""
    from mmengine.hooks import Hook

    class Clock(Hook):
        def after_train_iter(self, *args: Any, **kwargs: Any) -> None:
            moments.append(time.perf_counter())
            if len(moments) > count:
                raise TimeoutError

    moments = [time.perf_counter()]
    runner.register_hook(Clock(), "LOWEST")
    try:
        runner.train()
    except TimeoutError:
        return [after - before for before, after in pairwise(moments)]
    raise ValueError(f"the run ended before step {count}")


def listed(folder: Path, count: int) -> list[Path]:
    files = sorted(folder.iterdir())
    return [files[index % len(files)] for index in range(count)]


def serve(works: Mapping[str, Work]) -> None:
    """Do the one job that the arguments name. Its first run is a warm-up."""
    import torch

    torch.set_flush_denormal(True)  # untrained DETRs could have them, and they are slow
    folder, work, model, variant, repeats, out = sys.argv[1:]
    seconds = works[work](Path(folder), model, variant, int(repeats) + 1)[1:]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    Path(out).write_text(json.dumps(dict(seconds=seconds, gibibytes=peak)))
