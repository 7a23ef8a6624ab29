"""Trains the nano from scratch on HRSC2016, scores it as it goes, and plots it beside the peer.

It writes OUT/curve.json as peers/yolo_obb.py does, and OUT/curves.png.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from mmengine.hooks import Hook

from rsdet_plugins.engine import running
from rsdet_plugins.engine.config import load_config
from rsdet_plugins.engine.runner import build_runner
from rsdet_plugins.evaluation.plots import save_figure

CONFIG, EVERY = "msrs-detr-obb-nano_hrsc", 8


class Clocks(Hook):
    def __init__(self) -> None:
        self.start, self.after = (time.monotonic(), time.process_time()), dict[int, Any]()

    def after_train_epoch(self, runner: Any) -> None:
        seconds, cpu_seconds = time.monotonic() - self.start[0], time.process_time() - self.start[1]
        self.after[runner.epoch + 1] = dict(seconds=seconds, cpu_seconds=cpu_seconds)


def train_and_score(data: str, out: Path) -> list[dict[str, float]]:
    saving = {"default_hooks.checkpoint": dict(interval=EVERY, max_keep_ckpts=-1)}
    runner, clocks = build_runner(load_config(CONFIG, saving, data, str(out))), Clocks()
    runner.register_hook(clocks)
    runner.train()
    curve = []
    for epoch, times in clocks.after.items():
        if (checkpoint := out / f"epoch_{epoch}.pth").exists():
            tester = running.ready_to_test(
                load_config(CONFIG, None, data, str(out)), str(checkpoint)
            )
            tester.test()
            curve.append(dict(epoch=epoch, **times, **tester.test_evaluator.metrics[0].scores.mean))
    return curve


def plot(path: Path, curves: dict[str, list[dict[str, float]]]) -> None:
    figure = Figure((9, 3.8), layout="constrained")
    for axes, key in zip(figure.subplots(1, 2, sharey=True), ("ap50", "ap75"), strict=True):
        for name, curve in curves.items():
            minutes = [point["cpu_seconds"] / 60 for point in curve]
            axes.plot(minutes, [point[f"voc12_{key}"] for point in curve], "o-", label=name)
        axes.set(
            xlabel="CPU minutes of training", title=f"VOC12 {key.upper()}", xlim=0, ylim=(0, 1)
        )
        axes.grid(alpha=0.3)
    axes.legend(loc="upper right")
    figure.suptitle("From scratch at 512 px, on HRSC2016's 251-image test subset")
    save_figure(path, figure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("peer", type=Path, help="the folder that peers/yolo_obb.py wrote")
    args = parser.parse_args()
    if not (ours := args.out / "curve.json").exists():
        ours.write_text(json.dumps(train_and_score(args.data, args.out), indent=2))
    files = {"Oriented MSRS-DETR nano": ours, "YOLO26n-obb": args.peer / "curve.json"}
    plot(args.out / "curves.png", {name: json.loads(p.read_text()) for name, p in files.items()})


if __name__ == "__main__":
    main()
