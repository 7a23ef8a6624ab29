"""The same as `rsdet predict`."""

import sys

from rsdet_plugins.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
