"""The processor time that a loader's worker spends on a batch, with and without the pixel work."""

import argparse
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.registry import init_default_scope
from torch.utils.data import DataLoader, Dataset

from rsdet_plugins.engine.config import load_config
from rsdet_plugins.engine.device_augmenting import planning_dataset
from rsdet_plugins.engine.packing import PackingCollate
from rsdet_plugins.engine.runner import Runner

CONFIGS = ("msrs-detr_500e_hrsc", "msrs-detr-obb_fast_hrsc")


def milliseconds(loader: DataLoader, dataset: Dataset) -> float:
    """The median over an epoch's batches, up to the point where one leaves its worker."""
    collate, times = PackingCollate(loader.collate_fn), []
    for indices in loader.batch_sampler or ():
        began = time.process_time()
        collate([dataset[index] for index in indices])
        times.append(time.process_time() - began)
    return 1000 * float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hrsc", type=Path, help="HRSC2016")
    args = parser.parse_args()
    init_default_scope("mmrotate")
    cv2.setNumThreads(0)  # as in a worker
    torch.set_num_threads(1)
    print("| Config | Augmenting in the worker, ms | On the device, ms |\n|---|--:|--:|")
    for name in CONFIGS:
        cfg = load_config(name, {"train_dataloader.num_workers": 0}, str(args.hrsc))
        loader: Any = Runner.build_dataloader(cfg.train_dataloader, seed=0)
        loader.dataset.keep_in_memory()
        times = (milliseconds(loader, data) for data in (loader.dataset, planning_dataset(loader)))
        print(f"| `{name}` |", *(f"{value:.1f} |" for value in times))


if __name__ == "__main__":
    main()
