"""An RPN that takes gradients only where its loss looks: 256 anchors of 260,000."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.dense_heads import RPNHead
from mmdet.models.task_modules.prior_generators import anchor_inside_flags
from mmdet.models.utils import unpack_gt_instances
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import cat_boxes, get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from rsdet_plugins.fast.base import FastPath
from rsdet_plugins.fast.sampling import Sample, box_loss, draw_sample, has_usual_training
from rsdet_plugins.models.dense_heads.mrpn import MRPN
from rsdet_plugins.ops.weighted_gather import weighted_gather


def _patches(levels: Sequence[Tensor], images: Tensor, cells: Tensor) -> Tensor:
    """The 3 x 3 pixels around each cell, where cells are numbered through all levels."""
    tap = torch.arange(9, device=cells.device)
    parts, start = [], 0
    for level in levels:
        _, channels, height, width = level.shape
        cell = cells[:, None] - start
        y, x = cell // width + tap // 3 - 1, cell % width + tap % 3 - 1
        is_read = (cell >= 0) & (cell < height * width)
        is_read = (is_read & (y >= 0) & (y < height) & (x >= 0) & (x < width)).flatten()
        rows = ((images[:, None] * height + y) * width + x).flatten() * is_read
        table = level.permute(0, 2, 3, 1).reshape(-1, channels).contiguous()
        parts.append(weighted_gather(table, rows, is_read, torch.ones_like(rows)))
        start += height * width
    return sum(parts[1:], parts[0]).view(len(cells), 3, 3, -1).permute(0, 3, 1, 2)


class _SparseRPN(FastPath):
    @staticmethod
    def fits(module: Any) -> bool:
        return (
            bool(module.train_cfg)
            and has_usual_training(module, module.sampler, module.train_cfg)
            and not module.sampler.add_gt_as_proposals
            and module.use_sigmoid_cls
            and module.num_convs == 1
        )

    def loss_and_predict(
        self: Any, x: Sequence[Tensor], samples: Sequence[DetDataSample], proposal_cfg: Any = None
    ) -> tuple[dict[str, Tensor], list[InstanceData]]:
        losses = self.loss(x, samples)
        with torch.no_grad():
            metas = [sample.metainfo for sample in samples]
            return losses, self.predict_by_feat(*self(x), batch_img_metas=metas, cfg=proposal_cfg)

    def loss(self: Any, x: Sequence[Tensor], samples: Sequence[DetDataSample]) -> dict[str, Tensor]:
        skipped = getattr(self, "start_level", 0)
        levels, kinds = x[skipped:], self.num_base_priors
        drawn = self._sample_anchors(levels, samples)
        sample = Sample.join(drawn)
        slots = torch.arange(len(sample.rows), device=sample.rows.device)
        patches = _patches(levels, slots // len(drawn[0].rows), sample.rows // kinds)
        logits, deltas = (
            maps[..., 1, 1].unflatten(1, (kinds, -1))[slots, sample.rows % kinds]
            for (maps,) in self([patches] * (skipped + 1))
        )
        # As in MMDetection, an image counts at least one positive and one negative.
        flags = torch.stack([sample.is_positive, sample.is_negative])
        count = flags.view(2, len(drawn), -1).sum(2).clamp(min=1).sum()
        targets, weights = sample.is_positive[:, None].long(), flags.any(0)[:, None]
        return dict(
            loss_rpn_cls=self.loss_cls(logits, targets, weights, avg_factor=count),
            loss_rpn_bbox=box_loss(self, deltas, sample, count),
        )

    def _sample_anchors(
        self: Any, levels: Sequence[Tensor], samples: Sequence[DetDataSample]
    ) -> list[Sample]:
        generator, device = self.prior_generator, levels[0].device
        generator.base_anchors = [anchors.to(device) for anchors in generator.base_anchors]
        sizes = [level.shape[2:] for level in levels]
        anchors, drawn = cat_boxes(generator.grid_priors(sizes, device=device)), []
        for truth, ignored, meta in zip(*unpack_gt_instances(samples), strict=True):
            on_image = torch.cat(generator.valid_flags(sizes, meta["pad_shape"], device))
            border = self.train_cfg["allowed_border"]
            is_inside = anchor_inside_flags(anchors, on_image, meta["img_shape"][:2], border)
            # Shrunk to a point, an anchor outside cannot be any object's best.
            priors = anchors.clone()
            get_box_tensor(priors).mul_(is_inside[:, None])
            objects = self.assigner.assign(InstanceData(priors=priors), truth, ignored).gt_inds
            objects = torch.where(is_inside, objects, -1)
            drawn.append(draw_sample(self.sampler, self.bbox_coder, anchors, objects, truth))
        return drawn


class FastRPNHead(_SparseRPN, RPNHead):
    pass


class FastMRPN(_SparseRPN, MRPN):
    pass
