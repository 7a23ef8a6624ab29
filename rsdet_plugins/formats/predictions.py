"""Raw predictions: every detection on every tile, unrounded, in one .npz file."""

import zipfile
from pathlib import Path

import numpy as np

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import written_whole
from rsdet_plugins.formats.records import Detections

FORMAT_VERSION = 1


def write_predictions(path: Path, detections: Detections, image_sizes: np.ndarray) -> None:
    """`image_sizes` holds each image's width and height."""
    with written_whole(path) as draft, draft.open("wb") as file:
        np.savez(file, format=FORMAT_VERSION, image_sizes=image_sizes, **vars(detections))


def read_predictions(path: Path) -> tuple[Detections, np.ndarray]:
    try:
        with np.load(path) as stored:
            version = stored["format"]
            if version <= FORMAT_VERSION:
                images, classes = (tuple(stored[key].tolist()) for key in ("images", "classes"))
                columns = [stored[key] for key in ("image_ids", "labels", "scores", "polygons")]
                return Detections(images, classes, *columns), stored["image_sizes"]
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path}: not a predictions file of rsdet, or damaged.") from None
    raise InputError(f"{path} was written by a newer rsdet (format {version}). Upgrade rsdet.")
