"""ImageNet weights from timm or a local file, renamed for MMDetection's backbones."""

import re
from pathlib import Path

import timm
from mmdet.models.backbones.swin import swin_converter
from mmengine.runner.checkpoint import CheckpointLoader
from torch import Tensor, nn

from rsdet_plugins.errors import InputError

_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
# Classifiers, Swin's last norm, and buffers that a backbone computes for itself.
_UNUSED = re.compile(r"^(fc|head|norm)\.|attn_mask$|relative_position_index$")
# Detection adds one norm to each Swin output.
_NEVER_PRETRAINED = re.compile(r"^norm\d\.|relative_position_index$|num_batches_tracked$")


def _read(source: str) -> dict[str, Tensor]:
    if source.lower().endswith(_FILE_SUFFIXES):
        path = Path(source).expanduser()
        if not path.is_file():
            raise InputError(f"{path}: no such weights file.")
        return timm.models.load_state_dict(str(path))
    try:
        return timm.create_model(source, pretrained=True).state_dict()
    except Exception as error:  # the hub's client has many error types of its own
        raise InputError(
            f"Cannot get the ImageNet weights '{source}' through timm ({error}). Check the name, "
            "or download the file elsewhere and give its path in place of the name."
        ) from error


def imagenet_weights(source: str) -> dict[str, Tensor]:
    """A ResNet's or a Swin's weights. `source` is a timm name, or a file of timm or its sources."""
    weights = {key: value for key, value in _read(source).items() if not _UNUSED.search(key)}
    if "patch_embed.proj.weight" not in weights:
        return weights
    if "layers.0.downsample.reduction.weight" not in weights:
        # timm merges patches at the start of a stage, MMDetection at the end of the one before.
        merging = re.compile(r"\d+(?=\.downsample)")
        weights = {
            merging.sub(lambda stage: str(int(stage[0]) - 1), key): value
            for key, value in weights.items()
        }
    return {key.removeprefix("backbone."): value for key, value in swin_converter(weights).items()}


def load_imagenet_weights(backbone: nn.Module, source: str) -> None:
    """Load all of a backbone or raise: a partial load would train, badly and without a sign."""
    weights = imagenet_weights(source)
    for key, value in backbone.state_dict().items():
        fits = key in weights and weights[key].shape == value.shape
        if not fits and not _NEVER_PRETRAINED.search(key):
            raise InputError(
                f"The weights '{source}' do not fit this {type(backbone).__name__}: they have no "
                f"'{key}' of shape {tuple(value.shape)}. Name other weights, or None."
            )
    backbone.load_state_dict(weights, strict=False)


@CheckpointLoader.register_scheme(prefixes="timm://")
def _load_for_stock_backbone(filename: str, map_location: object = None) -> dict[str, Tensor]:
    weights = imagenet_weights(filename.removeprefix("timm://"))
    is_swin = "patch_embed.projection.weight" in weights  # which takes only prefixed keys
    return {f"backbone.{key}": value for key, value in weights.items()} if is_swin else weights
