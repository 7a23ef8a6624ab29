"""The options that commands share."""

import argparse
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import prepare_folder

if TYPE_CHECKING:
    from mmengine.config import Config

# Warnings that the stack raises about its own calls.
_NOT_THE_USERS_CONCERN = (
    "The `clip` function does nothing",
    "torch.meshgrid",
    "This DataLoader will create",
    "Detected call of `scheduler.step",  # after a skipped step
    "Setting (MKL|OMP)_NUM_THREADS",
    "`broadcast_buffers` is deprecated",
)


def positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_cfg_options(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override config values, as in train_cfg.max_epochs=3",
    )


def add_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=["auto", "fp32", "bf16", "fp16"],
        help="default: auto, the fastest that the hardware runs safely",
    )


def add_compile(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--compile",
        action="store_true",
        help="use torch.compile, and CUDA graphs on a GPU; needs a C++ compiler, and fixed sizes",
    )


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or the name of a shipped one")
    parser.add_argument("--data-root", metavar="DIR", help="the dataset, as downloaded or tiled")
    parser.add_argument("--split", metavar="NAME", help="the split to use, if not the config's")
    parser.add_argument("--work-dir", metavar="DIR", help="default: work_dirs/<config name>")
    add_precision(parser)
    parser.add_argument(
        "--amp", dest="precision", action="store_const", const="auto", help="--precision auto"
    )
    add_compile(parser)
    add_cfg_options(parser)
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local-rank", "--local_rank", default="0", help=argparse.SUPPRESS)


def parse_options(options: Sequence[str]) -> dict[str, Any]:
    from mmengine.config import DictAction

    for option in options:
        if "=" not in option:
            raise InputError(f"Each option takes KEY=VALUE, got {option!r}.")
    parsed = argparse.Namespace()
    DictAction([], "options")(None, parsed, options)
    return parsed.options


def hide_stack_warnings() -> None:
    import rsdet_plugins.formats.images  # noqa: F401  (explains a broken OpenCV; mmcv would not)

    for notice in _NOT_THE_USERS_CONCERN:
        warnings.filterwarnings("ignore", notice)


def config_from(args: argparse.Namespace) -> "Config":
    hide_stack_warnings()

    from rsdet_plugins.engine.config import load_config

    os.environ.setdefault("LOCAL_RANK", args.local_rank)
    options = parse_options(args.cfg_options)
    cfg = load_config(args.config, options, args.data_root, args.work_dir, args.precision)
    cfg.launcher = args.launcher
    if args.compile:
        cfg.default_hooks.speed["compile"] = True
    prepare_folder(Path(cfg.work_dir))
    return cfg
