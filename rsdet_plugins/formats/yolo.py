"""Labels in the YOLO-OBB format: a class number and four corners, in fractions of the image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.dota import match_label_files
from rsdet_plugins.formats.files import (
    files_by_stem,
    find_child,
    numbered_lines,
    parsing,
    read_bytes,
)
from rsdet_plugins.formats.images import IMAGE_SUFFIXES
from rsdet_plugins.formats.records import Objects
from rsdet_plugins.formats.splits import (
    Sizes,
    Split,
    class_name,
    existing_root,
    open_or_join,
    spellings,
)
from rsdet_plugins.geometry.polygons import bounds_to_polygons, untangle

_MARGIN = 1  # corners may lie outside the image, but this far out they must be pixels


def _parse_object(line: str, classes: Sequence[str], horizontal: bool) -> tuple[list[float], str]:
    try:
        number, *values = map(float, line.split())
    except ValueError:
        raise ValueError("every field must be a number") from None
    if len(values) == 4 and not horizontal:
        raise ValueError("this is a horizontal box, which an oriented model cannot learn from")
    if len(values) not in (4, 8):
        raise ValueError(f"expected a class and 8 coordinates, got {len(values) + 1} fields")
    if number not in range(len(classes)):
        raise ValueError(f"the class must be a whole number from 0 to {len(classes) - 1}")
    if not all(-_MARGIN <= value <= 1 + _MARGIN for value in values):
        raise ValueError("coordinates must be fractions of the image's width and height")
    if len(values) == 4:
        x, y, w, h = values
        values = bounds_to_polygons([x - w / 2, y - h / 2, x + w / 2, y + h / 2])[0].tolist()
    return values, classes[int(number)]


def read_labels(
    path: Path, classes: Sequence[str], size: Sequence[int], horizontal: bool = False
) -> Objects:
    rows = []
    for number, line in numbered_lines(read_bytes(path), path):
        try:
            if not line.startswith("#"):
                rows.append((*_parse_object(line, classes, horizontal), 0))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}: {line[:100]!r}") from None
    held = Objects.of(*zip(*rows, strict=True))
    return Objects(untangle(held.polygons * np.tile(size, 4)), held.names, held.difficult)


def _description(root: Path) -> tuple[tuple[str, ...], Mapping[str, Any]]:
    """The classes, and whatever else the dataset's YAML file says."""
    described = list(files_by_stem(root, {".yaml", ".yml"}).values())
    path = described[0] if len(described) == 1 else find_child(root, "data.yaml", "classes.txt")
    if path is None:
        raise InputError(f"{root}: expected data.yaml or classes.txt there, to name the classes.")
    if path.suffix.lower() == ".txt":
        fields = {"names": [line for _, line in numbered_lines(read_bytes(path), path)]}
    else:
        with parsing(path, "valid YAML"):
            # Every value as text, or a class named "no" would be False.
            fields = yaml.load(read_bytes(path), yaml.BaseLoader)
    names: Any = fields.get("names") if isinstance(fields, dict) else None
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not names or not isinstance(names, list) or not all(isinstance(n, str) for n in names):
        raise InputError(f"{path}: `names` must list the classes, or number them from 0.")
    names = [class_name(name, path) for name in names]
    if len({name.lower() for name in names}) < len(names):
        raise InputError(f"{path}: two classes have the same name.")
    return tuple(names), fields


def _image_folder(root: Path, split: str, stated: Any) -> Path | None:
    # A stated path is often from its author's machine, or starts with Roboflow's "../".
    parts = Path(stated.replace("\\", "/")).parts if isinstance(stated, str) else ()
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    usual = [place.format(n) for n in spellings(split) for place in ("images/{}", "{}/images")]
    folders = (find_child(root, place) for place in (*tails[:-1], *usual, *tails[-1:]))
    return next((folder for folder in folders if folder and folder.is_dir()), None)


def open_split(root: Path, split: str, horizontal: bool) -> Split:
    classes, fields = _description(existing_root(root, "a folder in YOLO's format"))

    def find(name: str) -> Split | None:
        if not (folder := _image_folder(root, name, fields.get(name))):
            return None
        if not (images := files_by_stem(folder, IMAGE_SUFFIXES)):
            raise InputError(f"{folder}: no images there.")
        parts = ["labels" if p.lower() == "images" else p for p in folder.relative_to(root).parts]
        labels = find_child(root, "/".join(parts))

        def read(sizes: Sizes) -> dict[str, Objects]:
            files = match_label_files(images, labels)
            found = {
                n: read_labels(path, classes, sizes[n], horizontal) for n, path in files.items()
            }
            return dict.fromkeys(images, Objects.of()) | found

        return Split(classes, images, read if labels else None)

    return open_or_join(split, find, f"{root}: expected images/{split} or {split}/images there.")
