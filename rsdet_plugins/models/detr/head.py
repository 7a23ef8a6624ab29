"""RT-DETR's head: from a feature pyramid to a set of boxes, with no NMS."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.structures import DetDataSample
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from mmrotate.structures.bbox import RotatedBoxes
from torch import Tensor, nn

from rsdet_plugins.errors import InputError
from rsdet_plugins.models.detr import matching
from rsdet_plugins.models.detr.box_space import BoxSpace
from rsdet_plugins.models.detr.criterion import SetCriterion
from rsdet_plugins.models.detr.decoder import ClassScores, DecoderLayer, Outputs, QuerySelector
from rsdet_plugins.models.detr.denoising import NoisyQueries, noisy_queries
from rsdet_plugins.models.detr.horizontal_space import HorizontalSpace
from rsdet_plugins.models.detr.losses import CLASS_LOSSES
from rsdet_plugins.models.detr.oriented_space import OrientedSpace
from rsdet_plugins.models.detr.targets import Pairs, Targets, pad_targets
from rsdet_plugins.models.layers.attention import mlp
from rsdet_plugins.models.layers.box_grid import BoxGrid
from rsdet_plugins.models.layers.conv import ConvNorm
from rsdet_plugins.models.layers.deformable import DeformableAttention
from rsdet_plugins.models.padding import PaddedDetections, best_first, take_rows, to_original_pixels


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
        box_grid: Sequence[int] | None = None,
        train_cfg: Mapping[str, Any] | None = None,
        test_cfg: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if class_loss not in CLASS_LOSSES:
            raise InputError(f"class_loss is {class_loss!r}; use {', '.join(CLASS_LOSSES)}.")
        if box_grid and (len(box_grid) != 2 or min(box_grid) < 2):
            raise InputError(f"box_grid is {box_grid!r}; give two numbers of points, as in (9, 5).")
        self.num_classes = num_classes
        self.num_queries = num_queries
        self.strides = strides
        self.oriented = oriented
        self.class_loss = class_loss
        self.loss_weights = loss_weights
        self.cost_weights = cost_weights
        self.denoising_queries = denoising_queries
        self.label_noise = label_noise
        self.dense_matches = dense_matches
        self.box_matches = box_matches
        self.test_cfg = test_cfg or {}
        self.space_type = OrientedSpace if oriented else HorizontalSpace
        channels = channels or in_channels[0]
        box_width = self.space_type.width

        projections = [ConvNorm(width, channels, activation=nn.Identity) for width in in_channels]
        self.projections = nn.ModuleList(projections)
        self.selector = QuerySelector(
            channels, num_classes, box_width, class_bias, dense_matches > 0
        )
        self.positions = mlp(self.space_type.description_width, 2 * channels, channels)
        self.label_embedding = (
            nn.Embedding(num_classes + 1, channels) if denoising_queries else None
        )
        self.layers = nn.ModuleList(
            DecoderLayer(
                DeformableAttention(channels, heads, len(strides), points),
                ffn_channels,
                ClassScores(channels, num_classes, class_bias),
                box_width,
                relations,
                rival_prior,
                BoxGrid(channels, box_grid) if box_grid else None,
            )
            for _ in range(num_layers)
        )
        for layer in (*(projection.conv for projection in projections), *self.positions[::2]):
            nn.init.xavier_uniform_(layer.weight)

    def init_weights(self) -> None:
        """Done in the constructors. The stock method would only reset offsets that we lack."""

    @property
    def query_count(self) -> int:
        """For one image, in the present mode and at a capacity of 1."""
        if self.training:
            return self.num_queries
        return self.test_cfg.get("num_queries", self.num_queries)

    def box_space(self, levels: Sequence[Tensor]) -> BoxSpace:
        """The arithmetic of boxes on a pyramid with the shapes of `levels`."""
        shapes = [(level.shape[2], level.shape[3]) for level in levels]
        return self.space_type(shapes, self.strides, levels[0].device)

    def forward(
        self,
        levels: Sequence[Tensor],
        noisy: NoisyQueries | None = None,
        dense_tokens: Tensor | None = None,
        capacity: int = 1,
    ) -> Outputs:
        """Decodes a pyramid of (batch, channels, height, width) maps.

        Args:
            levels: The neck's outputs, the finest first.
            noisy: In training, the denoising queries.
            dense_tokens: Places in a flattened (batch, tokens) table, whose boxes are wanted.
            capacity: How many times the usual number of queries to take.
        """
        space = self.box_space(levels)
        projected = zip(self.projections, levels, strict=True)
        memory = torch.cat([project(x).flatten(2).mT for project, x in projected], 1)
        selection = self.selector(memory, space, capacity * self.query_count)
        tokens, token_logits, anchors, chosen = selection
        queries, proposal_logits = take_rows(tokens, chosen), take_rows(token_logits, chosen)
        count = chosen.shape[1]
        proposals = self.selector.propose(queries, anchors[chosen], space)
        dense_boxes = None
        if dense_tokens is not None:
            dense_queries = tokens.flatten(0, 1).index_select(0, dense_tokens)
            dense_anchors = anchors[dense_tokens % len(anchors)]
            dense_boxes = self.selector.propose(dense_queries, dense_anchors, space)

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

    def pad_targets(self, samples: Sequence[DetDataSample], in_buckets: bool = False) -> Targets:
        """What `padded_loss` takes, still on the host."""
        return pad_targets(samples, self.space_type.width, self.denoising_queries, in_buckets)

    def loss(
        self, x: Sequence[Tensor], batch_data_samples: Sequence[DetDataSample]
    ) -> dict[str, Tensor]:
        """For MMDetection's own tools. Training calls `padded_loss` itself, so edit that."""
        return self.padded_loss(x, self.pad_targets(batch_data_samples).to(x[0].device))

    def padded_loss(self, levels: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
        """The loss terms by name. No shape in here depends on the values of `targets`."""
        space = self.box_space(levels)
        criterion = SetCriterion(space, targets, self.class_loss, self.loss_weights)
        noisy = cells = None
        if self.denoising_queries:
            noise = self.num_classes, self.denoising_queries, self.label_noise
            noisy = noisy_queries(targets, criterion.truth, space, *noise)
        if self.dense_matches:
            cells = matching.match_cells(targets, space, self.dense_matches)
        outputs = self(levels, noisy, None if cells is None else cells.predictions)
        return self.loss_by_feat(outputs, criterion, noisy, cells)

    def loss_by_feat(
        self,
        outputs: Outputs,
        criterion: SetCriterion,
        noisy: NoisyQueries | None = None,
        cells: Pairs | None = None,
    ) -> dict[str, Tensor]:
        """Each kind of prediction's loss terms: the queries' own, then the optional ones."""
        count = outputs.proposals.shape[1]
        logits, boxes = outputs.logits[:, :, -count:], outputs.boxes[:, :, -count:]
        if cells is None:  # otherwise the dense loss trains the proposals
            logits = torch.cat([outputs.proposal_logits[None], logits])
            boxes = torch.cat([outputs.proposals[None], boxes])
        comparisons = {"": criterion.one_to_one(logits, boxes, self.cost_weights)}
        if noisy is not None:
            denoised = outputs.logits[:, :, :-count], outputs.boxes[:, :, :-count]
            comparisons["dn_"] = criterion.denoising(*denoised, noisy)
        if self.box_matches:
            comparisons["spare_"] = criterion.spare_queries(boxes, self.box_matches)
        if cells is not None:
            comparisons["dense_"] = criterion.dense(outputs, cells)
        return criterion.losses(comparisons)

    def detect(
        self, levels: Sequence[Tensor], sizes: Tensor, capacity: int = 1
    ) -> PaddedDetections:
        """Each query's box in the input's pixels, with its best class.

        `sizes` is (batch, 2): each image's height and width before padding.
        """
        outputs = self(levels, None, None, capacity) if capacity > 1 else self(levels)
        logits, labels = outputs.logits[-1].max(-1)
        scores = logits.sigmoid()
        boxes = self.box_space(levels).to_pixels(outputs.boxes[-1])
        if self.oriented:
            boxes = RotatedBoxes(boxes, clone=False).regularize_boxes("le90")
        else:
            boxes = boxes.clamp(min=0).minimum(sizes.flip(1).repeat(1, 2)[:, None])
        scores = torch.where(scores >= self.test_cfg.get("score_thr", 0), scores, -1)
        return best_first(boxes, scores, labels, scores.shape[1])

    def predict(
        self,
        x: Sequence[Tensor],
        batch_data_samples: Sequence[DetDataSample],
        rescale: bool = False,
    ) -> list[InstanceData]:
        """`detect` for MMDetection's own tools."""
        sizes = x[0].new_tensor([s.img_shape[:2] for s in batch_data_samples], dtype=torch.float32)
        results = []
        for sample, *columns in zip(batch_data_samples, *self.detect(x, sizes), strict=True):
            boxes, scores, labels = (column[columns[1] >= 0] for column in columns)
            if rescale:
                boxes = to_original_pixels(boxes, sample.get("scale_factor", (1, 1)))
            results.append(InstanceData(bboxes=boxes, scores=scores, labels=labels))
        return results
