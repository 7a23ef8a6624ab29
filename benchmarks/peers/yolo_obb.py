"""Trains Ultralytics' YOLO26n-obb from scratch on HRSC2016, and scores it as it goes.

Run it with the peers' Python. It writes OUT/curve.json: the seconds of training so far, and the
scores on the test split by our scorer.
"""

import argparse
import json
import os
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from rsdet_plugins.evaluation.scorer import score_detections
from rsdet_plugins.formats import hrsc
from rsdet_plugins.formats.images import image_size
from rsdet_plugins.formats.records import Detections, Objects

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


def run_in_bf16(network: Any) -> None:
    """Ultralytics has bf16 and channels-last only on a GPU. This gives a network both on a CPU."""

    class InBf16(type(network)):  # type: ignore[misc]  # a class, as its predictor copies the network
        def predict(self, images: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            images = images.contiguous(memory_format=torch.channels_last)
            with torch.autocast("cpu", torch.bfloat16):
                outputs = super().predict(images, *args, **kwargs)
            return tree_map_only(torch.Tensor, torch.Tensor.float, outputs)

    network.to(memory_format=torch.channels_last).__class__ = InBf16


def hrsc_split(data: Path, split: str) -> tuple[dict[str, Path], dict[str, Objects]]:
    """Each image's file, and its ships, by name."""
    samples = hrsc.find_samples(data, split)
    truth = {name: hrsc.read_annotation(xml).objects for name, (_, xml) in samples.items()}
    return {name: image for name, (image, _) in samples.items()}, truth


def write_yolo_folder(
    images: Mapping[str, Any], truth: Mapping[str, Objects], folder: Path
) -> Path:
    """Copies the images that are in `truth`, and returns the path of the data.yaml."""
    for part in ("images", "labels"):
        (folder / part / "train").mkdir(parents=True, exist_ok=True)
    for name, ships in truth.items():
        image = Path(images[name])
        # Ultralytics drops a whole image if a corner lies outside it.
        rows = (ships.polygons / (image_size(image) * 4)).clip(0, 1)
        lines = ("0 " + " ".join(f"{value:.6f}" for value in row) + "\n" for row in rows)
        (folder / "labels" / "train" / f"{image.stem}.txt").write_text("".join(lines))
        shutil.copyfile(image, folder / "images" / "train" / image.name)
    (folder / "two.txt").write_text(  # it insists on validating after the last epoch
        "\n".join(map(str, sorted((folder / "images" / "train").iterdir())[:2]))
    )
    description = folder / "data.yaml"
    description.write_text(f"path: {folder}\ntrain: images/train\nval: two.txt\nnames: [ship]\n")
    return description


def score(
    model: Any, images: Mapping[str, Any], truth: Mapping[str, Objects], size: int = SIZE
) -> dict[str, float]:
    options = dict(imgsz=size, conf=0.001, max_det=1000, verbose=False)
    found = [model(image, **options)[0].obb.cpu() for image in images.values()]
    scores = np.concatenate([boxes.conf.numpy() for boxes in found])
    detections = Detections(
        tuple(images),
        ("ship",),
        np.repeat(np.arange(len(found)), [len(boxes) for boxes in found]),
        np.zeros(len(scores), int),
        scores,
        np.concatenate([boxes.xyxyxyxy.numpy().reshape(-1, 8) for boxes in found]).astype(float),
    )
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
        data=write_yolo_folder(*hrsc_split(args.data, "trainval"), out / "data"),
        **dict(epochs=args.epochs, imgsz=SIZE, batch=8, flipud=0.5, pretrained=False),
        **dict(project=out, name="run", exist_ok=True, val=False, plots=False, save_period=6),
    )
    curve = []
    for epoch in (*range(6, args.epochs - 1, 6), args.epochs - 1):
        name = "last.pt" if epoch == args.epochs - 1 else f"epoch{epoch}.pt"
        seconds, cpu_seconds = np.subtract(clocks[epoch + 1], clocks[0])
        scores = score(yolo(out / "run" / "weights" / name), *hrsc_split(args.data, "test"))
        curve.append(dict(epoch=epoch + 1, seconds=seconds, cpu_seconds=cpu_seconds, **scores))
        (out / "curve.json").write_text(json.dumps(curve, indent=2))


if __name__ == "__main__":
    main()
