"""MMEngine's Runner, with its start-up dumps kept for the log file."""

import logging
from typing import Any

from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.registry import RUNNERS
from mmengine.runner import Runner

_FILE_ONLY = (
    "is skipped since its requires_grad=False",
    'Failed to search registry with scope "mmrotate" in the "optim_wrapper"',
    "Config:\n",
    "\n" + "-" * 60,  # the environment
    "Hooks will be executed",
    "Distributed training is not used",
    "paramwise_options",
    '"FileClient" will be deprecated',
    '"HardDiskBackend" is the alias',
)


def _is_news(record: logging.LogRecord) -> bool:
    start = record.getMessage()[:200]
    return not any(part in start for part in _FILE_ONLY)


class QuietRunner(Runner):
    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        for handler in logger.handlers:
            if not isinstance(handler, logging.FileHandler):
                handler.addFilter(_is_news)
        return logger


def build_runner(cfg: Config) -> Runner:
    return RUNNERS.build(cfg) if "runner_type" in cfg else QuietRunner.from_cfg(cfg)
