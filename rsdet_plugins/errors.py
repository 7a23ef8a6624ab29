"""The error that users can fix themselves."""


class InputError(ValueError):
    """Bad data, paths or options. Commands print the message alone, without a traceback."""
