"""Scores as a table and as a file."""

import json
from pathlib import Path

from rsdet_plugins.evaluation.scorer import Scores
from rsdet_plugins.formats.files import written_whole

FORMAT_VERSION = 1
COLUMNS = {
    "voc07_ap50": "VOC07 AP50",
    "voc12_ap50": "VOC12 AP50",
    "voc12_ap75": "VOC12 AP75",
    "voc12_ap50_95": "VOC12 AP50:95",
}


def format_table(scores: Scores) -> str:
    rows = [["class", "objects", "detections", *COLUMNS.values()]]
    for name, values in (*scores.classes.items(), ("mean", scores.mean)):
        counts = [str(values.get(key, "")) for key in ("objects", "detections")]
        rows.append([name, *counts, *(f"{values[key]:.4f}" if values else "-" for key in COLUMNS)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows
    ]
    lines.append(f"Scenes scored: {scores.scenes}.")
    if scores.unscored:
        lines.append(
            f"Left out of the mean, having no objects to find: {', '.join(scores.unscored)}."
        )
    return "\n".join(lines)


def write_json(path: Path, scores: Scores) -> None:
    fields = {name: value for name, value in vars(scores).items() if name != "curves"}
    with written_whole(path) as draft:
        draft.write_text(json.dumps({"format": FORMAT_VERSION, **fields}, indent=2) + "\n")
