"""Checks of a config's data that take seconds and need no model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS

from rsdet_plugins.compat.stock_names import strict_checks
from rsdet_plugins.datasets.base import OrientedDataset, unwrapped
from rsdet_plugins.engine.config import dataset_configs
from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.duplicates import copies_of
from rsdet_plugins.tiling.grid import is_tile_name, locate_tile


def peek_datasets(cfg: Config, loader: str) -> list[Any]:
    """Return the datasets of a loader such as "train_dataloader", found but not loaded or tiled."""
    lazy = dict(lazy_init=True, pipeline=[], _scope_=cfg.get("default_scope"))
    configs = dataset_configs(cfg.get(loader))
    with strict_checks():
        datasets = [DATASETS.build({**dataset, **lazy}) for dataset in configs]
    _images(datasets)  # a lazy dataset does not yet mind a missing folder
    return datasets


def _images(datasets: Sequence[Any]) -> list[Path]:
    ours = [dataset for dataset in datasets if isinstance(dataset, OrientedDataset)]
    return [path for dataset in ours for path in dataset.source_images()]


def scene_names(dataset: Any) -> set[str]:
    """Return the names of the scenes that a dataset, or those that it wraps, show."""
    return {locate_tile(path.stem).scene for path in _images(unwrapped(dataset))}


def usual_scale(dataset: Any) -> dict[str, Any]:
    """Return the training images' `image_side` (px) and `gsd` (m a pixel), or None for each."""
    first = unwrapped(dataset)[0]
    return {key: getattr(first, key, None) for key in ("image_side", "gsd")}


def _shared_scenes(train: Sequence[Path], held_out: Sequence[Path]) -> list[str]:
    """Whole images are compared by content, whatever their names; tiles by their scene's name."""
    train_scenes = {locate_tile(path.stem).scene for path in train}
    tiled_scenes = {locate_tile(path.stem).scene for path in train if is_tile_name(path.stem)}
    shared = set()
    for path in held_out:
        scene = locate_tile(path.stem).scene
        if scene in (train_scenes if is_tile_name(path.stem) else tiled_scenes):
            shared.add(scene)
    # Tiles of open sea or of padding may well be equal.
    whole = [path for path in held_out if not is_tile_name(path.stem)]
    return sorted(shared | {path.stem for path in copies_of(train, whole)})


def check_held_out(
    cfg: Config, train: Sequence[Any], val: Sequence[Any], will_test: bool = False
) -> None:
    """Refuse to train on images that the config validates or tests on.

    Args:
        train: The training datasets, from `peek_datasets`.
        val: The validation datasets.
        will_test: Whether the run goes on to score the test set, which must then be a real one.
    """
    train_images = _images(train)
    if shared := _shared_scenes(train_images, _images(val)):
        raise InputError(
            f"{len(shared)} validation scenes ({shared[0]}, ...) are also training scenes. Train "
            "on the split train and validate on val, or on train-rest and holdout, or turn "
            "validation off (--val-split none), or else pass --allow-overlap."
        )
    try:
        test_images = _images(peek_datasets(cfg, "test_dataloader"))
    except InputError:
        if will_test:
            raise
        return  # training needs no test set
    if test_images == train_images:  # one folder stands for every split
        if will_test and train_images:
            raise InputError(
                f"{train_images[0].parent}: these images would be both trained and scored on. Give "
                "the data a train and a val folder, or train on the split train-rest and score "
                "on holdout."
            )
    elif shared := _shared_scenes(train_images, test_images):
        raise InputError(
            f"{len(shared)} test scenes ({shared[0]}, ...) are also training scenes. Remove them "
            "from one of the two, or pass --allow-overlap."
        )


def check_labelled(datasets: Sequence[Any], remedy: str) -> None:
    """Refuse datasets without labels to score by. `remedy` ends the message."""
    for dataset in datasets:
        if isinstance(dataset, OrientedDataset) and not dataset.has_labels():
            raise InputError(
                f"{dataset.source_images()[0].parent}: no labels to score by. {remedy}"
            )


def common_classes(datasets: Sequence[Any]) -> tuple[str, ...]:
    """Return the classes of these datasets, which must all have the same."""
    first, *others = (tuple(dataset.metainfo["classes"]) for dataset in datasets)
    for classes in others:
        if classes != first:
            raise InputError(
                f"One dataset has the classes {', '.join(first)} and another {', '.join(classes)}. "
                "Set the same classes or level on train_dataloader and test_dataloader."
            )
    return first
