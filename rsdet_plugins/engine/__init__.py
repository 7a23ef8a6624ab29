"""Running a config: options, precision, checkpoints."""
