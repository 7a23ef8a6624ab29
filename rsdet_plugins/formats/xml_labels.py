"""What the XML annotation formats share."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import parsing, read_bytes
from rsdet_plugins.formats.records import MAX_COORDINATE


def read_xml(path: Path) -> ElementTree.Element:
    with parsing(path, "valid XML"):
        return ElementTree.fromstring(read_bytes(path))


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


def difficult_flag(element: ElementTree.Element, where: str) -> int:
    has_flag = element.findtext("difficult", "").strip()
    return int(numbers(element, ["difficult"], where)[0]) if has_flag else 0
