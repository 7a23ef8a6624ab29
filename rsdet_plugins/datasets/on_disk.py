"""The dataset that every label format shares: one split of a folder, whole or in tiles."""

import logging
from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rsdet_plugins.compat.stock_names import ReplacesStock, stock_instead
from rsdet_plugins.datasets.base import OrientedDataset, is_local_backend
from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.images import source_files
from rsdet_plugins.formats.records import Objects
from rsdet_plugins.formats.splits import DatasetFolder, Samples, has_labels
from rsdet_plugins.geo.resolution import usual_gsd
from rsdet_plugins.tiling.cache import cached_tiles
from rsdet_plugins.tiling.grid import Tiling

logger = logging.getLogger("rsdet")


class FolderDataset(OrientedDataset):
    """One split of the dataset in `data_root`. A subclass says how to open its format.

    The classes are the data's own, or those of them that `metainfo.classes` names. Without `gsd`,
    the resolution is the one that the images or their labels state, if they do. In test mode,
    `metainfo.subsets` lists the scenes of each part that is also scored by itself.

    Args:
        split: The name of the split; see `DatasetFolder.open`.
        tiling: The `size`, `gap` and `rates` by which scenes are cut into tiles on first use.
            Without it, images go to the model whole.
    """

    def __init__(
        self,
        split: str | None = None,
        tiling: Mapping[str, Any] | None = None,
        lazy_init: bool = False,
        **kwargs: Any,
    ) -> None:
        self.split = split
        self.tiling = None if tiling is None else Tiling(**tiling)
        super().__init__(lazy_init=True, **kwargs)
        self._chosen_classes: tuple[str, ...] | None = self._metainfo.get("classes")
        # MMDetection builds a lazy dataset for its palette, also on machines without the data.
        if not lazy_init or self.root.is_dir():
            self._metainfo["classes"] = self._choose_classes()
        if not lazy_init:
            self.full_init()

    @abstractmethod
    def _open(self) -> DatasetFolder:
        """Open `self.root` in this dataset's format."""

    @property
    def root(self) -> Path:
        """`data_root` as a path."""
        return Path(self.data_root or "").expanduser()

    @cached_property
    def folder(self) -> DatasetFolder:
        """The opened folder, which knows its splits and classes."""
        return self._open()

    @property
    def samples(self) -> Samples:
        """This split's images and how to read their labels, by name."""
        return self.folder.open(self.split or "train")

    def __getstate__(self) -> dict[str, Any]:
        """For spawned workers. `folder` holds functions, and is quick to open again."""
        return {name: value for name, value in vars(self).items() if name != "folder"}

    def _stock_path(self, path: str | None) -> Path | None:
        """A stock `ann_file` or `data_prefix` entry, which MMEngine has joined to `data_root`."""
        is_given = path and Path(path).expanduser() != self.root
        return Path(path).expanduser() if path and is_given else None

    def _choose_classes(self) -> tuple[str, ...]:
        known = self.folder.classes
        if self._chosen_classes is None:
            if not known:
                raise InputError(f"{self.root}: no labels there to take classes from.")
            return known
        allowed = {name.lower() for name in (*known, *self.folder.read_spare_classes())}
        for name in self._chosen_classes:
            if name.lower() not in allowed:
                raise InputError(f"{self.root} has no class {name!r}. It has {', '.join(known)}.")
        return self._chosen_classes

    def source_images(self) -> list[Path]:
        return [sample.image for sample in self.samples.values()]

    def source_files(self) -> list[Path]:
        files = [*self.folder.index_files]
        for sample in self.samples.values():
            files += source_files(sample.image)
            files += filter(None, (sample.label_file, sample.scene_label_file))
        return list(dict.fromkeys(files))

    def has_labels(self) -> bool:
        return has_labels(self.samples)

    def _read_labels(self) -> dict[str, Objects]:
        """Each labelled image's objects of this dataset's classes, spelt as those are."""
        spelling = {name.lower(): name for name in self._metainfo["classes"]}
        labels = {}
        for image, sample in self.samples.items():
            if sample.read_objects:
                objects = sample.read_objects()
                names = np.array([spelling.get(name.lower(), "") for name in objects.names], str)
                labels[image] = replace(objects, names=names)[names != ""]
        return labels

    def _describe_scenes(self, labels: Mapping[str, Objects]) -> None:
        self._add_scenes({name: str(sample.image) for name, sample in self.samples.items()}, labels)

    def _active_tiling(self) -> Tiling | None:
        return self.tiling

    def load_data_list(self) -> list[dict[str, Any]]:
        images = {name: sample.image for name, sample in self.samples.items()}
        self._metainfo["classes"] = self._choose_classes()
        # All labels are read, and so checked, before any image is.
        labels = self._read_labels()
        if self.test_mode:
            self._describe_scenes(labels)
            self._metainfo["subsets"] = self.folder.subsets(self.split or "train")
        elif bare := [image for name, image in images.items() if name not in labels]:
            raise InputError(
                f"{bare[0].parent}: no labels to train on. Expected {self.folder.expected_labels}."
            )
        if tiling := self._active_tiling():
            # A tile is saved in 8 bits, so it must be stretched as the pipeline would stretch it.
            is_radar = any(getattr(step, "is_radar", False) for step in self.pipeline.transforms)
            tiles = cached_tiles(images, labels, tiling, is_radar)
            data_list = [self._sample(tile.name, tile.image, tile.objects) for tile in tiles]
        else:
            sizes = self._verified_sizes(list(images.values()))
            data_list = [
                self._sample(name, image, labels.get(name, Objects.of()))
                | {"width": width, "height": height}
                for (name, image), (width, height) in zip(images.items(), sizes, strict=True)
            ]
        if self.gsd is None and not self.test_mode:
            self.gsd = usual_gsd(list(self.samples.values()))
        return data_list


class StockNamedDataset(ReplacesStock, FolderDataset):
    """A dataset that has a stock dataset's name, and also takes that one's arguments."""

    @classmethod
    def stock_only_feature(cls, arguments: Mapping[str, Any]) -> str | None:
        prefixes = (arguments.get("data_prefix") or {}).values()
        paths = [arguments.get("data_root"), arguments.get("ann_file"), *prefixes]
        has_url = any("://" in str(path) for path in paths)
        if has_url or not is_local_backend(arguments.get("backend_args")):
            return "remote storage"
        return None

    def full_init(self) -> None:
        """A lazy dataset meets its files only now, so the stock class may have to read them."""
        try:
            super().full_init()
        except InputError as objection:
            if self.stock_arguments is None:
                raise
            arguments = {**self.stock_arguments, "lazy_init": False}
            self.__dict__.update(vars(stock_instead(self.stock_class, arguments, objection)))

    def _handle_no_objects(self) -> None:
        if self.split or (self.filter_cfg or {}).get("filter_empty_gt"):
            super()._handle_no_objects()
        else:  # stock configs add background images as a dataset of their own
            logger.warning(f"{self.ann_file}: these training labels have no object.")


def stock_only_xml_feature(arguments: Mapping[str, Any], classes: Collection[str]) -> str | None:
    """As `stock_only_feature`, for what MMRotate's two readers of XML labels share.

    Args:
        classes: The names, in lower case, that our reader knows.
    """
    filters = arguments.get("filter_cfg") or {}
    if filters.get("min_size") or filters.get("bbox_min_size"):
        return "filters by size"
    chosen = (arguments.get("metainfo") or {}).get("classes") or ()
    if not {name.lower() for name in chosen} <= set(classes):
        return "other classes"
    return None
