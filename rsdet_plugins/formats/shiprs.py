"""ShipRSImageNet, in its VOC or its COCO form."""

from pathlib import Path

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats import coco
from rsdet_plugins.formats.files import files_by_stem, find_child
from rsdet_plugins.formats.records import Objects
from rsdet_plugins.formats.splits import (
    Sizes,
    Split,
    existing_root,
    listed_files,
    listed_names,
    open_or_join,
)
from rsdet_plugins.formats.xml_labels import difficult_flag, numbers, read_xml
from rsdet_plugins.geometry.polygons import bounds_to_polygons, untangle

_MERCHANTS = (
    "Other Merchant, Container Ship, RoRo, Cargo, Barge, Tugboat, Ferry, Yacht, Sailboat, "
    "Fishing Vessel, Oil Tanker, Hovercraft, Motorboat"
)
_LEVELS = (
    "Ship, Dock",
    "Other Ship, Warship, Merchant, Dock",
    "Other Ship, Other Warship, Submarine, Aircraft Carrier, Cruiser, Destroyer, Frigate, Patrol, "
    f"Landing, Commander, Auxiliary Ships, {_MERCHANTS}, Dock",
    "Other Ship, Other Warship, Submarine, Other Aircraft Carrier, Enterprise, Nimitz, Midway, "
    "Ticonderoga, Other Destroyer, Atago DD, Arleigh Burke DD, Hatsuyuki DD, Hyuga DD, Asagiri DD, "
    "Other Frigate, Perry FF, Patrol, Other Landing, YuTing LL, YuDeng LL, YuDao LL, YuZhao LL, "
    "Austin LL, Osumi LL, Wasp LL, LSD 41 LL, LHA LL, Commander, Other Auxiliary Ship, "
    "Medical Ship, Test Ship, Training Ship, AOE, Masyuu AS, Sanantonio AS, EPF, "
    f"{_MERCHANTS}, Dock",
)
_BOUNDS = [f"bndbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax")]
# Not `rotated_box`, whose angle is wrong in some files.
_CORNERS = [f"polygon/{axis}{corner}" for corner in "1234" for axis in "xy"]


def class_names(level: int) -> tuple[str, ...]:
    """In the order of their ids, which start at 1."""
    if level not in range(len(_LEVELS)):
        raise InputError(f"ShipRSImageNet's level is 0, 1, 2 or 3, not {level!r}.")
    return tuple(_LEVELS[level].split(", "))


def read_annotation(path: Path, level: int = 0, horizontal: bool = False) -> Objects:
    classes, rows, root = class_names(level), [], read_xml(path)
    if root.tag != "annotation":
        raise InputError(f"{path}: not a ShipRSImageNet annotation, since it starts <{root.tag}>.")
    for index, element in enumerate(root.iter("object"), 1):
        where = f"{path}, object {index}"
        (number,) = numbers(element, [f"level_{level}"], where)
        if number not in range(1, len(classes) + 1):
            raise InputError(
                f"{where}: <level_{level}> must be 1 to {len(classes)}, not {number:g}."
            )
        box = numbers(element, _BOUNDS if horizontal else _CORNERS, where)
        polygon = bounds_to_polygons(box) if horizontal else untangle(Objects.of([box]).polygons)
        rows.append((polygon[0], classes[int(number) - 1], difficult_flag(element, where)))
    return Objects.of(*zip(*rows, strict=True))


def _voc_split(voc: Path, split: str, level: int, horizontal: bool) -> Split | None:
    image_set = find_child(voc, f"ImageSets/{split}.txt", f"ImageSets/Main/{split}.txt")
    if not image_set:
        return None
    names = listed_names(image_set)
    pictures, xml = (find_child(voc, name) or voc / name for name in ("JPEGImages", "Annotations"))
    images = listed_files(names, image_set, pictures, is_image=True)

    def read(_: Sizes) -> dict[str, Objects]:
        files = listed_files(names, image_set, xml, is_image=False)
        return {name: read_annotation(path, level, horizontal) for name, path in files.items()}

    is_withheld = split == "test" and not names.keys() & files_by_stem(xml, {".xml"}).keys()
    return Split(class_names(level), images, None if is_withheld else read)


def _coco_split(root: Path, split: str, level: int, horizontal: bool) -> Split | None:
    name = f"ShipRSImageNet_bbox_{split}_level_{level}.json"
    if not (path := find_child(root, f"COCO_Format/{name}", name)):
        return None
    places = ("VOC_Format/JPEGImages", "COCO_Format/images", "JPEGImages", "images")
    folders = [find_child(root, place) or root / place for place in places]
    return coco.read_split(path, folders, horizontal, dict(enumerate(class_names(level), 1)))


def open_split(root: Path, split: str, level: int, horizontal: bool, form: str | None) -> Split:
    """`form` is "voc", "coco", or None for the VOC form if its annotations are there."""
    if form not in (None, "voc", "coco"):
        raise InputError(f"ShipRSImageNet's form is 'voc' or 'coco', not {form!r}.")
    root = find_child(existing_root(root, "ShipRSImageNet"), "ShipRSImageNet_V1") or root
    voc = find_child(root, "VOC_Format") or root
    if form == "voc" or (form is None and find_child(voc, "Annotations")):
        expected = f"{voc}: expected ImageSets/{split}.txt there."
        return open_or_join(split, lambda name: _voc_split(voc, name, level, horizontal), expected)
    expected = (
        f"{root}: expected COCO_Format/ShipRSImageNet_bbox_{split}_level_{level}.json or "
        "VOC_Format/Annotations there."
    )
    return open_or_join(split, lambda name: _coco_split(root, name, level, horizontal), expected)
