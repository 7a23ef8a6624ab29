"""The same as `rsdet publish`."""

import sys

from rsdet_plugins.cli import main

if __name__ == "__main__":
    sys.exit(main(["publish", *sys.argv[1:]]))
