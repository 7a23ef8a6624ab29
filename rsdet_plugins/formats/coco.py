"""Labels in COCO's JSON format."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import find_child, is_stray, parsing, read_bytes
from rsdet_plugins.formats.images import cv2
from rsdet_plugins.formats.records import MAX_COORDINATE, Objects
from rsdet_plugins.formats.splits import (
    Sizes,
    Split,
    class_name,
    existing_root,
    open_or_join,
    spellings,
)
from rsdet_plugins.geometry.polygons import bounds_to_polygons, untangle

_EXPECTED = "COCO labels"


def _load(path: Path) -> dict[str, Any]:
    with parsing(path, _EXPECTED):
        labels = json.loads(read_bytes(path))
    for key in ("images", "categories"):
        if not isinstance(labels, dict) or not labels.get(key):
            raise InputError(f"{path}: not {_EXPECTED}, since it lists no {key}.")
    return labels


def _categories(labels: Mapping[str, Any], path: Path) -> dict[Any, str]:
    with parsing(path, _EXPECTED):
        rows = sorted((row["id"], class_name(row["name"], path)) for row in labels["categories"])
    spelling = {name.lower(): name for _, name in reversed(rows)}
    return {number: spelling[name.lower()] for number, name in rows}


def _images(labels: Mapping[str, Any], path: Path) -> tuple[dict[Any, Path], dict[Any, str]]:
    """Each id's file, and the name that it goes by."""
    with parsing(path, _EXPECTED):
        files = {row["id"]: Path(row["file_name"].replace("\\", "/")) for row in labels["images"]}
    names = {number: file.stem for number, file in files.items()}
    if len(set(names.values())) < len(names):
        names = {number: "_".join(file.parts) for number, file in files.items()}
    if len(set(names.values())) < len(labels["images"]):
        raise InputError(f"{path}: two images have the same id or the same file_name.")
    return files, names


def _points(values: Any, key: str) -> np.ndarray:
    points = np.array(values, np.float64).reshape(-1, 2)
    if not (np.abs(points) <= MAX_COORDINATE).all():
        raise ValueError(f"its {key} must be finite and within {MAX_COORDINATE:.0e}")
    return points


def _polygon(annotation: Mapping[str, Any], horizontal: bool) -> np.ndarray:
    if horizontal or annotation.get("iscrowd"):
        if len(annotation["bbox"]) != 4:
            raise ValueError("its bbox must be x, y, width and height")
        corner, sides = _points(annotation["bbox"], "bbox")
        if (sides < 0).any():
            raise ValueError("its bbox has a negative side")
        return bounds_to_polygons([*corner, *(corner + sides)])[0]
    outline = annotation.get("segmentation")
    if not outline or not isinstance(outline, list):
        raise ValueError("it has no polygon in `segmentation`, which an oriented model needs")
    points = _points(np.hstack(outline), "segmentation")
    if len(points) == 4:
        return points.ravel()
    return cv2.boxPoints(cv2.minAreaRect(points.astype(np.float32))).ravel()


def _read_objects(
    path: Path,
    labels: Mapping[str, Any],
    names: Mapping[Any, str],
    categories: Mapping[Any, str],
    horizontal: bool,
    sizes: Sizes,
) -> dict[str, Objects]:
    for image in labels["images"]:
        size = sizes.get(names[image["id"]])
        stated = image.get("width"), image.get("height")
        # Other misfits are slips in the header; this one means that the boxes are turned too.
        if size and size[0] != size[1] and stated == tuple(size)[::-1]:
            raise InputError(
                f"{path}: {image['file_name']} is {size[0]} x {size[1]} once its EXIF orientation "
                f"is applied, but is labelled as {stated[0]} x {stated[1]}. Remove that tag."
            )
    rows: dict[str, list] = {name: [] for name in names.values()}
    for number, annotation in enumerate(labels["annotations"], 1):
        try:
            for key, known in (("image_id", names), ("category_id", categories)):
                if annotation[key] not in known:
                    raise ValueError(f"its {key} {annotation[key]!r} is not listed")
            polygon, name = _polygon(annotation, horizontal), categories[annotation["category_id"]]
            area = float(annotation.get("area") or np.nan)
            row = polygon, name, int(bool(annotation.get("iscrowd"))), area
        except (KeyError, TypeError, ValueError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{path}, annotation {number}: {cause}.") from None
        rows[names[annotation["image_id"]]].append(row)
    found = {name: Objects.of(*zip(*held, strict=True)) for name, held in rows.items()}
    return {name: replace(held, polygons=untangle(held.polygons)) for name, held in found.items()}


def read_labels(path: Path, horizontal: bool) -> dict[str, Objects]:
    """By image, with no need for the images themselves."""
    labels = _load(path)
    if not isinstance(labels.get("annotations"), list):
        raise InputError(f"{path} has no annotations.")
    names = _images(labels, path)[1]
    return _read_objects(path, labels, names, _categories(labels, path), horizontal, {})


def read_split(
    path: Path,
    image_folders: Sequence[Path],
    horizontal: bool,
    categories: Mapping[int, str] | None = None,
) -> Split:
    """The images are in the first of `image_folders` that has one. `categories` renames ids."""
    labels = _load(path)
    categories = categories or _categories(labels, path)
    files, names = _images(labels, path)
    first = next(iter(files.values()))
    folder = next((folder for folder in image_folders if (folder / first).is_file()), None)
    if folder is None:
        places = ", ".join(map(str, dict.fromkeys(image_folders)))
        raise InputError(f"{path}: its image {first} is in none of {places}.")
    for file in files.values():
        if not (folder / file).is_file():
            raise InputError(f"{path}: its image {file} is not in {folder}.")
    read = partial(_read_objects, path, labels, names, categories, horizontal)
    return Split(
        tuple(dict.fromkeys(categories.values())),
        dict(sorted((names[number], folder / file) for number, file in files.items())),
        read if isinstance(labels.get("annotations"), list) else None,
    )


def _find_file(root: Path, split: str) -> Path | None:
    found = []
    for path in sorted([*root.glob("*.[jJ][sS][oO][nN]"), *root.glob("*/*.[jJ][sS][oO][nN]")]):
        parts = path.relative_to(root).parts
        words = set(re.findall("[a-z]+", "/".join(parts).lower()))
        is_other = words & {"captions", "keypoints"} or any(map(is_stray, parts))
        if words & set(spellings(split)) and not is_other:
            found.append(path)
    if len(found) > 1:
        raise InputError(
            f"{found[0]} and {found[1]} could both be the labels of {split}. Name one as the "
            "dataset's ann_file."
        )
    return found[0] if found else None


def image_folders(root: Path, path: Path, split: str) -> list[Path]:
    """Where the images of the label file `path` may be."""
    stem = path.stem.rpartition("_")[2]  # instances_train2017.json goes with train2017/
    names = (stem, *spellings(split))
    places = [place.format(name) for name in names for place in ("{}", "images/{}", "{}/images")]
    found = [find_child(root, place) for place in (*places, "images")]
    return [*filter(None, found), path.parent, root]


def open_split(root: Path, split: str, horizontal: bool) -> Split:
    """All splits take their order of classes from train's labels."""
    existing_root(root, "a folder in COCO's format")

    def find(name: str) -> Split | None:
        path = _find_file(root, name)
        return read_split(path, image_folders(root, path, name), horizontal) if path else None

    found = open_or_join(split, find, f"{root}: no JSON file there has '{split}' in its path.")
    if split in ("train", "trainval") or not (train := _find_file(root, "train")):
        return found
    classes = tuple(dict.fromkeys(_categories(_load(train), train).values()))
    if unknown := {name.lower() for name in found.classes} - {name.lower() for name in classes}:
        raise InputError(f"{root}: {split} has the class {min(unknown)!r}, which {train} lacks.")
    return found._replace(classes=classes)
