"""A config's dataset, opened to be looked at rather than trained on."""

import copy
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS, DefaultScope

import rsdet_plugins.register  # noqa: F401
from rsdet_plugins.compat.stock_names import strict_checks
from rsdet_plugins.datasets.base import OrientedDataset
from rsdet_plugins.engine.config import dataset_configs
from rsdet_plugins.errors import InputError


def open_dataset(cfg: Config, loader: str, split: str | None, **changes: Any) -> Any:
    """Build the first dataset of a loader, on another `split` if one is given."""
    options = copy.deepcopy(dict(dataset_configs(cfg[loader])[0]))
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")), strict_checks():
        dataset = DATASETS.build(options | changes | ({"split": split} if split else {}))
    if not isinstance(dataset, OrientedDataset):
        raise InputError(f"{type(dataset).__name__} is not one of rsdet's datasets.")
    return dataset


def open_scenes(cfg: Config, loader: str, split: str | None) -> dict[str, Any]:
    """The `classes`, each scene's image in `scenes`, and its objects in `truth`. Tiles nothing."""
    untiled = {"tiling": None} if "tiling" in dataset_configs(cfg[loader])[0] else {}
    meta = open_dataset(cfg, loader, split, test_mode=True, pipeline=[], **untiled).metainfo
    if not any(map(len, meta["truth"].values())):
        raise InputError("These images have no labelled objects. Choose another --split.")
    if not all(meta["scenes"].values()):
        raise InputError("This needs whole scenes, and the data has only their tiles.")
    return meta
