"""HRSC2016's annotations, class tree and folders."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import (
    files_by_stem,
    find_child,
    numbered_lines,
    parsing,
    read_bytes,
)
from rsdet_plugins.formats.images import IMAGE_SUFFIXES
from rsdet_plugins.formats.records import MAX_COORDINATE, Objects
from rsdet_plugins.geometry.polygons import boxes_to_polygons

_FIRST_ID = 100000000
# id: (name, parent), after the dataset's sysdata.xml. Where that draws a class in ASCII art, the
# name here is a plain one.
CLASS_TREE = {
    1: ("ship", None),
    2: ("aircraft-carrier", 1),
    3: ("warcraft", 1),
    4: ("merchant-ship", 1),
    5: ("nimitz", 2),
    6: ("enterprise", 2),
    7: ("arleigh-burke", 3),
    8: ("whidbey-island", 3),
    9: ("perry", 3),
    10: ("san-antonio", 3),
    11: ("ticonderoga", 3),
    12: ("kitty-hawk", 2),
    13: ("kuznetsov", 2),
    14: ("abukuma", 3),
    15: ("austen", 3),
    16: ("tarawa", 2),
    17: ("blue-ridge", 3),
    18: ("container-ship", 4),
    19: ("command-ship", 3),
    20: ("car-carrier-a", 4),
    22: ("hovercraft", 4),
    24: ("yacht", 4),
    25: ("cargo-ship", 4),
    26: ("cruise-ship", 4),
    27: ("submarine", 1),
    28: ("lute", 3),
    29: ("medical-ship", 3),
    30: ("car-carrier-b", 4),
    31: ("ford", 2),
    32: ("midway", 2),
    33: ("invincible", 2),
}


def _lineage(class_id: int) -> list[str]:
    name, parent = CLASS_TREE[class_id]
    return [*(_lineage(parent) if parent else []), name]


def class_names(level: int) -> tuple[str, ...]:
    """The classes down to `level`. Coarser ones stay, for ships labelled no further."""
    if level not in (1, 2, 3):
        raise InputError(f"HRSC2016's level is 1, 2 or 3, not {level!r}.")
    return tuple(line[-1] for line in map(_lineage, CLASS_TREE) if len(line) <= level)


class Annotation(NamedTuple):
    width: int
    height: int
    objects: Objects


def read_annotation(path: Path, level: int = 1) -> Annotation:
    def numbers(element: ElementTree.Element, tags: Sequence[str], where: str) -> list[float]:
        values = []
        for tag in tags:
            text = element.findtext(tag, "").strip()
            try:
                values.append(float(text))
            except ValueError:
                values.append(math.nan)
            if not abs(values[-1]) <= MAX_COORDINATE:
                raise InputError(
                    f"{where}: <{tag}> must be a number within {MAX_COORDINATE:.0e}, got {text!r}."
                )
        return values

    with parsing(path, "valid XML"):
        root = ElementTree.fromstring(read_bytes(path))
    width, height = numbers(root, ("Img_SizeWidth", "Img_SizeHeight"), str(path))
    boxes, names, flags = [], [], []
    for index, ship in enumerate(root.iter("HRSC_Object"), 1):
        where = f"{path}, object {index}"
        boxes.append(numbers(ship, ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang"), where))
        class_id = int(numbers(ship, ["Class_ID"], where)[0]) - _FIRST_ID
        if level > 1 and class_id not in CLASS_TREE:
            raise InputError(f"{where}: unknown Class_ID {class_id + _FIRST_ID}.")
        names.append(_lineage(class_id)[:level][-1] if level > 1 else "ship")
        has_flag = ship.findtext("difficult", "").strip()
        flags.append(int(numbers(ship, ["difficult"], where)[0]) if has_flag else 0)
    objects = Objects.of(boxes_to_polygons(boxes).tolist(), names, flags)
    return Annotation(int(width), int(height), objects)


def _listed_names(image_set: Path) -> dict[str, int]:
    """Each name in a split's list, with its line."""
    names: dict[str, int] = {}
    for number, line in numbered_lines(read_bytes(image_set), image_set):
        names.setdefault(
            Path(line).stem if Path(line).suffix.lower() in IMAGE_SUFFIXES else line, number
        )
    return names


def find_samples(root: Path, split: str | Path) -> dict[str, tuple[Path, Path]]:
    """The image and annotation of each sample of a split, given by name or as its list."""
    if not root.is_dir():
        raise InputError(f"{root}: no such folder. Point --data-root at HRSC2016.")
    root = find_child(root, "HRSC2016/HRSC2016", "HRSC2016") or root
    image_set = split if isinstance(split, Path) else find_child(root, f"ImageSets/{split}.txt")
    # The download holds its images twice: all together, and in Train (with val) and Test.
    own_folder = "Test" if Path(split).stem == "test" else "Train"
    folder = find_child(root, *(["FullDataSet"] if image_set else []), own_folder)
    if not folder or not (image_set.is_file() if image_set else split in ("trainval", "test")):
        raise InputError(
            f"{root}: expected FullDataSet/ and ImageSets/{Path(split).stem}.txt there."
        )
    images = files_by_stem(find_child(folder, "AllImages") or folder / "AllImages", IMAGE_SUFFIXES)
    labels = files_by_stem(find_child(folder, "Annotations") or folder / "Annotations", {".xml"})
    names = _listed_names(image_set) if image_set else dict.fromkeys(images, 0)
    if not names:
        raise InputError(f"{image_set or folder}: no images are named there.")
    for name, line in names.items():
        if name not in images or name not in labels:
            where = f"{image_set}, line {line}: " if image_set else ""
            missing = "annotation" if name in images else "image"
            raise InputError(f"{where}{folder} has no {missing} named {name!r}.")
    return {name: (images[name], labels[name]) for name in sorted(names)}
