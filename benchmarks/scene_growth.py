"""How the time and memory of prediction grow with a GeoTIFF's area. The largest is 2.7 GB."""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from mosaics import write_mosaic


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def measure(path: Path, side: int) -> str:
    from rsdet_plugins.inference.detector import Detector

    detector = Detector()
    loaded, start = peak_gigabytes(), time.perf_counter()
    ships = detector(path)
    ships.save(path.with_suffix(".geojson"))
    seconds, more = time.perf_counter() - start, peak_gigabytes() - loaded
    per_gigapixel = seconds / side**2 * 1e9
    return f"| {side:,} | {len(ships):,} | {seconds:.1f} | {per_gigapixel:.0f} | {more:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sides", type=int, nargs="+", default=[7_500, 15_000, 30_000])
    args = parser.parse_args()
    print("| Side, px | Ships | Seconds | Per gigapixel | GB more than the loaded model |")
    print("|--:|--:|--:|--:|--:|")
    # Each job has a process of its own, since a process's peak never falls.
    fresh = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with fresh, tempfile.TemporaryDirectory() as folder:
        for side in args.sides:
            path = Path(folder, "scene.tif")
            fresh.submit(write_mosaic, path, args.data, "test", side, side).result()
            print(fresh.submit(measure, path, side).result(), flush=True)


if __name__ == "__main__":
    main()
