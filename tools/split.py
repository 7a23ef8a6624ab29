"""The same as `rsdet split`."""

import sys

from rsdet_plugins.cli import main

if __name__ == "__main__":
    sys.exit(main(["split", *sys.argv[1:]]))
