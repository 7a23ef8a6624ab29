"""Trains Ultralytics' YOLO26n-obb from scratch on HRSC2016, and scores it as it goes.

Run it with the peers' Python. It writes OUT/curve.json: the seconds of training so far, and the
scores on the test split by our scorer.
"""

import argparse
import json
import os
import shutil
import time
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np

from rsdet_plugins.evaluation.scorer import score_detections
from rsdet_plugins.formats import hrsc
from rsdet_plugins.formats.records import Detections

SIZE = 512


def import_yolo(folder: Path) -> Any:
    """Ultralytics, offline, with its settings in `folder` and a font that it need not fetch."""
    settings = folder / "Ultralytics"
    settings.mkdir(parents=True, exist_ok=True)
    shutil.copy(
        Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), settings / "Arial.ttf"
    )
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(folder))
    import ultralytics

    ultralytics.settings.update(sync=False)
    return ultralytics


def write_yolo_folder(data: Path, folder: Path) -> Path:
    for part in ("images", "labels"):
        (folder / part / "train").mkdir(parents=True, exist_ok=True)
    for name, (image, xml) in hrsc.find_samples(data, "trainval").items():
        width, height, ships = hrsc.read_annotation(xml)
        # Ultralytics drops a whole image if a corner lies outside it.
        rows = (ships.polygons / ([width, height] * 4)).clip(0, 1)
        lines = ("0 " + " ".join(f"{value:.6f}" for value in row) + "\n" for row in rows)
        (folder / "labels" / "train" / f"{name}.txt").write_text("".join(lines))
        shutil.copyfile(image, folder / "images" / "train" / image.name)
    (folder / "two.txt").write_text(  # it insists on validating after the last epoch
        "\n".join(map(str, sorted((folder / "images" / "train").iterdir())[:2]))
    )
    description = folder / "data.yaml"
    description.write_text(f"path: {folder}\ntrain: images/train\nval: two.txt\nnames: [ship]\n")
    return description


def score(model: Any, data: Path) -> dict[str, float]:
    samples = hrsc.find_samples(data, "test")
    found = [
        model(image, imgsz=SIZE, conf=0.001, verbose=False)[0].obb for image, _ in samples.values()
    ]
    scores = np.concatenate([boxes.conf.numpy() for boxes in found])
    detections = Detections(
        tuple(samples),
        ("ship",),
        np.repeat(np.arange(len(found)), [len(boxes) for boxes in found]),
        np.zeros(len(scores), int),
        scores,
        np.concatenate([boxes.xyxyxyxy.numpy().reshape(-1, 8) for boxes in found]).astype(float),
    )
    truth = {name: hrsc.read_annotation(xml).objects for name, (_, xml) in samples.items()}
    return score_detections(detections, truth).mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, default=37)
    args = parser.parse_args()
    out = args.out.resolve()
    yolo = import_yolo(out).YOLO
    model, clocks = yolo("yolo26n-obb.yaml"), []
    for event in ("on_train_start", "on_train_epoch_end"):
        model.add_callback(event, lambda _: clocks.append((time.monotonic(), time.process_time())))
    model.train(
        data=write_yolo_folder(args.data, out / "data"),
        **dict(epochs=args.epochs, imgsz=SIZE, batch=8, flipud=0.5, pretrained=False),
        **dict(project=out, name="run", exist_ok=True, val=False, plots=False, save_period=6),
    )
    curve = []
    for epoch in (*range(6, args.epochs - 1, 6), args.epochs - 1):
        name = "last.pt" if epoch == args.epochs - 1 else f"epoch{epoch}.pt"
        seconds, cpu_seconds = np.subtract(clocks[epoch + 1], clocks[0])
        scores = score(yolo(out / "run" / "weights" / name), args.data)
        curve.append(dict(epoch=epoch + 1, seconds=seconds, cpu_seconds=cpu_seconds, **scores))
        (out / "curve.json").write_text(json.dumps(curve, indent=2))


if __name__ == "__main__":
    main()
