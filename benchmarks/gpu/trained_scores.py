"""Trains the HRSC2016 recipes in full, tests them, and compares them with their reference scores.

It fails if a recipe ends more than one point of AP50:95 below its reference. Run it again to go on
after a stop; finished recipes are not trained again.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch

from rsdet_plugins import test, train
from rsdet_plugins.formats.files import write_text

_ALLOWED_LOSS = 1.0  # points of AP50:95
_REHEARSAL = {
    "train_dataloader.dataset.max_images": 4,
    "test_dataloader.dataset.max_images": 4,
}


class Recipe(NamedTuple):
    """A shipped config, and how its score is taken."""

    config: str
    scorer: str  # what stands before "_ap50" in its scores' names
    reference: float | None  # AP50:95 of the last epoch, as docs/results.md gives it


RECIPES = [
    Recipe("stc_efpn_rcf_hrsc", "dota/voc12", 65.4),
    Recipe("swin_fpn_roi-trans_hrsc", "dota/voc12", 59.7),
    Recipe("msrs-detr-obb_fast_hrsc", "dota/voc12", 81.4),
    Recipe("msrs-detr_fast_hrsc", "coco/coco", 83.6),
    Recipe("msrs-detr_500e_hrsc", "coco/coco", None),
]


def measure(recipe: Recipe, hrsc: Path, folder: Path, rehearse: bool) -> dict[str, Any]:
    """The recipe's scores in points, and its minutes of training unless that was interrupted."""
    saved = folder / "measured.json"
    if saved.exists():
        return json.loads(saved.read_text())
    settings: dict[str, Any] = dict(data_root=hrsc, work_dir=folder)
    if rehearse:
        settings.update(size=128, cfg_options=_REHEARSAL)
    is_resumed, began = any(folder.glob("*.pth")), time.perf_counter()
    run = train(recipe.config, epochs=1 if rehearse else None, resume=True, **settings)
    minutes = None if is_resumed else (time.perf_counter() - began) / 60
    # The paper's own recipe picks its checkpoint by validation.
    checkpoint = run.checkpoint if recipe.reference is None else run.last_checkpoint
    scores = test(recipe.config, checkpoint, **settings)
    points = [100 * scores[f"{recipe.scorer}_{name}"] for name in ("ap50", "ap75", "ap50_95")]
    measured = dict(points=points, minutes=minutes)
    write_text(saved, json.dumps(measured))
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hrsc", type=Path, help="HRSC2016")
    parser.add_argument("--only", default="", help="the configs whose names hold this")
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/trained-scores"))
    parser.add_argument("--rehearse", action="store_true", help="one step each, on tiny images")
    args = parser.parse_args()
    recipes = [recipe for recipe in RECIPES if args.only in recipe.config]
    if not recipes:
        parser.error(f"no config's name holds {args.only!r}")
    if not (args.rehearse or torch.cuda.is_available()):
        parser.error("these recipes take weeks without a GPU; --rehearse only tries the script")
    work = args.work_dir / "rehearsal" if args.rehearse else args.work_dir
    lines = [
        "| Config | Minutes | AP50 | AP75 | AP50:95 | Reference | Holds |",
        "|---|--:|--:|--:|--:|--:|---|",
    ]
    has_fallen = False
    for recipe in recipes:
        measured = measure(recipe, args.hrsc, work / recipe.config, args.rehearse)
        minutes = "resumed" if measured["minutes"] is None else f"{measured['minutes']:.1f}"
        cells = [f"`{recipe.config}`", minutes, *(f"{ap:.1f}" for ap in measured["points"])]
        if recipe.reference is None or args.rehearse:
            cells += ["", ""]
        else:
            holds = measured["points"][-1] >= recipe.reference - _ALLOWED_LOSS
            has_fallen |= not holds
            cells += [str(recipe.reference), "Yes" if holds else "**No**"]
        lines.append(f"| {' | '.join(cells)} |")
    print("", *lines, sep="\n")
    sys.exit(has_fallen)


if __name__ == "__main__":
    main()
