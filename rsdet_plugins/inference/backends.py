"""Runs a model on batches of 8-bit BGR images that are already at its scale."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.config import ConfigDict
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope

import rsdet_plugins.register  # noqa: F401
from rsdet_plugins.engine.config import nested_dicts
from rsdet_plugins.engine.precision import set_precision
from rsdet_plugins.engine.publishing import card_of, read_card
from rsdet_plugins.errors import InputError
from rsdet_plugins.formats.files import parsing
from rsdet_plugins.geometry.polygons import to_polygons
from rsdet_plugins.geometry.suppression import suppress
from rsdet_plugins.models import ETB
from rsdet_plugins.ops.tensors import to_array
from rsdet_plugins.stock.checkpoint_io import PUBLISHED_KEY, read_checkpoint

ONNX_FORMAT = 1
_REGISTERED_NAME = re.compile(r"(?:mm(?:det|rotate|engine)\.)?(\w+)")


class Found(NamedTuple):
    """One image's detections, in its pixels."""

    polygons: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    horizontal: bool

    def keep(self, rows: np.ndarray) -> "Found":
        return Found(self.polygons[rows], self.scores[rows], self.labels[rows], self.horizontal)


Predict = Callable[[Sequence[np.ndarray]], list[Found]]


def network_input(prepare: Any, images: torch.Tensor) -> torch.Tensor:
    """What the data preprocessor makes of (batch, height, width, 3) BGR, but channels-last."""
    _, height, width, _ = images.shape
    rows = (images.flip(-1) if prepare._channel_conversion else images).flatten(2).float()
    if prepare._enable_normalize:  # by whole rows: a loop over three channels is not vectorised
        rows.sub_(prepare.mean.flatten().repeat(width)).div_(prepare.std.flatten().repeat(width))
    below, right = (-side % prepare.pad_size_divisor for side in (height, width))
    if below or right:
        rows = torch.nn.functional.pad(rows, (0, 3 * right, 0, below), value=prepare.pad_value)
    return rows.unflatten(2, (-1, 3)).permute(0, 3, 1, 2)


class TorchBackend:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.on_gpu = next(model.parameters()).is_cuda
        etbs = [part for part in model.modules() if isinstance(part, ETB)]
        self.takes_any_size = all(etb.fsa.orthonormal for etb in etbs)

    @staticmethod
    def batch_of(images: Sequence[np.ndarray]) -> dict[str, list]:
        shapes = [dict.fromkeys(("img_shape", "ori_shape"), image.shape[:2]) for image in images]
        return dict(
            inputs=[torch.from_numpy(np.ascontiguousarray(x)).permute(2, 0, 1) for x in images],
            data_samples=[DetDataSample(metainfo=dict(s, scale_factor=(1.0, 1.0))) for s in shapes],
        )

    @torch.no_grad()
    def __call__(self, images: Sequence[np.ndarray]) -> list[Found]:
        """The images have one shape."""
        batch, prepare = self.batch_of(images), self.model.data_preprocessor
        pixels = torch.stack([image.permute(1, 2, 0) for image in batch["inputs"]])
        inputs = network_input(prepare, pixels.to(prepare.device))
        samples, found = batch["data_samples"], []
        for sample in samples:
            sample.set_metainfo(dict.fromkeys(("batch_input_shape", "pad_shape"), inputs.shape[2:]))
        for sample in self.model.predict(inputs, samples):
            held = sample.pred_instances
            boxes = to_array(get_box_tensor(held.bboxes))
            columns = to_polygons(boxes), to_array(held.scores), held.labels.cpu().numpy()
            found.append(Found(*columns, boxes.shape[1] == 4))
        return found


class OnnxBackend:
    """docs/predicting.md describes the graph. Images are padded to its fixed size."""

    on_gpu = takes_any_size = False

    def __init__(self, path: Path, use_gpu: bool = False) -> None:
        import onnxruntime

        offered = onnxruntime.get_available_providers()
        providers = ["CUDAExecutionProvider"] * (use_gpu and "CUDAExecutionProvider" in offered)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        with parsing(path, "a model that rsdet exported"):
            self.session = onnxruntime.InferenceSession(
                path, options, [*providers, "CPUExecutionProvider"]
            )
            self.card = json.loads(self.session.get_modelmeta().custom_metadata_map[PUBLISHED_KEY])
            if self.card["format"] > ONNX_FORMAT:
                raise InputError(f"{path} was written by a newer rsdet. Upgrade rsdet.")
        self.shape = self.session.get_inputs()[0].shape

    def _one(self, image: np.ndarray) -> Found:
        height, width = image.shape[:2]
        canvas = np.empty(self.shape, np.uint8)
        canvas[:], canvas[0, :height, :width] = self.card["padding"], image
        boxes, scores, labels = (part[0] for part in self.session.run(None, {"image": canvas}))
        if horizontal := boxes.shape[1] == 4:
            boxes = boxes.clip(0, [width, height] * 2)
        found = Found(to_polygons(boxes.astype(float)), scores.astype(float), labels, horizontal)
        found = found.keep(np.flatnonzero(scores > self.card["score_thr"]))
        if self.card["nms_iou"] is None:
            return found
        order = suppress(found.polygons, found.scores, self.card["nms_iou"], found.labels)
        return found.keep(order[: self.card["max_per_img"]])

    def __call__(self, images: Sequence[np.ndarray]) -> list[Found]:
        return list(map(self._one, images))


def pick_device(name: str | None) -> str:
    if name is None:
        rank, gpus = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
        return f"cuda:{rank % gpus}" if torch.cuda.is_available() else "cpu"
    try:
        return str(torch.empty(0, device=name).device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"The device {name!r} is not available: {str(error).splitlines()[0]}"
        ) from None


def _check_only_registered_types(config: Mapping[str, Any], path: Path) -> None:
    """MMEngine would import and call any dotted name, and a shared model must not run code."""
    for node in nested_dicts(config):
        for key in node.keys() & {"type", "_scope_", "default_scope"}:
            if key != "type":
                is_safe = node[key] in (None, "mmdet", "mmrotate", "mmengine")
            else:
                match = _REGISTERED_NAME.fullmatch(str(node[key]))
                is_safe = bool(match and (match[0] != match[1] or not find_spec(match[1])))
            if not is_safe:
                raise InputError(f"{path} names {node[key]!r}, which is not a registered type.")


def load_model(path: Path, device: str = "cpu", precision: str = "auto") -> tuple[Any, dict]:
    """A checkpoint or a published file as a detector in eval mode, and its card."""
    if not path.is_file():
        raise InputError(f"{path}: no such model.")
    checkpoint = read_checkpoint(str(path))
    card = read_card(path) if path.suffix.lower() == ".safetensors" else card_of(checkpoint, path)
    with parsing(path, "a model that this rsdet can build"):
        config = card["config"]
        _check_only_registered_types(config, path)
        with DefaultScope.overwrite_default_scope(config["default_scope"] or "mmrotate"):
            model = revert_sync_batchnorm(MODELS.build(ConfigDict(config["model"])))
        weights = {k.removeprefix("module."): v for k, v in checkpoint["state_dict"].items()}
        unfilled = model.load_state_dict(weights, strict=False).missing_keys
        if missing := set(unfilled) & dict(model.named_parameters()).keys():
            raise InputError(f"{path} has no weights for '{min(missing)}'.")
    set_precision(model.to(device).eval(), precision)
    return model, card
