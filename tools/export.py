"""The same as `rsdet export`."""

import sys

from rsdet_plugins.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
