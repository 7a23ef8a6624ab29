"""HRSC2016's annotations, class tree and folders."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import files_by_stem, find_child
from rsdet_plugins.formats.images import IMAGE_SUFFIXES
from rsdet_plugins.formats.records import Objects
from rsdet_plugins.formats.splits import Sizes, Split, existing_root, listed_files, listed_names
from rsdet_plugins.formats.xml_labels import difficult_flag, numbers, read_xml
from rsdet_plugins.geometry.polygons import to_polygons

USUAL_GSD = 0.5  # metres a pixel, by the lengths of known ships; single images differ widely
_ROTATED = ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
_HORIZONTAL = ("box_xmin", "box_ymin", "box_xmax", "box_ymax")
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


def read_annotation(path: Path, level: int = 1, horizontal: bool = False) -> Annotation:
    root = read_xml(path)
    width, height = numbers(root, ("Img_SizeWidth", "Img_SizeHeight"), str(path))
    boxes, names, flags = [], [], []
    for index, ship in enumerate(root.iter("HRSC_Object"), 1):
        where = f"{path}, object {index}"
        boxes.append(numbers(ship, _HORIZONTAL if horizontal else _ROTATED, where))
        class_id = int(numbers(ship, ["Class_ID"], where)[0]) - _FIRST_ID
        if level > 1 and class_id not in CLASS_TREE:
            raise InputError(f"{where}: unknown Class_ID {class_id + _FIRST_ID}.")
        names.append(_lineage(class_id)[:level][-1] if level > 1 else "ship")
        flags.append(difficult_flag(ship, where))
    objects = Objects.of(to_polygons(np.array(boxes)).tolist(), names, flags)
    return Annotation(int(width), int(height), objects)


def find_samples(root: Path, split: str | Path) -> dict[str, tuple[Path, Path]]:
    """The image and annotation of each sample of a split, given by name or as its list."""
    root = find_child(existing_root(root, "HRSC2016"), "HRSC2016/HRSC2016", "HRSC2016") or root
    image_set = split if isinstance(split, Path) else find_child(root, f"ImageSets/{split}.txt")
    # The download holds its images twice: all together, and in Train (with val) and Test.
    own_folder = "Test" if Path(split).stem == "test" else "Train"
    folder = find_child(root, *(["FullDataSet"] if image_set else []), own_folder)
    if not folder or not (image_set.is_file() if image_set else split in ("trainval", "test")):
        raise InputError(
            f"{root}: expected FullDataSet/ and ImageSets/{Path(split).stem}.txt there."
        )
    pictures, xml = (find_child(folder, n) or folder / n for n in ("AllImages", "Annotations"))
    if image_set:
        names = listed_names(image_set)
    elif not (names := dict.fromkeys(files_by_stem(pictures, IMAGE_SUFFIXES), 0)):
        raise InputError(f"{pictures}: no images there.")
    images = listed_files(names, image_set, pictures, is_image=True)
    labels = listed_files(names, image_set, xml, is_image=False)
    return {name: (image, labels[name]) for name, image in images.items()}


def open_split(root: Path, split: str | Path, level: int, horizontal: bool) -> Split:
    classes, samples = class_names(level), find_samples(root, split)

    def read(_: Sizes) -> dict[str, Objects]:
        return {
            n: read_annotation(xml, level, horizontal).objects for n, (_, xml) in samples.items()
        }

    return Split(classes, {name: image for name, (image, _) in samples.items()}, read)
