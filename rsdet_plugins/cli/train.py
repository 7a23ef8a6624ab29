"""Train a detector from a config."""

import argparse

from rsdet_plugins.cli.run_options import add_run_options, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    parser.add_argument("--val-split", metavar="NAME", help="the split to validate on, or none")
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="continue from this checkpoint, or from the work folder's latest",
    )
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate with the batch size"
    )


def run(args: argparse.Namespace) -> None:
    cfg = config_from(args)

    from mmengine.runner import find_latest_checkpoint

    from rsdet_plugins.engine import config, data_checks
    from rsdet_plugins.engine.runner import build_runner

    if args.split:
        config.set_split(cfg.train_dataloader, args.split)
    if args.val_split:
        config.set_validation(cfg, args.val_split)
    if args.auto_scale_lr:
        cfg.merge_from_dict({"auto_scale_lr.enable": True})
    if args.resume:
        checkpoint = find_latest_checkpoint(cfg.work_dir) if args.resume == "auto" else args.resume
        # With nothing to resume, `load_from` still gives starting weights and no more.
        cfg.resume, cfg.load_from = bool(checkpoint), checkpoint or cfg.get("load_from")

    train = data_checks.peek_datasets(cfg, "train_dataloader")
    data_checks.check_validation_is_held_out(
        train, data_checks.peek_datasets(cfg, "val_dataloader")
    )
    config.set_class_count(cfg.model, len(train[0].metainfo["classes"]))
    build_runner(cfg).train()
