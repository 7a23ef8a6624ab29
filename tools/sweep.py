"""The same as `rsdet sweep`."""

import sys

from rsdet_plugins.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
