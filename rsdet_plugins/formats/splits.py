"""A split of whole images, whatever the format of its labels."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import (
    files_by_stem,
    numbered_lines,
    read_bytes,
)
from rsdet_plugins.formats.images import IMAGE_SUFFIXES
from rsdet_plugins.formats.records import Objects

Sizes = Mapping[str, Sequence[int]]  # each image's width and height, as decoded
_OTHER_NAMES = {"val": ("valid", "validation"), "train": ("training",), "test": ("testing",)}


class Split(NamedTuple):
    classes: tuple[str, ...]
    images: dict[str, Path]
    read_labels: Callable[[Sizes], dict[str, Objects]] | None  # None if it has no labels


def spellings(split: str) -> tuple[str, ...]:
    return split.lower(), *_OTHER_NAMES.get(split.lower(), ())


def class_name(value: object, path: Path) -> str:
    """With any run of white space as one space."""
    name = unicodedata.normalize("NFC", " ".join(str(value).split()))
    if not name or not isinstance(value, str | int) or min(name) < " ":
        raise InputError(f"{path}: {value!r} cannot be the name of a class.")
    return name


def existing_root(root: Path, dataset: str) -> Path:
    if not root.is_dir():
        raise InputError(f"{root}: no such folder. Point --data-root at {dataset}.")
    return root


def open_or_join(split: str, find: Callable[[str], Split | None], expected: str) -> Split:
    """`find(split)`. Where trainval does not exist, it is train and val together."""
    if found := find(split):
        return found
    parts = [part for part in map(find, ("train", "val")) if part] if split == "trainval" else []
    if not parts:
        raise InputError(f"{expected} Choose another --split, or check --data-root.")
    if len(parts) == 1:
        return parts[0]
    train, val = parts
    if shared := train.images.keys() & val.images.keys():
        name = min(shared)
        raise InputError(
            f"{train.images[name]} of train and {val.images[name]} of val share a name."
        )
    readers = [part.read_labels for part in parts if part.read_labels]

    def read_both(sizes: Sizes) -> dict[str, Objects]:
        return {name: held for read in readers for name, held in read(sizes).items()}

    return Split(train.classes, train.images | val.images, read_both if len(readers) == 2 else None)


def listed_names(image_set: Path) -> dict[str, int]:
    """Each name in a split's list, with its line."""
    names: dict[str, int] = {}
    for number, line in numbered_lines(read_bytes(image_set), image_set):
        names.setdefault(
            Path(line).stem if Path(line).suffix.lower() in IMAGE_SUFFIXES else line, number
        )
    if not names:
        raise InputError(f"{image_set}: no images are named there.")
    return names


def listed_files(
    names: Mapping[str, int], image_set: Path | None, folder: Path, is_image: bool
) -> dict[str, Path]:
    """The image or XML annotation of each listed name, sorted."""
    files = files_by_stem(folder, IMAGE_SUFFIXES if is_image else {".xml"})
    for name, line in names.items():
        if name not in files:
            where = f"{image_set}, line {line}: " if image_set else ""
            kind = "image" if is_image else "annotation"
            raise InputError(f"{where}{folder} has no {kind} named {name!r}.")
    return {name: files[name] for name in sorted(names)}
