"""A cascade of RoI heads that samples on the device, and predicts on likely RoIs only."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.models.roi_heads import BBoxHead, CascadeRoIHead
from mmdet.models.utils import unpack_gt_instances
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import BaseBoxes, bbox2roi, cat_boxes, get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from rsdet_plugins.fast.base import FastPath
from rsdet_plugins.fast.sampling import Sample, box_loss, draw_sample, has_usual_training
from rsdet_plugins.models.roi_heads.rcf_head import RCFHead
from rsdet_plugins.ops.tensors import UploadsWithoutWaiting

# A RoI goes no further if a stage gives it less than this share of the lowest score wanted.
LEAST_SHARE = 1 / 5


def _is_stock(head: BBoxHead) -> bool:
    methods = ("loss", "loss_and_target", "get_targets", "_get_targets_single", "refine_bboxes")
    return (
        all(getattr(type(head), name) is getattr(BBoxHead, name) for name in methods)
        and head.with_cls
        and head.with_reg
        and not head.custom_activation
    )


def _stage_losses(head: Any, logits: Tensor, deltas: Tensor, sample: Sample) -> dict[str, Tensor]:
    is_filled = sample.is_positive | sample.is_negative
    count = is_filled.sum().clamp(min=1)
    labels = torch.where(sample.is_positive, sample.labels, head.num_classes)
    if not head.reg_class_agnostic:
        by_class = deltas.unflatten(1, (head.num_classes, -1))
        deltas = by_class.take_along_dim(sample.labels[:, None, None], 1)[:, 0]
    return dict(
        loss_cls=head.loss_cls(logits, labels, is_filled, avg_factor=count),
        acc=100 * (is_filled & (logits.argmax(1) == labels)).sum() / count,
        loss_bbox=box_loss(head, deltas, sample, count),
    )


class _FastCascade(FastPath):
    @staticmethod
    def fits(module: Any) -> bool:
        if module.with_mask or not module.train_cfg or not all(map(_is_stock, module.bbox_head)):
            return False
        stages = zip(module.bbox_head, module.bbox_sampler, module.train_cfg, strict=False)
        return (
            all(has_usual_training(*stage) for stage in stages)
            and not any(head.loss_cls.use_sigmoid for head in module.bbox_head)
            and not any(getattr(each, "match_low_quality", True) for each in module.bbox_assigner)
        )

    def _draw(
        self: Any, stage: int, boxes: Any, is_usable: Tensor, truth: InstanceData, ignored: Any
    ) -> tuple[Any, Sample, Tensor]:
        """One image's sampled boxes, their targets, and which of them go on to the next stage."""
        sampler, coder = self.bbox_sampler[stage], self.bbox_head[stage].bbox_coder
        assigned = self.bbox_assigner[stage].assign(InstanceData(priors=boxes), truth, ignored)
        objects = torch.where(is_usable, assigned.gt_inds, -1)
        added = len(truth) if sampler.add_gt_as_proposals else 0
        if added:
            given = truth.bboxes
            if isinstance(given, BaseBoxes) and isinstance(boxes, BaseBoxes):
                given = given.convert_to(type(boxes))
            boxes = cat_boxes([given, boxes])
            objects = torch.cat([torch.arange(1, added + 1, device=objects.device), objects])
        sample = draw_sample(sampler, coder, boxes, objects, truth)
        goes_on = (sample.is_positive | sample.is_negative) & (sample.rows >= added)
        return boxes[sample.rows], sample, goes_on

    @torch.no_grad()
    def _refine(
        self: Any, stage: int, rois: Tensor, labels: Tensor, deltas: Tensor, counts: Any, metas: Any
    ) -> list[Any]:
        columns = (column.split(counts) for column in (rois[:, 1:], labels, deltas))
        with UploadsWithoutWaiting():
            return list(map(self.bbox_head[stage].regress_by_class, *columns, metas))

    def loss(
        self: Any,
        x: Sequence[Tensor],
        proposals: Sequence[InstanceData],
        samples: Sequence[DetDataSample],
    ) -> dict[str, Tensor]:
        if not all(map(len, proposals)):  # a diverged model
            return super().loss(x, proposals, samples)  # type: ignore[misc]
        truths, ignored, metas = unpack_gt_instances(samples)
        boxes, losses = [held.bboxes for held in proposals], {}
        usable: Any = [torch.ones_like(held.scores, dtype=torch.bool) for held in proposals]
        for stage, head in enumerate(self.bbox_head):
            images = zip(boxes, usable, truths, ignored, strict=True)
            priors, drawn, usable = zip(*(self._draw(stage, *each) for each in images), strict=True)
            rois, sample = bbox2roi(priors), Sample.join(drawn)
            outputs = self._bbox_forward(stage, x, rois)
            logits, deltas = outputs["cls_score"], outputs["bbox_pred"]
            for name, value in _stage_losses(head, logits, deltas, sample).items():
                weight = self.stage_loss_weights[stage] if "loss" in name else 1
                losses[f"s{stage}.{name}"] = value * weight
            if stage < self.num_stages - 1:
                labels = torch.where(sample.is_positive, sample.labels, logits[:, :-1].argmax(1))
                boxes = self._refine(stage, rois, labels, deltas, list(map(len, priors)), metas)
        return losses

    def predict_bbox(
        self: Any,
        x: Sequence[Tensor],
        metas: Sequence[Mapping[str, Any]],
        proposals: Sequence[InstanceData],
        rcnn_test_cfg: Any,
        rescale: bool = False,
    ) -> list[InstanceData]:
        if not rcnn_test_cfg or not all(map(len, proposals)):
            return super().predict_bbox(x, metas, proposals, rcnn_test_cfg, rescale)  # type: ignore[misc]

        def likely(scores: Tensor) -> Tensor:
            """An image's best always stays, so that no stage is ever empty."""
            return ~(scores < scores.max().clamp(max=LEAST_SHARE * rcnn_test_cfg.score_thr))

        boxes = [held.bboxes for held in proposals]
        summed: Any = 0
        for stage in range(self.num_stages):
            rois, counts = bbox2roi(boxes), list(map(len, boxes))
            outputs = self._bbox_forward(stage, x, rois)
            logits, deltas = outputs["cls_score"], outputs["bbox_pred"]
            summed = summed + logits
            if stage < self.num_stages - 1:
                refined = self._refine(stage, rois, logits[:, :-1].argmax(1), deltas, counts, metas)
                of_any_class = logits.softmax(1)[:, :-1].sum(1).split(counts)
                kept = list(map(likely, of_any_class))
                boxes = [get_box_tensor(b)[rows] for b, rows in zip(refined, kept, strict=True)]
                summed = summed[torch.cat(kept)]
        columns = (column.split(counts) for column in (rois, summed / self.num_stages, deltas))
        return self.bbox_head[-1].predict_by_feat(*columns, metas, rcnn_test_cfg, rescale)


class FastCascadeRoIHead(_FastCascade, CascadeRoIHead):
    pass


class FastRCFHead(_FastCascade, RCFHead):
    pass
