"""Times us beside stock MMRotate and Ultralytics on one GPU, in one run and with no network.

It prints two tables: the peers as users run them, and the peers tuned by their own options. Each
job's log is kept in the folder. With BENCH_PROFILE=1, a log also lists the slowest kernels.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch
from clock import FOLDER, ON_GPU

MSRS, FAST = "msrs-detr_500e_hrsc", "msrs-detr-obb_fast_hrsc"
_COPIES = 6  # of each tile, so that an epoch outlasts the timing
_PATIENCE_S = 420


class Jobs(NamedTuple):
    """Each is a side's name and the arguments of its script, or "" where there is no such job."""

    ours: str  # with CUDA graphs and Triton kernels
    eager: str  # with neither
    compiled: str
    peer: str
    tuned_peer: str


class Row(NamedTuple):
    """One line of the tables."""

    title: str
    ours: str
    peer: str = ""
    has_variants: bool = True

    def jobs(self, compile: bool) -> Jobs:
        """With `compile`, also the jobs that run torch.compile."""
        tuned_peer = ""
        if self.peer.startswith("stock"):
            tuned_peer = f"{self.peer} tuned"
        elif self.peer and compile:  # Ultralytics has no other option left
            tuned_peer = f"{self.peer} compile"
        compiled = f"{self.ours} compile" if compile and self.has_variants else ""
        eager = f"{self.ours} eager" if self.has_variants else ""
        return Jobs(self.ours, eager, compiled, self.peer and f"{self.peer} default", tuned_peer)


ROWS = [
    Row("RoI Transformer step, 2 x 1024 px", "ours train roi-trans", "stock train roi-trans"),
    Row(
        "RoI Transformer, one 1024 px image",
        "ours predict roi-trans 1024",
        "stock predict roi-trans 1024",
    ),
    Row("RSDB-Net step, 2 x 1024 px", "ours train rsdb-net", "stock train rsdb-net"),
    Row("RSDB-Net, one 1024 px image", "ours predict rsdb-net 1024", "stock predict rsdb-net 1024"),
    Row("RSDB-Net, one 512 px image", "ours predict rsdb-net_512 512", has_variants=False),
    Row(f"`{MSRS}` step, 8 x 640 px", f"ours train {MSRS}"),
    Row("The same with one loader worker", f"ours train {MSRS} one_worker", has_variants=False),
    Row(
        "The same with one worker, augmenting on the GPU",
        f"ours train {MSRS} augment_on_device",
        has_variants=False,
    ),
    Row(
        f"`{FAST}` step, 8 x 448 px; YOLO26s-obb",
        f"ours train {FAST}",
        "yolo train yolo26s-obb 448",
    ),
    Row(
        "MSRS-DETR, one 640 px image; RT-DETR-L",
        f"ours predict {MSRS} 640",
        "yolo predict rtdetr-l 640",
    ),
    Row("MSRS-DETR, 32 such images", f"ours predict_batch {MSRS} 640 32", has_variants=False),
    Row(
        "`ships-nano`, one 512 px image; YOLO26n-obb",
        "ours predict ships-nano 512",
        "yolo predict yolo26n-obb 512",
    ),
    Row(
        "`ships-nano`, 100 windows of a scene in memory",
        "ours scene ships-nano 8",
        has_variants=False,
    ),
    Row(f"`{MSRS}` epoch with validation", f"ours whole_run {MSRS}", has_variants=False),
    Row("RSDB-Net, 2,000 objects a tile", "ours crowded rsdb-net_1x_dota", has_variants=False),
    Row(
        "Oriented MSRS-DETR, 2,000 objects a tile",
        "ours crowded msrs-detr-obb_fast_dota",
        has_variants=False,
    ),
]


def _log(job: str) -> Path:
    return FOLDER / "logs" / f"{job.replace(' ', '_')}.txt"


def _start(job: str) -> subprocess.Popen:
    script, *words = job.split()
    command = [
        sys.executable,
        str(Path(__file__).with_name(f"{script.removesuffix('s')}_jobs.py")),
        *words,
    ]
    with _log(job).open("w") as log:
        return subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)


def prepare(hrsc: Path, dota: Path, with_stock: bool) -> None:
    """Tiles, untrained models and stock's ops, unless the folder has them."""
    (FOLDER / "logs").mkdir(parents=True, exist_ok=True)
    jobs = []
    if not (FOLDER / "hrsc").exists():
        (FOLDER / "hrsc").symlink_to(hrsc.absolute())
    for name in ("roi-trans", "rsdb-net", "rsdb-net_512", MSRS):
        if not (FOLDER / f"{name}.py").exists():
            jobs.append(f"ours prepare {name}")
    processes = {job: _start(job) for job in jobs + ["stock build"] * with_stock}
    if not (FOLDER / "tiles").exists():
        once = FOLDER / "tiles_once"
        subprocess.run(
            [sys.executable, "-m", "rsdet_plugins", "split", dota / "val", once], check=True
        )
        for part in ("images", "annfiles"):
            (FOLDER / "tiles" / part).mkdir(parents=True)
            for file in (once / part).iterdir():
                for copy in range(_COPIES):
                    os.link(file, FOLDER / "tiles" / part / f"{copy}{file.name}")
        shutil.rmtree(once)
    for job, process in processes.items():
        if process.wait():
            sys.exit(f"'{job}' failed; see {_log(job)}")


def run_together(jobs: list[str]) -> None:
    """Starts the jobs, and lets them take their turns once all have started up."""
    for marker in (*FOLDER.glob("ready_*"), *FOLDER.glob("go")):
        marker.unlink()
    processes, deadline = list(map(_start, jobs)), time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline and any(
        process.poll() is None and not (FOLDER / f"ready_{process.pid}").exists()
        for process in processes
    ):
        time.sleep(0.2)
    (FOLDER / "go").touch()
    for process in processes:
        try:
            process.wait(_PATIENCE_S)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, 9)


def result_of(job: str) -> dict[str, float]:
    lines = _log(job).read_text().splitlines() if job and _log(job).exists() else []
    rows = [line.partition("RESULT ")[2] for line in lines if "RESULT {" in line]
    return json.loads(rows[0]) if rows else {}


def _time(job: str) -> str:
    if milliseconds := result_of(job).get("ms"):
        return f"{milliseconds:.1f}"
    return "failed" if job and _log(job).exists() else ""


def _ratio(peer: str, ours: str) -> str:
    peer_ms, our_ms = (result_of(job).get("ms") for job in (peer, ours))
    return f"{peer_ms / our_ms:.1f}x" if peer_ms and our_ms else ""


def _print_table(header: list[str], lines: list[list[str]]) -> None:
    print()
    for cells in (header, ["---", *["--:"] * (len(header) - 1)], *lines):
        print(f"| {' | '.join(cells)} |")


def print_tables(rows: list[Row], compile: bool) -> None:
    print(f"\nOn {torch.cuda.get_device_name() if ON_GPU else 'a CPU, as a rehearsal'}, in ms")
    usual, tuned = [], []
    for row in rows:
        ours, eager, compiled, peer, tuned_peer = row.jobs(compile)
        facts, title = result_of(ours), row.title
        if "steps_ms" in facts:
            title += f" ({facts['steps_ms']:.0f} in steps)"
        costs = f"{facts.get('gb', 0):.1f}", f"{facts.get('warm_up_s', 0):.0f}"
        usual.append([title, _time(peer), _time(eager), _time(ours), _ratio(peer, ours), *costs])
        if compiled or tuned_peer:
            times = _time(tuned_peer), _time(ours), _ratio(tuned_peer, ours), _time(compiled)
            tuned.append([title, *times])
    _print_table(["Work", "Peer", "Ours, eager", "Ours", "Ratio", "GB", "Warm-up, s"], usual)
    _print_table(["Work", "Tuned peer", "Ours", "Ratio", "Ours with `--compile`"], tuned)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hrsc", type=Path, help="HRSC2016")
    parser.add_argument("dota", type=Path, help="a DOTA folder with a few scenes in val")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="jobs whose words hold one of these"
    )
    parser.add_argument(
        "--compile", action="store_true", help="also time torch.compile on each side"
    )
    parser.add_argument("--at-once", type=int, default=12, help="jobs in memory together (12)")
    args = parser.parse_args()
    jobs = [job for row in ROWS for job in row.jobs(args.compile) if job]
    jobs = [job for job in jobs if any(text in job for text in args.only)]
    prepare(args.hrsc, args.dota, with_stock=any(job.startswith("stock") for job in jobs))
    jobs.sort(key=lambda job: job.endswith("compile"))
    for start in range(0, len(jobs), args.at_once):
        run_together(jobs[start : start + args.at_once])
    print_tables([row for row in ROWS if set(row.jobs(args.compile)) & set(jobs)], args.compile)
    sys.exit(not all(map(result_of, jobs)))


if __name__ == "__main__":
    main()
