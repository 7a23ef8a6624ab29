"""DOTA's label files and folders."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import files_by_stem, find_child, numbered_lines, read_bytes
from rsdet_plugins.formats.records import MAX_COORDINATE, Objects
from rsdet_plugins.geometry.polygons import untangle

logger = logging.getLogger("rsdet")

CLASSES = (
    "plane",
    "baseball-diamond",
    "bridge",
    "ground-track-field",
    "small-vehicle",
    "large-vehicle",
    "ship",
    "tennis-court",
    "basketball-court",
    "storage-tank",
    "soccer-ball-field",
    "roundabout",
    "harbor",
    "swimming-pool",
    "helicopter",
)
CLASSES_BY_VERSION = {
    "1.0": CLASSES,
    "1.5": (*CLASSES, "container-crane"),
    "2.0": (*CLASSES, "container-crane", "airport", "helipad"),
}

_HEADER = re.compile(r"[A-Za-z][A-Za-z _]*:|#")
_FLAG = re.compile(r"-?\d(\.0*)?")
_NUMBER = re.compile(r"[-+]?[\d.,]+")


def _parse_object(line: str) -> tuple[list[float], str, int]:
    fields = line.split()
    if len(fields) < 9:
        raise ValueError(f"expected 8 coordinates and a class, got {len(fields)} fields")
    try:
        polygon = [float(field) for field in fields[:8]]
    except ValueError:
        raise ValueError("the first 8 fields must be numbers") from None
    if not all(abs(value) <= MAX_COORDINATE for value in polygon):
        raise ValueError(f"coordinates must be finite and within {MAX_COORDINATE:.0e}")
    words = fields[8:]
    flag = int(float(words.pop())) if len(words) > 1 and _FLAG.fullmatch(words[-1]) else 0
    if len(words) > 1 and _NUMBER.fullmatch(words[0]):
        raise ValueError("expected a class after 8 coordinates, got a ninth number")
    if len(words) > 1 and _NUMBER.fullmatch(words[-1]) and not words[-1].isdigit():
        raise ValueError("the difficult flag must be one digit")
    return polygon, " ".join(words), flag


def read_labels(
    path: Path, classes: Sequence[str] | None = None, skipped: Collection[str] | None = ()
) -> Objects:
    """Read lines of `x1 y1 ... x4 y4 class [difficult]`.

    With `classes`, names are matched to them in any letter case. Other names are an error unless
    they are in `skipped`; None skips them all.
    """
    spelling = {name.lower(): name for name in classes or ()}
    rows = []
    for number, line in numbered_lines(read_bytes(path), path):
        if _HEADER.match(line):
            continue
        try:
            polygon, name, flag = _parse_object(line)
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}: {line[:100]!r}") from None
        if classes is None or name.lower() in spelling:
            rows.append((polygon, spelling.get(name.lower(), name), flag))
        elif skipped is not None and name.lower() not in skipped:
            raise InputError(
                f"{path}, line {number}: unknown class {name!r}. The classes are "
                f"{', '.join(classes)}; set the dataset's metainfo.classes to change them."
            )
    objects = Objects.of(*zip(*rows, strict=True))
    return replace(objects, polygons=untangle(objects.polygons))


def write_labels(path: Path, objects: Objects) -> None:
    rows = zip(
        np.round(objects.polygons, 6).tolist(), objects.names, objects.difficult, strict=True
    )
    lines = (f"{' '.join(map(str, polygon))} {name} {flag}\n" for polygon, name, flag in rows)
    path.write_text("".join(lines), encoding="utf-8")


def find_label_folder(split: Path) -> Path | None:
    """A split's oriented labels, wherever unzipping or a tiler has put them."""
    places = ("labelTxt-v1.0/labelTxt", "labelTxt/labelTxt", "labelTxt", "annfiles")
    return find_child(split, *places, "labelTxt-v1.0", "labels")


def label_files(folder: Path) -> dict[str, Path]:
    return files_by_stem(folder, {".txt"})


def classes_in(folders: Iterable[Path]) -> tuple[str, ...]:
    """The names in these label folders, sorted. Of a name's spellings, the first stands for all."""
    files = [path for folder in folders for path in label_files(folder).values()]
    names = sorted({str(name) for path in files for name in read_labels(path).names}, reverse=True)
    return tuple(name for _, name in sorted({name.lower(): name for name in names}.items()))


def match_label_files(images: Iterable[str], folder: Path | None) -> Mapping[str, Path]:
    """The label file of each image that has one. Says what is left over on either side."""
    if folder is None:
        return {}
    files = {stem.lower(): path for stem, path in label_files(folder).items()}
    matched = {name: files.get(name.lower()) for name in images}
    if bare := [name for name, path in matched.items() if path is None]:
        logger.warning(
            f"{folder}: no file for {len(bare)} images ({bare[0]}, ...); taken as empty."
        )
    if unused := sorted(set(files.values()) - set(matched.values())):
        logger.warning(f"{folder}: no image for {len(unused)} files ({unused[0].name}, ...).")
    return {name: path for name, path in matched.items() if path}
