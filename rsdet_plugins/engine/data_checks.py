"""Checks of a config's data that take seconds and need no model."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS

from rsdet_plugins.datasets.base import OrientedDataset
from rsdet_plugins.engine.config import dataset_configs
from rsdet_plugins.errors import InputError
from rsdet_plugins.scenes.grid import locate_tile

logger = logging.getLogger("rsdet")


def peek_datasets(cfg: Config, loader: str) -> list[Any]:
    """A loader's datasets, not yet loaded or tiled."""
    lazy = dict(lazy_init=True, pipeline=[], _scope_=cfg.get("default_scope"))
    return [DATASETS.build({**dataset, **lazy}) for dataset in dataset_configs(cfg.get(loader))]


def _scene_identities(datasets: Sequence[Any]) -> Mapping[tuple[str, int], str]:
    """What tells scenes apart: a tile's scene name, or a whole image's name and file size."""
    identities = {}
    for dataset in datasets:
        if isinstance(dataset, OrientedDataset):
            for name, path in dataset.source_images().items():
                scene = locate_tile(name).scene
                identities[scene, path.stat().st_size if scene == name else 0] = scene
    return identities


def shared_scenes(first: Sequence[Any], second: Sequence[Any]) -> list[str]:
    ours, theirs = _scene_identities(first), _scene_identities(second)
    return sorted(ours[key] for key in ours.keys() & theirs.keys())


def check_validation_is_held_out(train: Sequence[Any], val: Sequence[Any]) -> None:
    if shared := shared_scenes(train, val):
        raise InputError(
            f"{len(shared)} validation scenes ({shared[0]}, ...) are also training scenes. Use "
            "--split train --val-split val, or --val-split none."
        )


def warn_of_training_scenes(cfg: Config, test: Sequence[Any]) -> None:
    _scene_identities(test)  # a wrong test path is an error
    try:
        shared = shared_scenes(peek_datasets(cfg, "train_dataloader"), test)
    except InputError:  # testing needs no training data
        return
    if shared:
        logger.warning(
            f"{len(shared)} of these scenes are in the config's training split. If the checkpoint "
            "was trained on them, its score here says little."
        )
