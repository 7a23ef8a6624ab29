"""The same as `rsdet analyze`."""

import sys

from rsdet_plugins.cli import main

if __name__ == "__main__":
    sys.exit(main(["analyze", *sys.argv[1:]]))
