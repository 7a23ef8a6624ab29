"""Several datasets as one, each drawn as often as its weight says."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from mmengine.registry import DATASETS

from rsdet_plugins.datasets.augmenting import RandomWarp
from rsdet_plugins.datasets.base import OrientedDataset
from rsdet_plugins.datasets.coarse import ForSources
from rsdet_plugins.datasets.unlabelled import PER_IMAGE, PackPartlyLabelled
from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import parsing
from rsdet_plugins.tiling.grid import locate_tile

Sample = dict[str, Any]
_WARP_KEYS = ("zoom", "focus", "turn", "whole_from")


@dataclass(frozen=True)
class Source:
    """One dataset of a mixture.

    Attributes:
        dataset: Its config, without a pipeline. Its `data_root` is relative to the mixture's.
        weight: How often it is drawn, relative to the other sources. With 0 it is left out.
        images: Which of its images to use: "all", "with_objects" or "without_objects".
        unlabelled_below: Objects shorter than this many of its pixels may lack labels, so a
            DETR's short predictions are not taught to be background there.
        warp: Its own `zoom`, `focus`, `turn` or `whole_from` for `RandomWarp`.
        false_alarms: A JSON file of images' names, each with a list of [x, y] where a model was
            wrong. Only those images are drawn, and `focus` shows those places.
    """

    dataset: Mapping[str, Any]
    weight: float = 1
    images: Literal["all", "with_objects", "without_objects"] = "all"
    unlabelled_below: float = 0
    warp: Mapping[str, Any] = field(default_factory=dict)
    false_alarms: str | None = None

    @classmethod
    def of(cls, name: str, config: Mapping[str, Any]) -> "Source":
        """Checks the config of the source that is called `name`."""
        keys = [entry.name for entry in fields(cls)]
        if "dataset" not in config or config.keys() - set(keys):
            raise InputError(
                f"The source {name} has the keys {', '.join(config)}. It takes dataset, and any "
                f"of {', '.join(keys[1:])}."
            )
        source = cls(**config)
        for key in ("weight", "unlabelled_below"):
            value = getattr(source, key)
            if not isinstance(value, int | float) or not 0 <= value < np.inf:
                raise InputError(f"The {key} of the source {name} must be 0 or more: {value!r}.")
        if source.images not in ("all", "with_objects", "without_objects"):
            raise InputError(
                f"The source {name} has images={source.images!r}; use all, with_objects or "
                "without_objects."
            )
        if source.warp.keys() - set(_WARP_KEYS):
            raise InputError(f"The warp of the source {name} takes only {', '.join(_WARP_KEYS)}.")
        return source

    def samples(self, dataset: OrientedDataset) -> list[Sample]:
        """The chosen samples of the built dataset, each with this source's settings."""
        dataset.full_init()
        samples = [dataset.get_data_info(index) for index in range(len(dataset))]
        if self.images != "all":
            wants_objects = self.images == "with_objects"
            samples = [sample for sample in samples if bool(sample["instances"]) == wants_objects]
        if self.false_alarms:
            places = read_false_alarms(Path(self.false_alarms).expanduser())
            samples = [
                sample | dict(focus_points=places[sample["img_id"]])
                for sample in samples
                if len(places.get(sample["img_id"], ()))
            ]
        settings = {"warp": dict(self.warp), PER_IMAGE: self.unlabelled_below}
        return [sample | settings for sample in samples]


def read_false_alarms(path: Path) -> dict[str, np.ndarray]:
    """For each image's name, the (N, 2) places in its pixels where a model raised a false alarm."""
    with parsing(path, "a JSON file of image names, each with a list of [x, y]"):
        places = json.loads(path.read_bytes())
        return {
            name: np.asarray_chkfinite(xy, float).reshape(len(xy), 2) for name, xy in places.items()
        }


@DATASETS.register_module()
class MixedDataset(OrientedDataset):
    """Trains on several datasets at once. One pipeline serves all, so mosaics mix them too.

    In test mode it holds each image of each source once.

    Args:
        sources: For each name, the arguments of a `Source`. All must have the same classes.
        data_root: The folder that holds the sources' folders.
        split: The split of each source that does not name its own.
        samples_per_epoch: How many samples make an epoch; by default, as many as there are images.
    """

    def __init__(
        self,
        sources: Mapping[str, Mapping[str, Any]],
        split: str = "train",
        samples_per_epoch: int | None = None,
        lazy_init: bool = False,
        **kwargs: Any,
    ) -> None:
        checked = {name: Source.of(name, config) for name, config in sources.items()}
        self.sources = {name: source for name, source in checked.items() if source.weight}
        if not self.sources:
            raise InputError("A MixedDataset needs a source with a weight above 0.")
        self.split = split
        self.samples_per_epoch = samples_per_epoch
        super().__init__(lazy_init=True, **kwargs)
        self._metainfo["classes"] = self._common_classes()
        self._check_pipeline(sources.keys())
        if not lazy_init:
            self.full_init()

    @cached_property
    def members(self) -> dict[str, OrientedDataset]:
        """Each source's dataset, not yet loaded."""
        members = {}
        for name, source in self.sources.items():
            config = {"split": self.split, "horizontal": self.horizontal, **source.dataset}
            folder = Path(config.get("data_root", "")).expanduser()
            config["data_root"] = str(Path(self.data_root or "").expanduser() / folder)
            if "classes" in self._metainfo:
                config.setdefault("metainfo", dict(classes=self._metainfo["classes"]))
            config.update(test_mode=self.test_mode, lazy_init=True, _scope_="mmrotate")
            members[name] = DATASETS.build(config)
        return members

    def _common_classes(self) -> tuple[str, ...]:
        classes = {name: tuple(data.metainfo["classes"]) for name, data in self.members.items()}
        if len(set(classes.values())) > 1:
            listed = "; ".join(f"{name} has {', '.join(names)}" for name, names in classes.items())
            raise InputError(
                f"The sources' classes differ: {listed}. Name those to train on in the mixture's "
                "metainfo=dict(classes=[...])."
            )
        return next(iter(classes.values()))

    def _check_pipeline(self, names: Collection[str]) -> None:
        """A setting that no step reads would be lost without a sign."""
        steps = self.pipeline.transforms
        if self.test_mode or not steps:
            return
        packs = any(isinstance(step, PackPartlyLabelled) for step in steps)
        warps = [step for step in steps if isinstance(step, RandomWarp)]
        for step in (step for warp in warps for step in warp.each_part.transforms):
            if isinstance(step, ForSources) and (unknown := set(step.sources) - set(names)):
                raise InputError(
                    f"{type(step).__name__} names the source {min(unknown)}. There are "
                    f"{', '.join(names)}."
                )
        for name, source in self.sources.items():
            if source.unlabelled_below and not packs:
                raise InputError(
                    f"The source {name} sets unlabelled_below, so the pipeline must end with "
                    "PackPartlyLabelled."
                )
            if source.warp and not warps:
                raise InputError(f"The source {name} sets warp, which needs RandomWarp.")

    def source_images(self) -> list[Path]:
        images = [path for dataset in self.members.values() for path in dataset.source_images()]
        return list(dict.fromkeys(images))

    def source_files(self) -> list[Path]:
        files = [path for dataset in self.members.values() for path in dataset.source_files()]
        mined = [source.false_alarms for source in self.sources.values()]
        return list(dict.fromkeys([*files, *(Path(name).expanduser() for name in mined if name)]))

    def has_labels(self) -> bool:
        return all(dataset.has_labels() for dataset in self.members.values())

    def load_data_list(self) -> list[Sample]:
        samples: list[Sample] = []
        for name, source in self.sources.items():
            own = source.samples(self.members[name])
            if not own:
                raise InputError(f"The source {name} has no image that its settings allow.")
            if self.test_mode:
                self._add_scenes_of(name, own)
            # An image is drawn once for each of its false alarms.
            shares = np.array([len(sample.get("focus_points", [0])) for sample in own])
            weights = source.weight * shares / shares.sum()
            for sample, weight in zip(own, weights, strict=True):
                samples.append(sample | dict(source=name, weight=weight))
        first = next(iter(self.members.values()))
        self.image_side = first.image_side
        return samples

    def _add_scenes_of(self, name: str, samples: Sequence[Sample]) -> None:
        metainfo = self.members[name].metainfo
        used = {locate_tile(sample["img_id"]).scene for sample in samples}
        if repeated := used & self._metainfo.get("scenes", {}).keys():
            raise InputError(
                f"The source {name} and an earlier one both have an image {min(repeated)}, and "
                "scores go by name. Score the two one at a time."
            )
        scenes = {scene: path for scene, path in metainfo["scenes"].items() if scene in used}
        truth = {scene: objects for scene, objects in metainfo["truth"].items() if scene in used}
        self._add_scenes(scenes, truth)

    def filter_data(self) -> list[Sample]:
        samples = super().filter_data()
        weights = np.array([sample["weight"] for sample in samples])
        self._upper_bounds = weights.cumsum() / weights.sum()
        return samples

    def _image_at(self, position: float) -> int:
        """Each image has a stretch of the line from 0 to 1 that is as long as its weight."""
        return int(np.searchsorted(self._upper_bounds[:-1], position, side="right"))

    def __len__(self) -> int:
        images = super().__len__()
        return images if self.test_mode else self.samples_per_epoch or images

    def get_data_info(self, idx: int) -> Sample:
        if not self.test_mode:
            idx = self._image_at((idx + 0.5) / len(self))
        return super().get_data_info(idx)

    def _load(self, image: int) -> Sample:
        sample = self._split_pipeline()[0](super().get_data_info(image))
        if "gt_bboxes" in sample:
            del sample["instances"]  # slow to copy, and read by no later step
        return sample

    def keep_in_memory(self) -> None:
        memory = self._split_pipeline()[1]
        if memory and not memory.kept:
            memory.fill(self._load, super().__len__())

    def prepare_data(self, idx: int) -> Any:
        _, memory, later_steps = self._split_pipeline()
        # RandomWarp writes to no input. Copying four large images would take longer than it does.
        may_share = any(isinstance(step, RandomWarp) for step in later_steps.transforms[1:2])

        def get(image: int) -> Sample:
            if memory is None:
                return self._load(image)
            if may_share and image in memory.kept:
                return memory.kept[image]
            return memory.get(self._load, image)

        # Each index draws from its own slice of the line, so an epoch keeps close to the weights.
        image = idx if self.test_mode else self._image_at((idx + np.random.rand()) / len(self))
        sample = dict(get(image))
        if memory is not None:
            sample["draw_sample"] = lambda: get(self._image_at(np.random.rand()))
        return later_steps(sample)
