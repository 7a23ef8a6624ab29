"""The Python interface: a model that finds ships in whole scenes."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rsdet_plugins.engine.speed import speed_up
from rsdet_plugins.errors import InputError
from rsdet_plugins.fast.compiling import compile_networks
from rsdet_plugins.formats.files import fingerprint
from rsdet_plugins.formats.records import Detections
from rsdet_plugins.inference.backends import (
    Found,
    OnnxBackend,
    Predict,
    TorchBackend,
    load_model,
    pick_device,
)
from rsdet_plugins.inference.card import InputSpec
from rsdet_plugins.inference.tta import AugmentedBackend
from rsdet_plugins.inference.windows import Crop, Plan, in_batches, plan_windows, read_ahead
from rsdet_plugins.scenes.masks import MaskFile, SceneMask
from rsdet_plugins.scenes.merging import merge_detections
from rsdet_plugins.scenes.results import SceneResult
from rsdet_plugins.scenes.sources import Scene, Source, expand_folders, open_scene, scene_name
from rsdet_plugins.weights import SCORE_THRESHOLD, find_model

_PIXELS_A_BATCH = {False: 2**20, True: 2**22}  # by whether the model is on a GPU
Masks = str | os.PathLike | Sequence[str | os.PathLike] | None


class Detector:
    """Finds ships with the bundled model, or with a checkpoint, a published file or an export.

    >>> ships = Detector()("harbour.tif")
    >>> ships.save("harbour.geojson")
    """

    def __init__(
        self,
        model: str | os.PathLike | None = None,
        score_thr: float = SCORE_THRESHOLD,
        tta: bool = False,
        device: str | None = None,
        precision: str = "auto",
        batch_size: int | None = None,
        compile: bool = False,
    ) -> None:
        if not 0 <= score_thr <= 1:
            raise InputError(f"The score threshold must be from 0 to 1, not {score_thr}.")
        self.path, self.score_thr = (
            Path(find_model(os.fspath(model or "bundled"))).expanduser(),
            score_thr,
        )
        self.backend: TorchBackend | OnnxBackend
        if self.path.suffix.lower() == ".onnx" and self.path.is_file():
            self.backend = OnnxBackend(self.path, pick_device(device) != "cpu")
            card = self.backend.card
        else:
            module, card = load_model(self.path, pick_device(device), precision)
            speed_up(module)
            if compile:
                compile_networks(module)
            self.backend = TorchBackend(module)
        self.classes, self.spec = tuple(card["classes"]), InputSpec.of(card["config"])
        size = self.spec.window_size
        self._predict: Predict = AugmentedBackend(self.backend, size) if tta else self.backend
        fitting = _PIXELS_A_BATCH[self.backend.on_gpu] // (size[0] * size[1])
        self.batch_size = batch_size or max(1, fitting)
        self.settings = dict(
            model=fingerprint(self.path), score_thr=score_thr, tta=tta, precision=precision
        )

    def predict(
        self,
        source: Source | Iterable[Source],
        bands: Sequence[int] | None = None,
        mask: Masks = None,
        gsd: float | None = None,
    ) -> Any:
        """A SceneResult for a file, URL or RGB array; a list of them for a folder or a list.

        `bands` numbers red, green and blue from 1. `gsd` is in metres a pixel.
        """
        is_one = isinstance(source, str | os.PathLike | np.ndarray)
        sources = expand_folders([source] if is_one else source)  # type: ignore[arg-type,list-item]
        masks = [mask] if isinstance(mask, str | os.PathLike) else mask or ()
        files = [MaskFile.parse(os.fspath(text)) for text in masks]
        results = []
        for each in sources:
            with open_scene(each, bands) as scene:
                results.append(self.predict_scene(scene, scene_name(each), files, gsd))
        return results[0] if is_one and sources[0] is source else results

    __call__ = predict

    def predict_scene(
        self,
        scene: Scene,
        name: str,
        masks: Sequence[MaskFile] = (),
        gsd: float | None = None,
        on_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> SceneResult:
        if gsd is not None and not 0 < gsd < np.inf:
            raise InputError(f"The ground resolution must be above 0, not {gsd}.")
        mask = SceneMask(masks, scene) if masks else None
        plan = plan_windows(scene, self.spec, gsd)
        found = self._on_windows(plan, mask, on_progress)
        found = found[np.argsort(-found.scores, kind="stable")]
        found = replace(found, images=(name,), polygons=found.polygons / ([1, plan.aspect] * 4))
        centres = found.polygons.reshape(-1, 4, 2).mean(1)
        is_kept = ((centres >= 0) & (centres <= [scene.width, scene.height])).all(1)
        is_kept &= found.scores >= self.score_thr
        found = found[is_kept & ~mask.covers(found.polygons) if mask else is_kept]
        corners = found.polygons.reshape(-1, 4, 2)
        lonlat = scene.georeference.to_lonlat(corners) if scene.georeference else None
        return SceneResult(
            found, scene.width, scene.height, lonlat, scene.stretch and scene.stretch[:2]
        )

    def _on_windows(
        self, plan: Plan, mask: SceneMask | None, on_progress: Callable[[int, int], None]
    ) -> Detections:
        def worth_seeing(crops: Iterator[Crop | None]) -> Iterator[Crop]:
            for done, crop in enumerate(crops):
                on_progress(done, len(plan.windows))
                if crop:
                    yield crop

        names, sizes = [], []
        parts = [Found(np.zeros((0, 8)), np.zeros(0), np.zeros(0, int), False)]
        with closing(read_ahead(plan, mask, 2 * self.batch_size)) as crops:  # type: ignore[type-var]
            for batch in in_batches(worth_seeing(crops), self.batch_size):
                for crop, found in zip(
                    batch, self._predict([c.pixels for c in batch]), strict=True
                ):
                    # A ship's pieces may score less than it will.
                    found = found.keep(found.scores >= self.score_thr / 2)
                    zoom = np.tile(np.divide(crop.shown, crop.pixels.shape[1::-1]), 4)
                    parts.append(found._replace(polygons=found.polygons * zoom))
                    names.append(crop.window.tile_name("scene"))
                    sizes.append(crop.shown)
        polygons, scores, labels = map(np.concatenate, list(zip(*parts, strict=True))[:3])
        ids = np.repeat(np.arange(len(names)), [len(part.scores) for part in parts[1:]])
        on_tiles = Detections(
            tuple(names), self.classes, ids, labels, scores, polygons, parts[-1].horizontal
        )
        return merge_detections(on_tiles, np.array(sizes))
