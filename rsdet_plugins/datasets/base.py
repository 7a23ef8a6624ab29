"""What the oriented datasets share."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from mmengine.dataset import BaseDataset

from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.records import Objects
from rsdet_plugins.geometry.polygons import polygon_areas


class OrientedDataset(BaseDataset, ABC):
    """Samples with quadrilateral boxes.

    In test mode, `metainfo` also gives the metric `scenes` (each name's image, or None if there are
    only tiles) and `truth` (each labelled scene's objects). Training uses difficult objects too,
    unless their flag is above `diff_thr`.
    """

    def __init__(self, diff_thr: int = 100, backend_args: None = None, **kwargs: Any) -> None:
        if backend_args is not None:
            raise InputError("Datasets are read from local folders; set backend_args=None.")
        self.diff_thr = diff_thr
        super().__init__(**kwargs)

    @abstractmethod
    def source_images(self) -> list[Path]:
        """The images as the user has them, before any tiling. Works under `lazy_init`."""

    def has_labels(self) -> bool:
        """Whether there is anything to score by. Works under `lazy_init`."""
        return True

    def _sample(self, name: str, image: Path, objects: Objects) -> dict[str, Any]:
        label_of = {name: label for label, name in enumerate(self._metainfo["classes"])}
        objects = objects[polygon_areas(objects.polygons) > 0]  # a line has no box to learn
        rows = zip(objects.polygons.tolist(), objects.names, objects.difficult, strict=True)
        instances = [
            {
                "bbox": polygon,
                "bbox_label": label_of[name],
                "ignore_flag": int(flag > self.diff_thr),
            }
            for polygon, name, flag in rows
        ]
        return {
            "img_id": name,
            "file_name": image.name,
            "img_path": str(image),
            "instances": instances,
        }

    def filter_data(self) -> list[dict[str, Any]]:
        if self.test_mode:
            return self.data_list
        with_objects = [sample for sample in self.data_list if sample["instances"]]
        if not with_objects:
            classes = ", ".join(self._metainfo["classes"])
            raise InputError(f"{self.data_root}: the training labels have no object of {classes}.")
        return with_objects if (self.filter_cfg or {}).get("filter_empty_gt") else self.data_list

    def get_cat_ids(self, idx: int) -> list[int]:
        return [instance["bbox_label"] for instance in self.get_data_info(idx)["instances"]]
