"""From 8-bit images to boxes: the one function behind validation, testing and prediction."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rsdet_plugins.compat.edits import first_hooked
from rsdet_plugins.compat.fast_forms import use_fast_forms
from rsdet_plugins.engine.compiling import compile_networks
from rsdet_plugins.engine.graphs.graphed import GraphedFunction
from rsdet_plugins.engine.graphs.watch import ModelWatch
from rsdet_plugins.models.fusing import fused_copy
from rsdet_plugins.models.interface import StockInterface, tensor_interface
from rsdet_plugins.models.padding import padded_count, stack_images
from rsdet_plugins.ops.kernels import use_kernels

# A model misses objects well before they fill its queries or proposals, since several of those
# land on each. So an image is crowded once this share of them has at least this score.
_CROWDED_SHARE, _CROWDED_SCORE = 1 / 5, 0.3
_GROWTH, _AMPLE_ROOM = 4, 1500


class Boxes(NamedTuple):
    """One image's detections in its own pixels, best first."""

    boxes: np.ndarray  # (N, 4) upright, (N, 5) rotated or (N, 8) corners
    scores: np.ndarray
    labels: np.ndarray


def larger_capacities(room: int | None) -> list[int]:
    """How many times its `room` a model is given on an image that stays crowded, in turn."""
    if room is None:
        return []
    capacities = [_GROWTH]
    while room * capacities[-1] < _AMPLE_ROOM:
        capacities.append(_GROWTH * capacities[-1])
    return capacities


def with_room_for_crowds(first: Boxes, room: int | None, detect: Callable[[int], Boxes]) -> Boxes:
    """`first`, unless the image is crowded; then what `detect` finds with a larger capacity."""
    boxes, capacity = first, 1
    for larger in larger_capacities(room):
        if (boxes.scores >= _CROWDED_SCORE).sum() <= _CROWDED_SHARE * (room or 0) * capacity:
            break
        boxes, capacity = detect(larger), larger
    return boxes


class Predictor:
    """Runs a detector in eval mode through its tensor interface, on a GPU as CUDA graphs.

    Args:
        model: Its weights' values may change between calls. After any other change to it, call
            `follow_edits`.
        fixed_shapes: False keeps to the model's own `test_step`.
        cuda_graphs: False rules them out, for a predictor that will see only a few images.
    """

    def __init__(self, model: Any, fixed_shapes: bool = True, cuda_graphs: bool = True) -> None:
        self.model = model
        self.fixed_shapes = fixed_shapes
        self.device = next(model.parameters()).device
        self.graphs = GraphedFunction(self._detect, "Prediction", self.device)
        self.graphs.is_enabled &= cuda_graphs and fixed_shapes
        self._watch: ModelWatch | None = None
        self._capacity = 1
        self.follow_edits()

    @classmethod
    def for_final_model(
        cls, model: Any, fast_paths: bool = True, compile: bool = False
    ) -> "Predictor":
        """For weights that will not change, which lets it run a fused copy of `model`."""
        if fast_paths:
            for_kernels = use_kernels(next(model.parameters())) and not compile
            model = fused_copy(model.eval(), for_kernels=for_kernels)
            use_fast_forms(model)
        if compile:
            compile_networks(model)
        return cls(model, fast_paths)

    def follow_edits(self) -> None:
        """Chooses the interface anew and drops the graphs, if the model has been edited."""
        if self._watch is not None and not self._watch.has_changed():
            return
        self.graphs.forget()
        if self.fixed_shapes:
            self.interface = tensor_interface(self.model)
        else:
            self.interface = StockInterface(self.model, "fast paths are off")
        if isinstance(self.interface, StockInterface):
            self.graphs.disable(self.interface.reason)
        elif hooked := first_hooked(self.model):
            self.graphs.disable(f"'{hooked}' has a hook")
        self._watch = ModelWatch(self.model)

    def _detect(self, images: Tensor, sizes: Tensor) -> list[Tensor]:
        """One (batch, N, box + 2) table, so that one copy brings it to the host."""
        boxes, scores, labels = self.interface.detect(images, sizes, self._capacity)
        return [torch.cat([boxes, scores[..., None], labels[..., None].to(boxes.dtype)], 2)]

    @torch.no_grad()
    def detect_once(self, images: Sequence[Tensor], capacity: int = 1) -> list[Boxes]:
        """One pass over the images, however crowded they are."""
        # A scene's last batch is filled up, so that it needs no graph of its own size.
        batch = padded_count(len(images), 1, in_buckets=self.graphs.is_enabled)
        inputs = stack_images(images, self.interface.size_divisor, self.device, batch)
        self._capacity = capacity
        (table,) = self.graphs(*inputs, variant=capacity)
        by_image = []
        for rows in table.cpu().numpy()[: len(images)]:
            rows = rows[rows[:, -2] >= 0].astype(np.float64)
            by_image.append(Boxes(rows[:, :-2], rows[:, -2], rows[:, -1].astype(np.int64)))
        return by_image

    def _run_alone(self, image: Tensor, capacity: int) -> Boxes:
        return self.detect_once([image], capacity)[0]

    def __call__(self, images: Sequence[Tensor]) -> list[Boxes]:
        """The detections on (3, height, width) 8-bit BGR images, which may differ in size."""
        if self.graphs.is_enabled and not self.graphs.recordings:
            self.follow_edits()  # so that a model that changes its own attributes gets no graph
        return [
            with_room_for_crowds(boxes, self.interface.room, partial(self._run_alone, image))
            for image, boxes in zip(images, self.detect_once(images, 1), strict=True)
        ]
