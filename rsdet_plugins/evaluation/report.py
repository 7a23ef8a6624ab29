"""Scores as a table and as a file."""

import json
from pathlib import Path

from rsdet_plugins.evaluation.ranking import Scores
from rsdet_plugins.formats.files import written_whole
from rsdet_plugins.formats.tables import aligned_text

FORMAT_VERSION = 1
COLUMNS = {
    "voc07_ap50": "VOC07 AP50",
    "voc12_ap50": "VOC12 AP50",
    "voc12_ap75": "VOC12 AP75",
    "voc12_ap50_95": "VOC12 AP50:95",
}
COCO_COLUMNS = {
    "precision": "P",
    "recall": "R",
    "coco_ap50": "AP50",
    "coco_ap75": "AP75",
    "coco_ap50_95": "AP50:95",
    "coco_ap_small": "small",
    "coco_ap_medium": "medium",
    "coco_ap_large": "large",
}


def format_table(scores: Scores) -> str:
    columns = COCO_COLUMNS if scores.is_coco else COLUMNS
    rows = [["class", "objects", "detections", *columns.values()]]
    for name, values in (*scores.classes.items(), ("mean", scores.mean)):
        counts = [str(values.get(key, "")) for key in ("objects", "detections")]
        cells = [f"{values[key]:.4f}" if key in values else "-" for key in columns]
        rows.append([name, *counts, *cells])
    lines = [aligned_text(rows)]
    lines.append(f"Scenes scored: {scores.scenes}.")
    if scores.is_coco:
        cut = scores.mean["score_threshold"]
        lines.append(f"By COCO's rules. P and R are at IoU 0.5 and score {cut:.3f}, the best F1.")
    if scores.unscored:
        lines.append(
            f"Left out of the mean, having no objects to find: {', '.join(scores.unscored)}."
        )
    return "\n".join(lines)


def write_json(path: Path, scores: Scores) -> None:
    fields = {name: value for name, value in vars(scores).items() if name != "rankings"}
    with written_whole(path) as draft:
        draft.write_text(json.dumps({"format": FORMAT_VERSION, **fields}, indent=2) + "\n")
