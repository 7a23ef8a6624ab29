"""Score a checkpoint on whole scenes, and write a DOTA submission or pictures."""

import argparse
from pathlib import Path

from rsdet_plugins.cli.run_options import add_run_options, config_from
from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import prepare_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    parser.add_argument("checkpoint")
    parser.add_argument("--submission", metavar="FILE.zip", help="write a zip for the DOTA server")
    parser.add_argument("--show-dir", metavar="DIR", help="draw each scene's detections there")
    parser.add_argument(
        "--show-score-thr", type=float, default=0.3, metavar="T", help="lowest score drawn (0.3)"
    )
    parser.add_argument("--out", metavar="FILE.pkl", help="also dump results as MMRotate does")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace those files if they exist"
    )


def _check_paths(args: argparse.Namespace) -> None:
    if "://" not in args.checkpoint and not Path(args.checkpoint).is_file():
        raise InputError(f"{args.checkpoint}: no such checkpoint.")
    for path, suffixes in ((args.submission, (".zip",)), (args.out, (".pkl", ".pickle"))):
        if path:
            if not path.endswith(suffixes):
                raise InputError(f"{path}: the name must end in {suffixes[0]}.")
            prepare_file(Path(path), args.overwrite)


def run(args: argparse.Namespace) -> None:
    _check_paths(args)
    cfg = config_from(args)

    from mmdet.evaluation import DumpDetResults

    from rsdet_plugins.engine import config, data_checks
    from rsdet_plugins.engine.runner import build_runner

    if args.split:
        config.set_split(cfg.test_dataloader, args.split)
    test = data_checks.peek_datasets(cfg, "test_dataloader")
    config.set_class_count(cfg.model, len(data_checks.common_classes(test)))
    if not (
        args.submission or args.show_dir or args.out or "format_only" in str(cfg.test_evaluator)
    ):
        data_checks.check_labelled(
            test, "Pass --submission or --show-dir, or choose another --split."
        )
    cfg.load_from, cfg.resume = args.checkpoint, False

    runner = build_runner(cfg)
    has_metric = runner.keep_results(
        "test",
        out_dir=runner.log_dir,  # this command's own, so no earlier predictions are overwritten
        submission=args.submission,
        overwrite=args.overwrite,
        show_dir=args.show_dir,
        show_score_thr=args.show_score_thr,
    )
    if not has_metric and (args.submission or args.show_dir):
        raise InputError(
 "--submission and --show-dir need DOTAMetric or COCOBoxMetric as the test_evaluator."
)
    if args.out:
        runner.test_evaluator.metrics.append(DumpDetResults(out_file_path=args.out))
    runner.test()
