"""The `rsdet` command. Each module parses, calls and prints, and imports its work late."""

import argparse
import atexit
import gc
import signal
import sys
from collections.abc import Sequence

from rsdet_plugins import __version__
from rsdet_plugins.cli import (
    analyze,
    demo,
    evaluate,
    export,
    models,
    predict,
    publish,
    split,
    sweep,
    test,
    train,
)
from rsdet_plugins.cli.allocator import reuse_freed_memory
from rsdet_plugins.cli.failures import explain
from rsdet_plugins.cli.run_options import add_imports
from rsdet_plugins.engine import user_code
from rsdet_plugins.errors import StoppedBySignal
from rsdet_plugins.notices import hide_stack_warnings, printing_notices

_COMMANDS = (predict, models, train, test, evaluate, split, sweep, analyze, publish, export, demo)
_RUN_MODELS = (predict, train, test, sweep, analyze, export)


def parse_command(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse a command line, or with None the process's own, for `run_command`."""
    parser = argparse.ArgumentParser("rsdet", description="Find ships in satellite images.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        if module in (predict, train, test, sweep, export):
            add_imports(command)
        command.set_defaults(run=module.run, runs_a_model=module in _RUN_MODELS)
    return parser.parse_args(argv)


def _leave_process_group() -> None:
    """Under torchrun. The group's threads can abort a process that exits while they still run."""
    distributed = sys.modules.get("torch.distributed")  # most commands never import it
    if distributed and distributed.is_available() and distributed.is_initialized():
        distributed.destroy_process_group()


def run_command(args: argparse.Namespace) -> int:
    """Run a parsed command, and return its exit code."""
    if args.runs_a_model:
        reuse_freed_memory()
    else:
        # Spares the search for garbage at exit. A user's hook might need it to close a file.
        atexit.register(gc.freeze)
    for name in getattr(args, "imports", ()):
        hide_stack_warnings()
        user_code.import_module(name)
    code = args.run(args) or 0
    _leave_process_group()
    return code


def main(argv: Sequence[str] | None = None) -> int:
    """The `rsdet` command. The exit code is 2 for bad input, and 128 + N after signal N."""
    args = parse_command(argv)
    try:
        with printing_notices():
            return run_command(args)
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
