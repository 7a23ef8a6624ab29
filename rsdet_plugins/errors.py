"""The ways a command ends early that are no fault of the program."""


class InputError(ValueError):
    """Bad data, paths or options. Commands print the message alone, without a traceback."""


class StoppedBySignal(KeyboardInterrupt):
    """Training saved its state and stopped, as SIGTERM or Ctrl-C asked."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number
