"""Ultralytics' jobs of `make bench-gpu`: untrained models, in half precision."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from clock import FOLDER, ON_GPU, Clock, pictures, repeat, serve

sys.path.insert(0, str(Path(__file__).parents[1] / "peers"))
from yolo_obb import hrsc_split, import_yolo, write_yolo_folder


def _model(name: str, folder: Path) -> Any:
    ultralytics = import_yolo(folder)
    # Its check of mixed precision would download a model.
    vars(import_module("ultralytics.engine.trainer"))["check_amp"] = lambda model: True
    return (ultralytics.RTDETR if "rtdetr" in name else ultralytics.YOLO)(f"{name}.yaml")


def predict(name: str, side: str, variant: str) -> None:
    model, images = _model(name, Path(tempfile.mkdtemp())), pictures(int(side))
    options: dict[str, Any] = dict(imgsz=int(side), quantize=16 if ON_GPU else None, verbose=False)
    if variant == "compile":
        options["compile"] = "reduce-overhead"
    repeat(lambda: model(next(images), **options), compiles=variant == "compile")


def train(name: str, side: str, variant: str) -> None:
    folder, clocks = Path(tempfile.mkdtemp()), []
    model, compiles = _model(name, folder), variant == "compile"
    model.add_callback("on_train_start", lambda _: clocks.append(Clock(compiles=compiles)))
    model.add_callback("on_train_batch_end", lambda _: clocks[0].tick())
    model.train(
        data=write_yolo_folder(*hrsc_split(FOLDER / "hrsc", "trainval"), folder / "data"),
        **dict(imgsz=int(side), batch=8, workers=4, cache="ram", pretrained=False),
        **dict(project=folder, val=False, plots=False, compile=compiles),
    )


if __name__ == "__main__":
    serve(dict(train=train, predict=predict))
