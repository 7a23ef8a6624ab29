"""Trains our model and its peers for the same time on three datasets, and scores all alike.

Run it with the peers' Python. DATA holds dota_tiles, ssdd and hrsc2016. A finished run is kept.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent


class Dataset(NamedTuple):
    title: str
    folder: str
    yolo_size: int  # px; the smaller, the more steps it gets, until the ships are too small


class Entrant(NamedTuple):
    title: str
    start: str
    function: str  # of entrants.py
    share_of_time: float = 1


DATASETS = dict(
    tiles=Dataset("DOTA tile subset", "dota_tiles", 416),
    ssdd=Dataset("SSDD", "ssdd", 320),
    hrsc=Dataset("HRSC2016 subset", "hrsc2016", 320),
)
ENTRANTS = dict(
    ours=Entrant("Oriented MSRS-DETR nano, fine", "ImageNet", "ours"),
    half=Entrant("The same in half the time", "ImageNet", "ours", 0.5),
    orcnn=Entrant("Oriented R-CNN, ResNet-18", "ImageNet", "oriented_rcnn"),
    scratch=Entrant("Oriented MSRS-DETR nano", "Scratch", "ours_from_scratch"),
    rtmdet=Entrant("RTMDet-R tiny", "Scratch", "rtmdet_r"),
    yolo=Entrant("YOLO26n-obb", "Scratch", "yolo"),
)


def run_folder(args: argparse.Namespace, dataset: str, entrant: str) -> Path:
    return args.out / f"{args.minutes:g}min" / f"{dataset}_{entrant}"


def train_one(args: argparse.Namespace, dataset: str, entrant: str) -> None:
    import entrants
    import yolo_entrant

    from rsdet_plugins.cli.allocator import reuse_freed_memory
    from rsdet_plugins.engine.config import load_config

    reuse_freed_memory()  # as the commands do, and for the peers too
    folder, data, chosen = run_folder(args, dataset, entrant), DATASETS[dataset], ENTRANTS[entrant]
    cfg = load_config(HERE / f"{dataset}.py", None, args.data / data.folder, folder)
    minutes = args.minutes * chosen.share_of_time
    if chosen.function == "yolo":
        result = yolo_entrant.train_and_score(cfg, data.yolo_size, minutes)
    else:
        result = entrants.train_and_score(cfg, getattr(entrants, chosen.function), minutes)
    (folder / "result.json").write_text(json.dumps(result, indent=2))


def finish(args: argparse.Namespace, dataset: str, entrant: str) -> None:
    """In a process of its own, whose processor time is the run's clock."""
    folder = run_folder(args, dataset, entrant)
    if (folder / "result.json").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)  # a timed run that was cut short starts again
    folder.parent.mkdir(parents=True, exist_ok=True)
    print(f"Training {entrant} on {dataset}...", file=sys.stderr, flush=True)
    command = [sys.executable, *sys.argv, "--one", dataset, entrant]
    with folder.with_suffix(".log").open("w") as log:
        one_thread = os.environ | dict(OMP_NUM_THREADS="1")
        if subprocess.run(command, stdout=log, stderr=log, env=one_thread).returncode:
            print(f"It failed. See {log.name}.", file=sys.stderr)


def table(args: argparse.Namespace) -> str:
    titles = " | ".join(data.title for data in DATASETS.values())
    lines = [f"| Model | Start | {titles} |", "|---|---|" + "--:|" * len(DATASETS)]
    for name, entrant in ENTRANTS.items():
        cells = [entrant.title, entrant.start]
        for dataset in DATASETS:
            path = run_folder(args, dataset, name) / "result.json"
            if not path.exists():
                cells.append("no result")
                continue
            scores = json.loads(path.read_text())
            cells.append(f"{100 * scores['voc12_ap50_95']:.1f} ({100 * scores['voc12_ap50']:.1f})")
        lines.append(f"| {' | '.join(cells)} |")
    caption = f"VOC12 AP50:95 (AP50) after {args.minutes:g} minutes of training, one seed."
    return "\n".join([*lines, "", caption])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--minutes", type=float, default=3, help="of training for each run (3)")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once; keep to 1 on a GPU")
    parser.add_argument("--only", nargs="+", choices=ENTRANTS, default=list(ENTRANTS))
    parser.add_argument("--out", type=Path, default="work_dirs/leaderboard")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        train_one(args, *args.one)
        return
    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(lambda run: finish(args, *run), product(DATASETS, args.only)))
    print(table(args))


if __name__ == "__main__":
    main()
