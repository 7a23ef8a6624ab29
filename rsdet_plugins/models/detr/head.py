"""RT-DETR's head: from a feature pyramid to a set of boxes, with no NMS."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.structures import DetDataSample
from mmdet.utils import reduce_mean
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from mmrotate.structures.bbox import RotatedBoxes
from torch import Tensor, nn

from rsdet_plugins.errors import InputError
from rsdet_plugins.models.detr import matching
from rsdet_plugins.models.detr.box_space import BoxSpace
from rsdet_plugins.models.detr.decoder import ClassScores, DecoderLayer, QuerySelector
from rsdet_plugins.models.detr.denoising import NoisyQueries, noisy_queries
from rsdet_plugins.models.detr.horizontal_space import HorizontalSpace
from rsdet_plugins.models.detr.losses import CLASS_LOSSES, SetLoss
from rsdet_plugins.models.detr.oriented_space import OrientedSpace
from rsdet_plugins.models.detr.targets import Pairs, Targets
from rsdet_plugins.models.layers.attention import DeformableAttention, mlp
from rsdet_plugins.models.layers.conv import ConvNorm

_NEAR_ENOUGH = 0.3  # similarity from which a spare query also learns an object's box


class Outputs(NamedTuple):
    """In training, every layer's; otherwise the last layer's alone."""

    logits: Tensor  # (layers, batch, noisy queries and then queries, classes)
    boxes: Tensor
    proposal_logits: Tensor  # (batch, queries, classes)
    proposals: Tensor
    token_logits: Tensor  # (batch, tokens, classes)
    dense_boxes: Tensor | None  # of the tokens asked for


@MODELS.register_module()
class RTDETRHead(BaseDenseHead):
    """The defaults are RT-DETR's. docs/msrs-detr.md explains each option."""

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int] = (8, 16, 32),
        channels: int | None = None,
        oriented: bool = False,
        num_queries: int = 300,
        num_layers: int = 3,
        heads: int = 8,
        points: int = 4,
        ffn_channels: int = 1024,
        class_bias: float = -4.595,
        class_loss: str = "varifocal",
        loss_weights: Sequence[float] = (1, 5, 2),
        cost_weights: Sequence[float] = (2, 5, 2),
        denoising_queries: int = 100,
        label_noise: float = 0.25,
        dense_matches: int = 0,
        box_matches: int = 0,
        relations: bool = False,
        rival_prior: float = 0,
        train_cfg: Mapping[str, Any] | None = None,
        test_cfg: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if class_loss not in CLASS_LOSSES:
            raise InputError(f"class_loss is {class_loss!r}; use {', '.join(CLASS_LOSSES)}.")
        self.num_classes, self.num_queries, self.strides = num_classes, num_queries, strides
        self.oriented, self.test_cfg = oriented, test_cfg or {}
        self.class_loss, self.loss_weights, self.cost_weights = (
            class_loss,
            loss_weights,
            cost_weights,
        )
        self.denoising_queries, self.label_noise = denoising_queries, label_noise
        self.dense_matches, self.box_matches = dense_matches, box_matches
        self.space_type = OrientedSpace if oriented else HorizontalSpace
        d, box_width = channels or in_channels[0], self.space_type.width

        projections = [ConvNorm(width, d, activation=nn.Identity) for width in in_channels]
        self.projections = nn.ModuleList(projections)
        self.selector = QuerySelector(d, num_classes, box_width, class_bias, dense_matches > 0)
        self.positions = mlp(self.space_type.description_width, 2 * d, d)
        self.label_embedding = nn.Embedding(num_classes + 1, d) if denoising_queries else None
        self.layers = nn.ModuleList(
            DecoderLayer(
                DeformableAttention(d, heads, len(strides), points),
                ffn_channels,
                ClassScores(d, num_classes, class_bias),
                box_width,
                relations,
                rival_prior,
            )
            for _ in range(num_layers)
        )
        for layer in (*(projection.conv for projection in projections), *self.positions[::2]):
            nn.init.xavier_uniform_(layer.weight)

    def init_weights(self) -> None:
        """Done in the constructors. The stock method would only reset offsets that we lack."""

    def box_space(self, levels: Sequence[Tensor]) -> BoxSpace:
        shapes = [(level.shape[2], level.shape[3]) for level in levels]
        return self.space_type(shapes, self.strides, levels[0].device)

    def forward(
        self,
        levels: Sequence[Tensor],
        noisy: NoisyQueries | None = None,
        dense_tokens: tuple[Tensor, Tensor] | None = None,
    ) -> Outputs:
        space = self.box_space(levels)
        projected = zip(self.projections, levels, strict=True)
        memory = torch.cat([project(x).flatten(2).mT for project, x in projected], 1)
        count = self.num_queries
        if not self.training:
            count = self.test_cfg.get("num_queries", count)
        tokens, token_logits, anchors, chosen = self.selector(memory, space, count)
        rows = torch.arange(len(memory), device=memory.device)[:, None], chosen
        queries, proposal_logits, count = tokens[rows], token_logits[rows], chosen.shape[1]
        proposals = self.selector.propose(queries, anchors[chosen], space)
        dense_boxes = None
        if dense_tokens is not None:
            dense_boxes = self.selector.propose(
                tokens[dense_tokens], anchors[dense_tokens[1]], space
            )

        queries, boxes, bias = queries.detach(), proposals.detach(), None
        if noisy is not None and self.label_embedding is not None:
            queries = torch.cat([self.label_embedding(noisy.labels).to(queries.dtype), queries], 1)
            boxes, bias = torch.cat([noisy.boxes, boxes], 1), noisy.attention_bias(count)
        memory = memory.mT.contiguous() if self.training else memory.mT
        logits, attached, all_logits, all_boxes = proposal_logits, boxes, [], []
        for layer in self.layers:
            positions = self.positions(space.describe(boxes))
            queries, logits, deltas = layer(
                queries, positions, boxes, logits[:, -count:], memory, space, bias
            )
            refined = space.refine(boxes, deltas)
            if self.training or layer is self.layers[-1]:
                # As in DINO, a layer's loss also reaches the deltas of the layer before.
                all_boxes.append(space.refine(attached, deltas) if self.training else refined)
                all_logits.append(logits)
            attached, boxes = refined, refined.detach()
        stacks = torch.stack(all_logits), torch.stack(all_boxes)
        return Outputs(*stacks, proposal_logits, proposals, token_logits, dense_boxes)

    def loss(
        self, x: Sequence[Tensor], batch_data_samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        space = self.box_space(x)
        targets = Targets.of(batch_data_samples, space)
        noisy = noisy_queries(
            targets, space, self.num_classes, self.denoising_queries, self.label_noise
        )
        cells = None
        if self.dense_matches:
            cells = matching.match_cells(targets, space, self.dense_matches)
        outputs = self(x, noisy, cells and (targets.images[:, None], cells[0]))
        return self.loss_by_feat(outputs, targets, space, noisy, cells)

    def loss_by_feat(
        self,
        outputs: Outputs,
        targets: Targets,
        space: BoxSpace,
        noisy: NoisyQueries | None = None,
        cells: tuple[Tensor, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        criterion = SetLoss(space, self.class_loss, self.loss_weights)

        def paired(logits: Tensor, boxes: Tensor, pairs: Pairs) -> dict[str, Tensor]:
            objects = pairs.images, pairs.slots
            terms, iou = criterion.of_boxes(boxes[pairs[:3]], targets.boxes[objects])
            places = (*pairs[:3], targets.labels[objects])
            return dict(loss_cls=criterion.of_classes(logits, places, iou), **terms)

        def per_positive(terms: dict[str, Tensor], count: Any, prefix: str) -> dict[str, Tensor]:
            count = reduce_mean(count + outputs.boxes.new_zeros(())).clamp(min=1)
            return {prefix + name: value / count for name, value in terms.items()}

        count = outputs.proposals.shape[1]
        logits, boxes = outputs.logits[:, :, -count:], outputs.boxes[:, :, -count:]
        if cells is None:  # otherwise the dense loss trains the proposals
            logits = torch.cat([outputs.proposal_logits[None], logits])
            boxes = torch.cat([outputs.proposals[None], boxes])
        pairs = matching.match_one_to_one(logits, boxes, targets, space, self.cost_weights)
        matched = int(np.minimum(targets.counts, count).sum())
        losses = per_positive(paired(logits, boxes, pairs), matched, "")

        if self.label_embedding is not None:
            # Without objects there are no noisy queries, but every process must log the same
            # terms and give the embedding a gradient.
            terms, positives = dict.fromkeys(losses, 0 * self.label_embedding.weight.sum()), 0
            if noisy is not None:
                pairs = noisy.pairs(targets, len(self.layers))
                terms = paired(outputs.logits[:, :, :-count], outputs.boxes[:, :, :-count], pairs)
                positives = noisy.groups * len(targets.slots)
            losses |= per_positive(terms, positives, "dn_")
        if self.box_matches:
            pairs = matching.match_nearest(boxes, targets, space, self.box_matches)
            found, truth = boxes[pairs[:3]], targets.boxes[pairs.images, pairs.slots]
            is_near = space.similarity(found.detach(), truth) > _NEAR_ENOUGH
            terms, _ = criterion.of_boxes(found, truth, is_near)
            losses |= per_positive(terms, is_near.sum() / len(boxes), "spare_")
        if cells is not None and outputs.dense_boxes is not None:
            (tokens, is_kept), objects = cells, (targets.images[:, None], targets.slots[:, None])
            truth = targets.boxes[objects].expand_as(outputs.dense_boxes)
            terms, iou = criterion.of_boxes(outputs.dense_boxes, truth, is_kept)
            places = objects[0], tokens, targets.labels[objects]
            iou = torch.where(is_kept, iou, -1)
            terms["loss_cls"] = criterion.of_classes(outputs.token_logits, places, iou)
            losses |= per_positive(terms, is_kept.sum() / len(self.layers), "dense_")
        return losses

    def decode(self, levels: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Each query's box in the input's pixels, its score and its best class."""
        outputs = self(levels)
        logits, labels = outputs.logits[-1].max(-1)
        return self.box_space(levels).to_pixels(outputs.boxes[-1]), logits.sigmoid(), labels

    def predict(
        self,
        x: Sequence[Tensor],
        batch_data_samples: Sequence[DetDataSample],
        rescale: bool = False,
    ) -> list[InstanceData]:
        all_boxes, all_scores, all_labels = self.decode(x)
        all_scores, order = all_scores.sort(descending=True)
        all_boxes, all_labels = (
            all_boxes.take_along_dim(order[..., None], 1),
            all_labels.gather(1, order),
        )
        counts = (all_scores >= self.test_cfg.get("score_thr", 0)).sum(1).tolist()
        results = []
        for image, (sample, count) in enumerate(zip(batch_data_samples, counts, strict=True)):
            boxes = self._place(all_boxes[image, :count], sample.metainfo, rescale)
            scores, labels = all_scores[image, :count], all_labels[image, :count]
            results.append(InstanceData(bboxes=boxes, scores=scores, labels=labels))
        return results

    def _place(self, boxes: Tensor, meta: Mapping[str, Any], rescale: bool) -> Tensor:
        scale_x, scale_y = meta.get("scale_factor", (1, 1)) if rescale else (1, 1)
        if self.oriented:
            rotated = RotatedBoxes(boxes)
            rotated.rescale_((1 / scale_x, 1 / scale_y))
            return rotated.regularize_boxes("le90")
        height, width = meta["img_shape"][:2]
        x, y = boxes[:, ::2].clamp(0, width) / scale_x, boxes[:, 1::2].clamp(0, height) / scale_y
        return torch.stack([x, y], -1).flatten(1)
