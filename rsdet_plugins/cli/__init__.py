"""The `rsdet` command. Each module parses, calls and prints, and imports its work late."""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence

from rsdet_plugins import __version__
from rsdet_plugins.cli import (
    analyze,
    demo,
    evaluate,
    export,
    predict,
    publish,
    split,
    sweep,
    test,
    train,
)
from rsdet_plugins.cli.failures import explain
from rsdet_plugins.errors import StoppedBySignal


def parse_command(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("rsdet", description="Find ships in satellite images.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (predict, train, test, evaluate, split, sweep, analyze, publish, export, demo):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser.parse_args(argv)


class _SayOnce(logging.Filter):
    """Datasets are opened twice, to check and to load, and would repeat their notices."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self.said
        self.said.add(record.getMessage())
        return is_new


def main(argv: Sequence[str] | None = None) -> int:
    args = parse_command(argv)
    logger, handler = logging.getLogger("rsdet"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    handler.addFilter(_SayOnce())
    logger.addHandler(handler)
    try:
        return args.run(args) or 0
    except StoppedBySignal as stop:
        print("Stopped, with progress saved. Add --resume to go on.", file=sys.stderr)
        return 128 + stop.number
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except Exception as error:
        if (explanation := explain(error)) is None:
            raise
        print(f"error: {explanation}", file=sys.stderr)
        return 2
    finally:
        logger.removeHandler(handler)
