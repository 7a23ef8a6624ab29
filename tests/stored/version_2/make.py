"""Writes files.tar.xz: the files whose format rsdet 0.2.0 changed, made from version 1's inputs.

The archive stands for what users have on their disks, so it is never made again with newer code.
This script records how it was made, from a checkout of commit 5a3a194:

    PYTHONPATH=CHECKOUT python tests/stored/version_2/make.py
"""

import os
import shutil
import tarfile
from pathlib import Path

from rsdet_plugins.cli import main

HERE = Path(__file__).resolve().parent
ROOT = Path("/tmp/rsdet-version-1")  # as there, so that the two archives unpack into one folder
COMMANDS = dict(
    tiles_2="split data/val tiles_2 --size 96 --gap 32",
    ships_2="predict scenes --model model.safetensors --out ships_2 --score-thr 0.05 "
    "--precision fp32 --format geojson,csv",
)


def without_owner(entry):
    entry.uname = entry.gname = ""
    return entry


if __name__ == "__main__":
    with tarfile.open(HERE.parent / "version_1/files.tar.xz") as archive:
        archive.extractall(ROOT, filter="data")
    os.chdir(ROOT)
    with tarfile.open(HERE / "files.tar.xz", "w:xz") as archive:
        for folder, command in COMMANDS.items():
            assert main(command.split()) == 0, command
            archive.add(folder, filter=without_owner)
    shutil.rmtree(ROOT)
