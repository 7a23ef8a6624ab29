"""Train a detector from a config."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from rsdet_plugins.cli.run_options import add_run_options, config_from
from rsdet_plugins.errors import InputError

if TYPE_CHECKING:
    from mmengine.config import Config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    parser.add_argument("--val-split", metavar="NAME", help="the split to validate on, or none")
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="continue from the work folder's newest checkpoint, or from this one",
    )
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate with the batch size"
    )
    parser.add_argument("--tensorboard", action="store_true", help="also log for TensorBoard")
    parser.add_argument(
        "--allow-overlap", action="store_true", help="train even on validation or test images"
    )


def _apply_options(cfg: "Config", args: argparse.Namespace) -> None:
    from rsdet_plugins.engine import config

    if args.split:
        config.set_split(cfg.train_dataloader, args.split)
    if args.val_split:
        config.set_validation(cfg, args.val_split)
    if (cfg.get("val_dataloader") or cfg.get("val_evaluator")) and not cfg.get("val_cfg"):
        raise InputError("There are settings for validation, but none is run. Add --val-split.")
    if args.auto_scale_lr:
        cfg.merge_from_dict({"auto_scale_lr.enable": True})
    if args.tensorboard:
        config.add_tensorboard(cfg)
    if args.resume:
        if args.resume != "auto" and not Path(args.resume).is_file():
            raise InputError(f"{args.resume}: no such checkpoint.")
        cfg.resume = args.resume == "auto" or args.resume


def run(args: argparse.Namespace) -> None:
    cfg = config_from(args)
    _apply_options(cfg, args)

    from rsdet_plugins.engine.running import train

    train(cfg, args.allow_overlap).logger.info(
        f"Finished. The checkpoints, metrics, curves and samples are in {Path(cfg.work_dir)}"
    )
