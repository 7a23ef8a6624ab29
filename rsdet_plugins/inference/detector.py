"""The Python interface: a model that finds ships in whole scenes."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rsdet_plugins.engine import user_code
from rsdet_plugins.engine.devices import pick_device
from rsdet_plugins.engine.precision import auto_precision
from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import content_digest
from rsdet_plugins.formats.radar import RadarUnits
from rsdet_plugins.geo.names import Source, scene_names
from rsdet_plugins.geo.options import SceneOptions
from rsdet_plugins.geo.scenes import Scene
from rsdet_plugins.geo.sources import expand_folders, open_scene
from rsdet_plugins.inference.backends import (
    OnnxBackend,
    Predict,
    TorchBackend,
)
from rsdet_plugins.inference.loading import load_model
from rsdet_plugins.inference.scanning import Scanner, scan_scene
from rsdet_plugins.inference.tta import AugmentedBackend
from rsdet_plugins.inference.windows import Frame
from rsdet_plugins.outputs.results import SceneResult
from rsdet_plugins.zoo import DEFAULT_MODEL, find_model
from rsdet_plugins.zoo.card import ModelCard
from rsdet_plugins.zoo.notices import range_notices

logger = logging.getLogger("rsdet")
_PIXELS_A_BATCH = {False: 2**20, True: 2**22}  # by whether the model is on a GPU
# So small a model spends much of a window's time in calls, which a batch shares.
_LIGHT_WEIGHTS, _LIGHT_BATCH = 5 * 10**6, 4


class Detector:
    """Finds ships with a shipped model, a checkpoint, a published file or an ONNX export.

    >>> ships = Detector()("harbour.tif")
    >>> ships.save("harbour.geojson")

    Args:
        model: A shipped model's name, or a file. By default, the one for optical imagery.
        score_thr: The least score to report, from 0 to 1. By default, the model's own.
        tta: Whether to fuse flipped, turned and zoomed views.
        device: Such as "cpu" or "cuda:1". By default, a GPU if there is one.
        precision: "fp32", "bf16", "fp16", or "auto" for the device's fastest.
        batch_size: How many windows the model gets at once.
        compile: Whether to use `torch.compile`, which starts slowly.

    Raises:
        InputError: If the model cannot be loaded, or an argument cannot be meant.
    """

    def __init__(
        self,
        model: str | os.PathLike | None = None,
        score_thr: float | None = None,
        tta: bool = False,
        device: str | None = None,
        precision: str = "auto",
        batch_size: int | None = None,
        compile: bool = False,
    ) -> None:
        if score_thr is not None and not 0 <= score_thr <= 1:
            raise InputError(f"The score threshold must be from 0 to 1, not {score_thr}.")
        if batch_size is not None and batch_size < 1:
            raise InputError(f"The batch size must be 1 or more, not {batch_size}.")
        self.path = Path(find_model(os.fspath(model or DEFAULT_MODEL))).expanduser()
        self.name = self.path.stem
        if self.path.suffix.lower() == ".pth":  # every run has an epoch_12
            self.name = f"{self.path.absolute().parent.name}/{self.name}"
        device = pick_device(device)
        self.backend: TorchBackend | OnnxBackend
        if self.path.suffix.lower() == ".onnx" and self.path.is_file():
            if compile:
                raise InputError(f"{self.path}: an ONNX model cannot be compiled.")
            self.backend = OnnxBackend(self.path, device != "cpu")
            card = self.backend.card
            precision = "fp32"
            users_code = ""
            is_light = False
        else:
            module, card = load_model(self.path, device, precision)
            if precision == "auto":
                precision = auto_precision(module)
            self.backend = TorchBackend.of(module, compile=compile)
            users_code = user_code.fingerprint(card["config"]["model"])
            is_light = sum(weight.numel() for weight in module.parameters()) <= _LIGHT_WEIGHTS
        self.card = ModelCard.of(card)
        self.classes = self.card.classes
        self.spec = self.card.spec
        self.score_thr = self.card.score_thr if score_thr is None else score_thr
        size = self.spec.window_size
        self._predict: Predict = AugmentedBackend(self.backend, size) if tta else self.backend
        fitting = _PIXELS_A_BATCH[self.backend.on_gpu] // (size[0] * size[1])
        self.batch_size = batch_size or max(_LIGHT_BATCH if is_light else 1, fitting)
        # All in the model that decides a result, as JSON gives it back.
        self.settings = dict(
            model=content_digest(self.path),
            code=users_code,
            score_thr=self.score_thr,
            tta=tta,
            precision=precision,
            device=torch.device(device).type,
        )

    @property
    def scanner(self) -> Scanner:
        return Scanner(self._predict, self.spec, self.classes, self.batch_size, self.score_thr)

    def open(
        self, source: Source, options: SceneOptions | None = None
    ) -> AbstractContextManager[Scene]:
        """Opens a scene as this model needs to see it, for `predict_scene`."""
        return open_scene(source, options, self.card.is_radar)

    def predict(
        self,
        source: Source | Iterable[Source],
        bands: Sequence[int] | None = None,
        mask: object = None,
        gsd: float | None = None,
        *,
        nodata: float | None = None,
        stretch: Sequence[float] | None = None,
        radar_units: RadarUnits | None = None,
        time: str | date | None = None,
        aoi: object = None,
        water: object = None,
        shore_buffer: float | None = None,
        min_length: float | None = None,
        max_length: float | None = None,
    ) -> Any:
        """Finds the ships in a scene, or in several.

        Args:
            source: A file, a product's folder or zip, a URL, or an array in RGB order with its
                bands last or first. Also a folder of scenes, or a list of any of these.
            bands: The red, green and blue band, or one gray band, numbered from 1.
            mask: Land or cloud to leave out: polygons, a raster, `scl:FILE` or `qa:FILE`.
            gsd: Metres a pixel, in place of what the georeferencing says.
            nodata: The value of missing pixels, in place of the file's own.
            stretch: The values that become black and white, in place of our estimate.
            radar_units: For a radar model, "amplitude", "power" or "db", in place of our guess.
            time: When the scene was taken, in place of what its tags or its name say.
            aoi: The area of interest: polygons, or (west, south, east, north).
            water: Where the water is, as polygons or a raster. All else is left out.
            shore_buffer: Metres from the land of `mask` and `water` that are left out too.
            min_length, max_length: The lengths of the ships to keep, in metres.

        Returns:
            A SceneResult, or a list of them for a folder of scenes or a list.

        Raises:
            InputError: If a scene cannot be read, or an option cannot be meant.
        """
        options = SceneOptions(
            bands=bands,
            mask=mask,
            gsd=gsd,
            nodata=nodata,
            stretch=stretch,
            radar_units=radar_units,
            time=time,
            aoi=aoi,
            water=water,
            shore_buffer=shore_buffer,
            min_length=min_length,
            max_length=max_length,
        )
        is_list = not isinstance(source, Source) and isinstance(source, Iterable)
        sources = expand_folders(source if is_list else [source])  # type: ignore[arg-type,list-item]
        results = []
        for scene_source, name in zip(sources, scene_names(sources), strict=True):
            with self.open(scene_source, options) as scene:
                result = self.predict_scene(scene, name)
            for notice in result.notices:
                logger.warning(notice)
            reopen = partial(open_scene, scene_source, options, self.card.is_radar)
            results.append(replace(result, open_scene=reopen))
        return results[0] if not is_list and sources[0] is source else results

    __call__ = predict

    def predict_scene(
        self,
        scene: Scene,
        name: str,
        on_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> SceneResult:
        """The ships of an open scene. `on_progress` gets the windows done, and their total."""
        options = scene.options
        limits_length = options.min_length is not None or options.max_length is not None
        if limits_length and not (scene.georeference or options.gsd):
            raise InputError(
                f"{scene.label} has no georeferencing, so lengths in metres need its gsd."
            )
        detections = scan_scene(scene, self.scanner, scene.mask, options.gsd, on_progress)
        centres = detections.polygons.reshape(-1, 4, 2).mean(1)
        is_kept = ((centres >= 0) & (centres <= [scene.width, scene.height])).all(1)
        is_kept &= detections.scores >= self.score_thr
        if scene.mask:
            is_kept &= ~scene.mask.covers(detections.polygons)
        detections = replace(detections, images=(name,))[is_kept]
        corners = detections.polygons.reshape(-1, 4, 2)
        result = SceneResult(
            detections,
            scene.width,
            scene.height,
            lonlat=scene.georeference.to_lonlat(corners) if scene.georeference else None,
            stretch=(scene.stretch.low, scene.stretch.high) if scene.stretch else None,
            georeference=scene.georeference,
            footprint=scene.footprint(),
            time=scene.time,
            gsd=options.gsd,
            hidden_share=scene.mask.hidden_share if scene.mask else None,
            model=self.name,
            score_thr=self.score_thr,
            source=scene.label,
            notices=range_notices(
                self.card, self.name, scene, name, Frame.of(scene, options.gsd).gsd
            ),
        )
        if limits_length:
            return result.filter(min_length=options.min_length, max_length=options.max_length)
        return result
