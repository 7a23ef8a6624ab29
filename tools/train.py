"""The same as `rsdet train`."""

import sys

from rsdet_plugins.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
