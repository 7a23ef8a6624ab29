"""MMEngine's Runner with safe resuming, CPU processes, and less noise."""

import copy
import datetime
import logging
import os
import sys
from pathlib import Path
from typing import Any

import torch
from mmengine import runner
from mmengine.config import Config
from mmengine.dist import barrier, broadcast_object_list, is_distributed, master_only
from mmengine.evaluator import Evaluator
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel, is_model_wrapper, revert_sync_batchnorm
from torch import nn
from torch.utils.data import DataLoader

from rsdet_plugins.compat.checkpoint_io import DamagedCheckpointError
from rsdet_plugins.compat.stock_names import strict_checks
from rsdet_plugins.engine import run_folder
from rsdet_plugins.engine.config import OUR_METRICS, metric_configs
from rsdet_plugins.engine.config.replacing import use_our_engine
from rsdet_plugins.engine.devices import pick_device
from rsdet_plugins.engine.hooks.checkpoints import SafeCheckpointHook
from rsdet_plugins.engine.hooks.progress import ProgressHook, console_handlers
from rsdet_plugins.engine.precision import make_channels_last
from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import new_subfolder

WAIT_SECONDS = 6 * 3600
_FOR_THE_LOG_FILE = (
    "Config:\n",
    "\n" + "-" * 60,  # the environment
    "Hooks will be executed",
    "Distributed training is not used",
    "Exp name:",
    "paramwise_options",
    "is skipped since its requires_grad=False",
    "is duplicate. It is skipped",
    'Failed to search registry with scope "mmrotate" in the "optim_wrapper"',
    '"FileClient" will be deprecated',
    '"HardDiskBackend" is the alias',
    # A byte comparison that equal classes can fail; CheckpointFormatHook compares them properly.
    "The dataset metainfo from the resumed checkpoint is different",
)


def _is_news(record: logging.LogRecord) -> bool:
    start = record.getMessage()[:200]
    return not any(part in start for part in _FOR_THE_LOG_FILE)


def _stop_on_error(record: logging.LogRecord) -> None:
    """For a log file that cannot be written. `logging` would print a traceback for every line."""
    error = sys.exception()
    if isinstance(error, OSError):
        raise error


class Runner(runner.Runner):
    """Takes the stock runner's arguments. `env_cfg.device` may name the device to run on."""

    @classmethod
    def from_cfg(cls, cfg: Any) -> "Runner":
        cfg = copy.deepcopy(cfg)
        use_our_engine(cfg)
        if isinstance(cfg, Config):
            # MMEngine prints the config three times, and laying it out takes most of a second.
            object.__setattr__(cfg, "_format_python_code", False)
        return super().from_cfg(cfg)

    def register_default_hooks(self, hooks: dict | None = None) -> None:
        checkpoint = dict(type="SafeCheckpointHook", interval=1)
        super().register_default_hooks({"checkpoint": checkpoint, **(hooks or {})})

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        for handler in console_handlers(logger):
            handler.addFilter(_is_news)
        for handler in logger.handlers:
            if isinstance(handler, logging.FileHandler):
                handler.handleError = _stop_on_error  # type: ignore[method-assign]
        return logger

    @staticmethod
    def build_dataloader(*args: Any, **kwargs: Any) -> DataLoader:
        with strict_checks():
            return runner.Runner.build_dataloader(*args, **kwargs)

    def build_evaluator(self, evaluator: Any) -> Evaluator:
        with strict_checks():
            return super().build_evaluator(evaluator)

    def _pin_memory(self) -> None:
        """Pinned batches go to a GPU while it computes."""
        for loader in (self._train_dataloader, self._val_dataloader, self._test_dataloader):
            if isinstance(loader, dict):
                loader.setdefault("pin_memory", True)

    def setup_env(self, env_cfg: dict) -> None:
        self.device = torch.device(pick_device(env_cfg.get("device"), must_use_gpu=True))
        on_gpu = self.device.type == "cuda"
        # The other processes wait while the first one scores, which can take an hour.
        dist_cfg = {"timeout": WAIT_SECONDS, **env_cfg.get("dist_cfg", {})}
        if self.launcher == "pytorch" and not on_gpu and not is_distributed():
            timeout = datetime.timedelta(seconds=dist_cfg["timeout"])
            torch.distributed.init_process_group("gloo", timeout=timeout)
        super().setup_env({**env_cfg, "dist_cfg": dist_cfg})
        if on_gpu:
            if not self.distributed:  # a launcher has chosen each process's GPU
                torch.cuda.set_device(self.device)
            self._pin_memory()
        # The timestamp names this command's folder, and several may start in the same second.
        names: list[str | None] = [None]
        if self.rank == 0:
            names = [new_subfolder(Path(self.work_dir), self.timestamp).name]
        broadcast_object_list(names)
        self._timestamp = names[0]

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        make_channels_last(model)  # before DDP lays out its buckets to match
        if self.device.type == "cuda" or is_model_wrapper(model):
            return super().wrap_model(model_wrapper_cfg, model)
        # The stock method would move the model to any accelerator that it sees.
        model = revert_sync_batchnorm(model.to(self.device))
        if not self.distributed:
            return model
        return MMDistributedDataParallel(
            model,
            broadcast_buffers=False,
            find_unused_parameters=self.cfg.get("find_unused_parameters", False),
        )

    def dump_config(self) -> None:
        """Left to `train`: a test, or a run that is refused, must not replace the run's config."""

    @master_only
    def _save_config(self) -> None:
        cfg = copy.deepcopy(self.cfg)
        object.__setattr__(cfg, "_format_python_code", True)  # people read this copy
        cfg.merge_from_dict(dict(launcher="none", resume=False))  # these belong to one command
        cfg.get("env_cfg", {}).pop("device", None)
        run_folder.save_config(Path(self.work_dir), cfg.pretty_text, self.cfg.filename)

    def _resume_newest(self) -> bool:
        saved = run_folder.saved_checkpoints(Path(self.work_dir), len(self.train_dataloader))
        for newer, entry in enumerate(reversed(saved)):
            try:
                self.resume(str(entry.path), map_location="cpu")
            except DamagedCheckpointError as error:
                self.logger.warning(f"{error} Trying the one before.")
                continue
            barrier()  # every process has tried them
            for damaged in saved[len(saved) - newer :] if self.rank == 0 else ():
                damaged.path.replace(damaged.path.with_suffix(".damaged"))
            return True
        if saved:
            raise InputError(
                f"No checkpoint in {self.work_dir} is readable. Use another work folder."
            )
        return False

    def _check_nothing_newer(self, checkpoint: Path) -> None:
        saved = run_folder.saved_checkpoints(Path(self.work_dir), len(self.train_dataloader))
        if saved and not saved[-1].path.samefile(checkpoint):
            raise InputError(
                f"Resuming {checkpoint} here could overwrite {saved[-1].path}. Give another "
                "work folder, or resume from the newest checkpoint."
            )

    def load_or_resume(self) -> None:
        """`resume=True` takes this run's newest checkpoint; `load_from` only ever gives weights."""
        if self._has_loaded:
            return
        if isinstance(self._resume, str):
            self._check_nothing_newer(Path(self._resume))
            self.resume(self._resume, map_location="cpu")
        elif not (self._resume and self._resume_newest()):
            if self._resume:
                self.logger.info(f"Nothing to resume in {self.work_dir}; starting afresh.")
            self._resume: bool | str = False
            super().load_or_resume()

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        super().call_hook(fn_name, **kwargs)
        if fn_name == "before_train":
            self._save_config()

    def keep_results(self, phase: str, **outputs: Any) -> bool:
        """Give outputs to the "val" or "test" phase's metric, if it is one of ours.

        They stay out of the config, which must not tie a saved run to one command's paths.
        """
        for metric in metric_configs(getattr(self, f"_{phase}_evaluator")):
            if metric.get("type", "").endswith(OUR_METRICS):
                metric.update({key: value for key, value in outputs.items() if value is not None})
                return True
        return False

    def _stop_progress(self) -> None:
        for hook in self.hooks:
            if isinstance(hook, ProgressHook):
                hook.stop(self)

    def train(self) -> nn.Module:
        try:
            return super().train()
        finally:
            self._stop_progress()
            for hook in self.hooks:
                if isinstance(hook, SafeCheckpointHook):
                    hook.wait()

    def test(self) -> dict:
        try:
            return super().test()
        finally:
            self._stop_progress()


def build_runner(cfg: Config) -> Runner:
    """Our runner for a loaded config. Under torchrun, it is one process of several."""
    if "runner_type" in cfg:
        raise InputError("Configs with a runner_type are not supported. Remove that key.")
    if cfg.get("launcher", "none") == "none" and "LOCAL_WORLD_SIZE" in os.environ:  # torchrun
        cfg.launcher = "pytorch"
    return Runner.from_cfg(cfg)
