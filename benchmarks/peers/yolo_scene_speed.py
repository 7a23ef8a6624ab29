"""The default model on a large scene, beside YOLO26n-obb with SAHI at the scene's own resolution.

Run it with the peers' Python. YOLO is untrained, so it finds nothing and SAHI has nothing to merge.
It gets our windows' size and overlap, and no second pass over the whole scene. All of that favours
it.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from yolo_obb import import_yolo, run_in_bf16

from rsdet_plugins import Detector
from rsdet_plugins.cli.allocator import reuse_freed_memory

sys.path.append(str(Path(__file__).parents[1]))
from mosaics import write_mosaic

YOLO_WINDOW, YOLO_OVERLAP = 1024, 0.125


def yolo_with_sahi(folder: Path, in_bf16: bool = False) -> Callable[[Path], object]:
    yolo = import_yolo(folder).YOLO("yolo26n-obb.yaml")
    if in_bf16:
        run_in_bf16(yolo.model)
    from sahi.models.ultralytics import UltralyticsDetectionModel
    from sahi.predict import get_sliced_prediction

    model = UltralyticsDetectionModel(model=yolo, device="cpu", image_size=YOLO_WINDOW)
    return lambda path: get_sliced_prediction(
        str(path),
        model,
        slice_height=YOLO_WINDOW,
        slice_width=YOLO_WINDOW,
        overlap_height_ratio=YOLO_OVERLAP,
        overlap_width_ratio=YOLO_OVERLAP,
        perform_standard_pred=False,
        verbose=0,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="HRSC2016, whose images make up the scene")
    parser.add_argument("--model")
    parser.add_argument("--side", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    reuse_freed_memory()  # as `rsdet predict` does; it serves both sides
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        scene = Path(folder, "scene.tif")
        write_mosaic(scene, args.data, "test", args.side, args.side)
        works: dict[str, Callable[[Path], object]] = {
            "rsdet": Detector(args.model, device="cpu"),
            "rsdet in fp32": Detector(args.model, device="cpu", precision="fp32"),
            "YOLO26n-obb with SAHI": yolo_with_sahi(Path(folder)),
            "The same, given bf16": yolo_with_sahi(Path(folder), in_bf16=True),
        }
        times: dict[str, list[tuple[float, float]]] = {name: [] for name in works}
        for _ in range(1 + args.repeats):  # in turns, and the first turn is a warm-up
            for name, work in works.items():
                torch.set_num_threads(threads)  # Ultralytics' first call changes it
                start, cpu_start = time.perf_counter(), time.process_time()
                work(scene)
                times[name].append((time.perf_counter() - start, time.process_time() - cpu_start))
    print(f"A GeoTIFF of {args.side} px a side, {threads} threads, medians of {args.repeats}\n")
    print("| | Seconds | CPU seconds |\n|---|--:|--:|")
    for name, pairs in times.items():
        seconds, cpu_seconds = map(statistics.median, zip(*pairs[1:], strict=True))
        print(f"| {name} | {seconds:.2f} | {cpu_seconds:.2f} |")


if __name__ == "__main__":
    main()
