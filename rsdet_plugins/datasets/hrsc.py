"""HRSC2016, as downloaded."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from mmrotate.registry import DATASETS

from rsdet_plugins.datasets.base import OrientedDataset
from rsdet_plugins.errors import InputError
from rsdet_plugins.formats import hrsc
from rsdet_plugins.scenes.verifying import verify_images

logger = logging.getLogger("rsdet")


@DATASETS.register_module(force=True)
class HRSCDataset(OrientedDataset):
    """One `split` of `data_root`, or the images that the stock `ann_file` lists.

    `level` 1 has one class, 2 adds four kinds of ship, and 3 (the stock `classwise`) has all 31.
    """

    def __init__(
        self,
        split: str | None = None,
        level: int = 1,
        classwise: bool = False,
        metainfo: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.split, self.level = split, 3 if classwise else level
        known = hrsc.class_names(self.level)
        metainfo = {"classes": known, **(metainfo or {})}
        if unknown := set(metainfo["classes"]) - set(known):
            raise InputError(f"HRSC2016's level {self.level} has no class {min(unknown)!r}.")
        super().__init__(metainfo=metainfo, **kwargs)

    @cached_property
    def files(self) -> dict[str, tuple[Path, Path]]:
        return hrsc.find_samples(
            Path(self.data_root).expanduser(), self.split or Path(self.ann_file)
        )

    def source_images(self) -> list[Path]:
        return [image for image, _ in self.files.values()]

    def load_data_list(self) -> list[dict[str, Any]]:
        samples, truth = [], {}
        for name, (image, label_file) in self.files.items():
            width, height, objects = hrsc.read_annotation(label_file, self.level)
            truth[name] = objects[np.isin(objects.names, self._metainfo["classes"])]
            samples.append(
                {**self._sample(name, image, truth[name]), "width": width, "height": height}
            )
        verify_images(self.source_images())
        if self.level > 1 and all((objects.names == "ship").all() for objects in truth.values()):
            logger.warning(f"{self.data_root}: these labels have no class finer than 'ship'.")
        if self.test_mode:
            scenes = {name: str(image) for name, (image, _) in self.files.items()}
            self._metainfo.update(scenes=scenes, truth=truth)
        return samples
