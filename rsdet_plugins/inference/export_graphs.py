"""Detectors as modules that ONNX can express: an 8-bit image in; boxes, scores and labels out."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torchvision
from mmdet.models.roi_heads import CascadeRoIHead
from mmdet.structures.bbox import HorizontalBoxes, get_box_tensor
from mmrotate.structures.bbox import RotatedBoxes
from torch import Tensor, nn
from torch.nn import functional as F

from rsdet_plugins.errors import InputError
from rsdet_plugins.inference.backends import network_input
from rsdet_plugins.models import RTDETR
from rsdet_plugins.models.layers.folding import folded_copy


class _Graph(nn.Module):
    """The runtime applies `afterwards`: a score threshold, and for some models NMS."""

    afterwards: dict[str, Any]

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = folded_copy(model)

    def features(self, image: Tensor) -> Sequence[Tensor]:
        return self.model.extract_feat(network_input(self.model.data_preprocessor, image))


class _DETRGraph(_Graph):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.afterwards = dict(score_thr=model.bbox_head.test_cfg.get("score_thr", 0), nms_iou=None)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.model.bbox_head.decode(self.features(image))


def _rotated_pooling(level: Tensor, rois: Tensor, layer: Any) -> Tensor:
    """`roi_align_rotated` through GridSample."""
    (rows, columns), ratio, (height, width) = (
        layer.output_size,
        layer.sampling_ratio,
        level.shape[2:],
    )
    boxes = torch.cat(
        [rois[:, 1:3] * layer.spatial_scale - 0.5, rois[:, 3:5] * layer.spatial_scale], 1
    )
    cx, cy, w, h = boxes[..., None, None].unbind(1)
    angle = rois[:, 5, None, None] * (1 if layer.clockwise else -1)
    along = w * ((torch.arange(columns * ratio) + 0.5) / (columns * ratio) - 0.5)
    across = h * ((torch.arange(rows * ratio)[:, None] + 0.5) / (rows * ratio) - 0.5)
    x, y = (
        cx + along * angle.cos() - across * angle.sin(),
        cy + along * angle.sin() + across * angle.cos(),
    )
    inside = (x >= -1) & (x <= width) & (y >= -1) & (y <= height)
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1).flatten(0, 1)[None]
    samples = F.grid_sample(level, grid, padding_mode="border", align_corners=False)
    pooled = F.avg_pool2d(samples * inside.flatten(0, 1), ratio)
    return pooled.reshape(level.shape[1], -1, rows, columns).transpose(0, 1)


def _upright_pooling(level: Tensor, rois: Tensor, layer: Any) -> Tensor:
    options = layer.output_size, layer.spatial_scale, layer.sampling_ratio, layer.aligned
    return torchvision.ops.roi_align(level, rois, *options)


def _pool(extractor: Any, levels: Sequence[Tensor], boxes: Tensor, pooling: Callable) -> Tensor:
    rois, layers = F.pad(boxes, (1, 0)), extractor.roi_layers
    level_of = extractor.map_roi_levels(rois, len(layers))
    parts, places = [], []
    for index, layer in enumerate(layers):
        # With the first RoI added and then dropped, no level is ever empty.
        rows = (level_of == index).nonzero()[:, 0]
        padded = torch.cat([rows.new_zeros(1), rows])
        parts.append(pooling(levels[index], rois[padded], layer))
        places.append(torch.cat([rows.new_full((1,), len(rois)), rows]))
    order = torch.cat(places)
    row_of = order.new_zeros(len(rois) + 1).scatter(0, order, torch.arange(order.shape[0]))
    return torch.cat(parts).index_select(0, row_of[:-1])


class _CascadeGraph(_Graph):
    """RoI Transformer's cascade. Rotated NMS has no standard op, so it is left to the runtime."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        rcnn = model.test_cfg.rcnn
        self.afterwards = dict(
            score_thr=rcnn.score_thr, nms_iou=rcnn.nms.iou_threshold, max_per_img=rcnn.max_per_img
        )

    def _proposals(self, levels: Sequence[Tensor], shape: Sequence[int]) -> tuple[Tensor, Tensor]:
        """A fixed number of boxes, and which of them are real."""
        rpn, cfg = self.model.rpn_head, self.model.test_cfg.rpn
        all_logits, all_deltas = rpn(levels)
        sizes = [logits.shape[2:] for logits in all_logits]
        all_anchors = rpn.prior_generator.grid_priors(sizes, device="cpu")
        boxes, scores, shifts = [], [], []
        for index, (logits, deltas, anchors) in enumerate(
            zip(all_logits, all_deltas, all_anchors, strict=True)
        ):
            logits, deltas = (
                logits.permute(0, 2, 3, 1).flatten(),
                deltas.permute(0, 2, 3, 1).reshape(-1, 4),
            )
            best, rows = logits.topk(min(cfg.nms_pre, len(logits)))
            anchors = HorizontalBoxes(get_box_tensor(anchors)[rows])
            boxes.append(
                get_box_tensor(rpn.bbox_coder.decode(anchors, deltas[rows], max_shape=shape))
            )
            scores.append(best)
            shifts.append(torch.full_like(best, index * (max(shape) + 1)))  # NMS within each level
        box, score = torch.cat(boxes), torch.cat(scores)
        is_box = (box[:, 2:] - box[:, :2]).amin(1) > cfg.min_bbox_size
        kept = torchvision.ops.nms(
            box + torch.cat(shifts)[:, None], score.sigmoid() * is_box, cfg.nms.iou_threshold
        )
        is_kept = (
            torch.zeros_like(score).scatter(0, kept, torch.ones_like(kept, dtype=score.dtype))
            * is_box
        )
        best, rows = torch.where(is_kept > 0, score, -1e9).topk(min(cfg.max_per_img, len(score)))
        return box[rows], best > -1e9

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        levels, shape, head = self.features(image), image.shape[1:3], self.model.roi_head
        upright, is_real = self._proposals(levels, shape)
        (first, second), extractors = head.bbox_head, head.bbox_roi_extractor
        first_logits, deltas = first(_pool(extractors[0], levels, upright, _upright_pooling))
        rotated = first.bbox_coder.decode(HorizontalBoxes(upright), deltas, max_shape=shape)
        rotated = get_box_tensor(rotated)
        logits, deltas = second(_pool(extractors[1], levels, rotated, _rotated_pooling))
        scores = ((first_logits + logits) / 2).softmax(1)[:, :-1] * is_real[:, None]
        classes = scores.shape[1]
        each = rotated[:, None].expand(-1, classes, -1).flatten(0, 1)
        deltas = deltas.view(len(rotated), -1, 5).expand(-1, classes, -1).flatten(0, 1)
        boxes = get_box_tensor(
            second.bbox_coder.decode(RotatedBoxes(each), deltas, max_shape=shape)
        )
        labels = torch.arange(classes).repeat(len(rotated))
        return boxes[None], scores.flatten()[None], labels[None]


def graph_of(model: Any) -> _Graph:
    if isinstance(model, RTDETR):
        return _DETRGraph(model)
    head = getattr(model, "roi_head", None)
    if isinstance(head, CascadeRoIHead) and type(model.rpn_head).__name__ in ("MRPN", "RPNHead"):
        layers = [extractor.roi_layers[0] for extractor in head.bbox_roi_extractor]
        kinds = [type(layer).__name__ for layer in layers]
        if kinds == ["RoIAlign", "RoIAlignRotated"] and head.bbox_head[0].reg_class_agnostic:
            return _CascadeGraph(model)
    raise InputError("Only the DETR models, RSDB-Net and RoI Transformer can be exported.")
