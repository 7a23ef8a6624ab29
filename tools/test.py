"""The same as `rsdet test`."""

import sys

from rsdet_plugins.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
