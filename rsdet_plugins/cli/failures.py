"""Turns failures that users can fix into a line or two. Any other keeps its traceback."""

import re

from rsdet_plugins.errors import InputError

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|killed by signal: (Killed|Bus)")
_UNKNOWN_TYPE = re.compile(r"(\S+) is not in the \S*?(?:::)?([\w ]+) registry")
_WRONG_ARGUMENT = re.compile(r"(\w+)\.__init__\(\) (got an unexpected keyword .*|missing \d .*)")


def explain(error: Exception) -> str | None:
    text = str(error)
    if isinstance(error, InputError | OSError):
        # An error from a loader's worker arrives wrapped in that worker's traceback.
        return text.rpartition(f"{type(error).__name__}: ")[2].strip()
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(text):
        return (
            "Out of memory. Lower train_dataloader.batch_size (optim_wrapper.accumulative_counts "
            "makes up for it), the pipeline's Resize scale, the RoIs sampled or the loader's "
            "num_workers, with --cfg-options; and do not force --precision fp32."
        )
    if isinstance(error, KeyError) and (match := _UNKNOWN_TYPE.search(text.strip("'\""))):
        return (
            f"The config names the type '{match[1]}', which is not registered. Check its spelling; "
            "MMDetection's types need the prefix 'mmdet.'."
        )
    if isinstance(error, TypeError) and (match := _WRONG_ARGUMENT.fullmatch(text)):
        return f"The config does not fit {match[1]}, which {match[2]}."
    return None
