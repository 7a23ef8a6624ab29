"""Times our ops and compiled mmcv's on the same inputs, each in its own environment."""

import argparse
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

SECONDS_PER_CASE = 2
MIN_RUNS = 3


def ships(rng: np.random.Generator, count: int, extent: int = 1024) -> Tensor:
    length, aspect = rng.uniform(15, 150, count), rng.uniform(2, 7, count)
    centres, angles = rng.uniform(0, extent, (count, 2)), rng.uniform(-1.57, 1.57, count)
    return torch.tensor(np.column_stack([centres, length, length / aspect, angles])).float()


def around(rng: np.random.Generator, boxes: Tensor, count: int) -> Tensor:
    """Boxes that crowd around objects, as a trained detector's do."""
    noise = torch.tensor(rng.normal(0, [3, 3, 3, 0.5, 0.05], (count, 5))).float()
    return boxes[rng.integers(len(boxes), size=count)] + noise


def cases(ops: ModuleType) -> Iterator[tuple[str, Callable[[], Tensor]]]:
    rng = np.random.default_rng(0)
    for rows, columns in ((2000, 500), (2000, 20), (20000, 200)):
        pair = ships(rng, rows), ships(rng, columns)
        yield f"Rotated IoU, {rows:,} x {columns}", lambda: ops.box_iou_rotated(*pair)  # noqa: B023

    def nms(boxes: Tensor) -> Callable[[], Tensor]:
        scores = torch.tensor(rng.permutation(len(boxes)) / len(boxes)).float()
        return lambda: ops.nms_rotated(boxes, scores, 0.1)[1]

    yield "Rotated NMS, 10,000 boxes on a tile", nms(ships(rng, 10000))
    yield "Rotated NMS, 2,000 boxes around 100 ships", nms(around(rng, ships(rng, 100), 2000))
    yield "Rotated NMS, 4,000 boxes over 20,000 px", nms(ships(rng, 4000, 20000))

    def pooling(count: int, backward: bool) -> Callable[[], Tensor]:
        features = torch.tensor(rng.standard_normal((2, 256, 128, 128), np.float32))
        if ops.__name__ != "mmcv.ops":  # each side gets the layout that its models use
            features = features.contiguous(memory_format=torch.channels_last)
        features.requires_grad_(backward)
        rois = torch.column_stack([torch.arange(count) % 2, ships(rng, count)])

        def run() -> Tensor:
            pooled = ops.roi_align_rotated(features, rois, 7, 1 / 8, 2, True, True)
            return torch.autograd.grad(pooled, features, pooled)[0] if backward else pooled

        return run

    yield "Rotated RoIAlign, 2,000 RoIs, forward", pooling(2000, False)
    yield "Rotated RoIAlign, 2,000 RoIs, forward and backward", pooling(2000, True)
    yield "Rotated RoIAlign, 512 RoIs, forward and backward", pooling(512, True)


def measure(module: str, out: Path) -> None:
    results = {}
    for name, run in cases(import_module(module)):
        output, seconds = run(), list[float]()  # the first call warms up
        while len(seconds) < MIN_RUNS or sum(seconds) < SECONDS_PER_CASE:
            start = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - start)
        results[name] = statistics.median(seconds), output.detach().numpy()
    out.write_bytes(pickle.dumps(results))


def compare(peer_python: str) -> None:
    sides = []
    with tempfile.TemporaryDirectory() as folder:
        for python, module in ((peer_python, "mmcv.ops"), (sys.executable, "rsdet_plugins.ops")):
            out = Path(folder, module)
            subprocess.run([python, __file__, "--measure", module, str(out)], check=True)
            sides.append(pickle.loads(out.read_bytes()))
    print(f"{torch.get_num_threads()} threads\n")
    print("| Op | mmcv, ms | rsdet, ms | Speed-up | Largest difference |\n|---|--:|--:|--:|--:|")
    for name, (theirs, expected) in sides[0].items():
        ours, output = sides[1][name]
        same_shape = expected.shape == output.shape
        difference = f"{np.abs(expected - output).max():.0e}" if same_shape else "other shape"
        times = f"{theirs * 1e3:,.0f} | {ours * 1e3:,.2f} | {theirs / ours:,.1f}x"
        print(f"| {name} | {times} | {difference} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python that has compiled mmcv")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        measure(args.measure[0], Path(args.measure[1]))
    else:
        compare(args.peer_python)
