"""Times us and the peers in turn, each in a process of its own, and writes one table."""

import argparse
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PYTHONS = {
    "ours": sys.executable,
    "stock": str(ROOT / ".peers/mmcv/bin/python"),
    "detr_peers": str(ROOT / ".peers/python/bin/python"),
}
Result = dict[str, Any]


class Row(NamedTuple):
    title: str
    work: str
    model: str
    peer: str
    target: float
    repeats: int
    has_switches: bool = True


ROWS = (
    Row("RoI Transformer, step", "train", "roi-trans", "stock", 2, 3),
    Row("RoI Transformer, image", "predict", "roi-trans", "stock", 3, 4),
    Row("RSDB-Net, step", "train", "rsdb-net", "stock", 2.5, 2, False),
    Row("RSDB-Net, image", "predict", "rsdb-net", "stock", 4, 3, False),
    Row("RT-DETR-R18, step", "train", "r18", "detr_peers", 2, 3),
    Row("RT-DETR-R18, image", "predict", "r18", "detr_peers", 2, 9),
    Row("RT-DETR-L, step", "train", "hgnetv2", "detr_peers", 2, 3),
    Row("RT-DETR-L, image", "predict", "hgnetv2", "detr_peers", 2, 9),
    Row("MSRS-DETR, image", "predict", "msrs-detr", "detr_peers", 2, 9),
    Row("Scoring", "score", "-", "stock", 20, 1, False),
    Row("Merging and submission", "merge", "-", "stock", 20, 2, False),
)


def run(folder: Path, side: str, *job: Any) -> Result:
    with tempfile.NamedTemporaryFile("r") as out, (folder / "log.txt").open("a") as log:
        words = [PYTHONS[side], HERE / f"{side}.py", folder, *job, out.name]
        if subprocess.run(list(map(str, words)), stdout=log, stderr=log, cwd=folder).returncode:
            sys.exit(f"{side} failed at {job}. See {log.name}.")
        return json.load(out)


def command(*words: Any, repeats: int = 3) -> Result:
    """A whole command, warm. OUT stands for a new folder; the peak is its largest process's."""
    seconds = []
    for _ in range(repeats + 1):
        with tempfile.TemporaryDirectory() as out:
            start = time.perf_counter()
            line = [f"{out}/new" if word == "OUT" else str(word) for word in words]
            process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            _, process.returncode, usage = os.wait4(process.pid, 0)
            if process.returncode:
                sys.exit(f"This failed: {' '.join(line)}")
            seconds.append(time.perf_counter() - start)
    return dict(seconds=seconds[1:], gibibytes=usage.ru_maxrss / 2**20)


def measure(row: Row, folder: Path) -> dict[str, Result]:
    is_model = row.work in ("train", "predict")
    ours, repeats = ("auto", row.repeats) if is_model else ("1", 5)
    results = dict(
        peer=run(folder, row.peer, row.work, row.model, "default", row.repeats),
        ours=run(folder, "ours", row.work, row.model, ours, repeats),
    )
    if row.has_switches:
        results["tuned"] = run(folder, row.peer, row.work, row.model, "tuned", row.repeats)
    if is_model:
        return results | dict(fp32=run(folder, "ours", row.work, row.model, "fp32", row.repeats))
    return results | dict(tenfold=run(folder, "ours", row.work, row.model, 10, 1))


def measure_commands(dota: Path, folder: Path) -> dict[str, Result]:
    rsdet, val = Path(sys.executable).with_name("rsdet"), dota / "val"
    (script,) = (ROOT / ".peers/mmcv/lib").glob("python3.*[0-9][0-9]/*/mmrotate/**/img_split.py")
    many = folder / "many_scenes"
    for copy, file in product(range(10), val.glob("*/*")):
        (link := many / file.parent.name / f"{copy}{file.name}").parent.mkdir(
            parents=True, exist_ok=True
        )
        if not link.exists():
            link.symlink_to(file)

    def stock_on(split: Path) -> tuple:
        sources = "--img-dirs", split / "images", "--ann-dirs", split / "labelTxt"
        options = "--save-dir", "OUT", "--gaps", 200, "--padding-value", 104, 116, 124
        return PYTHONS["stock"], script, *sources, *options

    scoring = "evaluate", dota / "results/val_full", val / "labelTxt", "--labelled-only"
    return dict(
        peer=command(*stock_on(val)),
        tuned=command(*stock_on(val), "--nproc", len(os.sched_getaffinity(0))),
        ours=command(rsdet, "split", val, "OUT"),
        many_peer=command(*stock_on(many), repeats=1),
        many_ours=command(rsdet, "split", many, "OUT", repeats=1),
        help=command(rsdet, "--help"),
        evaluate=command(rsdet, *scoring),
    )


def _median(result: Result) -> float:
    return statistics.median(result["seconds"])


def _time(result: Result | None) -> str:
    if result is None:
        return ""
    spread = (max(result["seconds"]) - min(result["seconds"])) / 2 / _median(result)
    return f"{_median(result):.3g}" + (f" ±{spread:.0%}" if len(result["seconds"]) > 1 else "")


def table(results: dict[str, dict[str, Result]]) -> str:
    lines = [
        "| Work | Peer, s | Tuned peer, s | Ours in fp32, s | Ours, s | Speed-up | Target "
        "| Over the tuned peer | Peak GiB, peer | Ours |",
        "|---|" + "--:|" * 9,
    ]
    notes = []
    for title, target in ({row.title: row.target for row in ROWS} | {"Tiling": 2}).items():
        if sides := results.get(title):
            ratios = {
                key: f"{_median(r) / _median(sides['ours']):.1f}x" for key, r in sides.items()
            }
            cells = [_time(sides.get(side)) for side in ("peer", "tuned", "fp32", "ours")]
            cells += [ratios["peer"], f"{target:g}x", ratios.get("tuned", "")]
            cells += [f"{sides[side]['gibibytes']:.1f}" for side in ("peer", "ours")]
            lines.append(f"| {title} | {' | '.join(cells)} |")
            if "tenfold" in sides:
                peak = sides["tenfold"]["gibibytes"]
                notes.append(f"{title}, ten times the work: {ratios['tenfold']}, {peak:.1f} GiB.")
            if "help" in sides:
                theirs, ours = (_time(sides[f"many_{side}"]) for side in ("peer", "ours"))
                notes.append(f"Tiling ten times the scenes: the peer {theirs} s, ours {ours} s.")
                help_time, scoring = (_time(sides[name]) for name in ("help", "evaluate"))
                notes.append(f"`--help`: {help_time} s. `evaluate`: {scoring} s.")
    for count, result in results.get("Crowds", {}).items():
        taken = f"{_time(result)} s, {result['gibibytes']:.2f} GiB"
        notes.append(f"RoI Transformer's step with {count} objects a tile: {taken}.")
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} cores of {cpu[1] if cpu else platform.machine()}"
    notes.append(f"On {cores}. Times are medians, with half their range.")
    return "\n".join([*lines, "", *(f"- {note}" for note in notes)]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hrsc", type=Path)
    parser.add_argument("dota", type=Path, help="with val/ and results/val_full/Task1_*.txt")
    parser.add_argument("--out", type=Path, default="work_dirs/bench")
    parser.add_argument("--only", nargs="+", default=[""], help="measure again rows with this text")
    args = parser.parse_args()
    hrsc, dota, folder = args.hrsc.resolve(), args.dota.resolve(), args.out.resolve()
    # In a process of its own, since a child's peak memory starts from its parent's.
    subprocess.run([sys.executable, HERE / "inputs.py", hrsc, dota, folder], check=True)

    jobs: dict[str, Any] = {row.title: lambda row=row: measure(row, folder) for row in ROWS}
    jobs["Tiling"] = lambda: measure_commands(dota, folder)
    jobs["Crowds"] = lambda: {
        f"{n:,}": run(folder, "ours", "train", f"crowd{n}", "auto", 1) for n in (20, 2000)
    }
    stored = folder / "results.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    for title, job in jobs.items():
        if any(text in title for text in args.only):
            print(f"{title}...", file=sys.stderr, flush=True)
            results[title] = job()
            stored.write_text(json.dumps(results, indent=1))
            (folder / "table.md").write_text(table(results), encoding="utf-8")
    print(table(results))


if __name__ == "__main__":
    main()
