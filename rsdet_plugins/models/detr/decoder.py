"""Query selection and the decoder's layers."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rsdet_plugins.models.detr.box_space import BoxSpace
from rsdet_plugins.models.layers.attention import SelfAttention, mlp
from rsdet_plugins.models.layers.box_grid import BoxGrid
from rsdet_plugins.models.layers.deformable import DeformableAttention

_PAIRS_AT_ONCE = 2**25
_OFF_PEAK = 3.0  # logits that a token loses in the selection if a neighbour scores higher
_FAR = 1e-3  # attention that a query pays to one that it does not touch, relative to its twin


class ClassScores(nn.Linear):
    """In float32 whatever the precision, because bf16 would tie many scores."""

    def __init__(self, channels: int, classes: int, bias: float) -> None:
        super().__init__(channels, classes)
        nn.init.constant_(self.bias, bias)

    def forward(self, input: Tensor) -> Tensor:
        """From (..., channels) to (..., classes) logits."""
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


def _box_mlp(channels: int, width: int) -> nn.Sequential:
    layers = mlp(channels, channels, channels, width)
    for parameter in layers[-1].parameters():
        nn.init.zeros_(parameter)
    return layers


class Outputs(NamedTuple):
    """In training, every layer's; otherwise the last layer's alone."""

    logits: Tensor  # (layers, batch, noisy queries and then queries, classes)
    boxes: Tensor
    proposal_logits: Tensor  # (batch, queries, classes)
    proposals: Tensor
    token_logits: Tensor  # (batch, tokens, classes)
    dense_boxes: Tensor | None  # of the tokens asked for


class Selection(NamedTuple):
    """The encoder's tokens, and which of them become queries."""

    tokens: Tensor  # (batch, all tokens, channels)
    logits: Tensor
    anchors: Tensor
    chosen: Tensor  # (batch, queries)


class QuerySelector(nn.Module):
    """Scores every token, and proposes a box for the best."""

    def __init__(
        self, channels: int, classes: int, box_width: int, class_bias: float, peaks: bool
    ) -> None:
        super().__init__()
        self.peaks = peaks
        self.embed, self.norm = nn.Linear(channels, channels), nn.LayerNorm(channels)
        nn.init.xavier_uniform_(self.embed.weight)
        self.scores = ClassScores(channels, classes, class_bias)
        self.deltas = _box_mlp(channels, box_width)

    @staticmethod
    def _favour_peaks(best: Tensor, shapes: Sequence[tuple[int, int]]) -> Tensor:
        levels = best[:, None].split([height * width for height, width in shapes], -1)
        around = [
            F.max_pool2d(level.unflatten(-1, shape), 3, 1, 1).flatten(1)
            for level, shape in zip(levels, shapes, strict=True)
        ]
        return best - _OFF_PEAK * (best < torch.cat(around, 1))

    def forward(self, memory: Tensor, space: BoxSpace, count: int) -> Selection:
        """Chooses up to `count` of each image's (batch, tokens, channels) `memory`."""
        anchors, valid = space.anchors()
        tokens = self.norm(self.embed(memory if valid is None else memory * valid[:, None]))
        logits = self.scores(tokens)
        best = logits.detach().amax(-1)
        if self.peaks:
            best = self._favour_peaks(best, space.shapes)
        return Selection(tokens, logits, anchors, best.topk(min(count, len(anchors))).indices)

    def propose(self, tokens: Tensor, anchors: Tensor, space: BoxSpace) -> Tensor:
        """The (..., width) boxes of (..., channels) tokens that have these anchors."""
        return space.propose(anchors, self.deltas(tokens).float())


class Relations(NamedTuple):
    """How queries stand to each other, so that the decoder need not learn that from positions."""

    rivalry: Tensor  # (batch, queries, 3), added to each query through a linear layer
    attention_bias: Tensor

    @classmethod
    def of(cls, boxes: Tensor, logits: Tensor, space: BoxSpace) -> "Relations":
        """`logits` are of the last queries. Those before them are noisy, and have no rivals."""
        # A few images at a time, since a crowded tile has thousands of queries.
        parts = boxes.split(max(1, _PAIRS_AT_ONCE // boxes.shape[1] ** 2))
        by_part = [space.similarity(part[:, :, None], part[:, None]) for part in parts]
        likeness = by_part[0] if len(parts) == 1 else torch.cat(by_part)
        score, count = logits.detach().amax(-1), logits.shape[1]
        order = torch.arange(count, device=boxes.device)
        is_tied = (score[:, None] == score[..., None]) & (order < order[:, None])
        outranks = (score[:, None] > score[..., None]) | is_tied
        closest = (likeness[:, -count:, -count:] * outranks).amax(-1)
        rivalry = torch.stack([closest, closest**2, score.sigmoid()], -1)
        padded = F.pad(rivalry, (0, 0, boxes.shape[1] - count, 0))
        return cls(padded, (likeness + _FAR).log()[:, None])


class DecoderLayer(nn.Module):
    """Post-norm, with its own predictors."""

    def __init__(
        self,
        attention: DeformableAttention,
        ffn_channels: int,
        scores: ClassScores,
        box_width: int,
        relations: bool,
        rival_prior: float,
        grid: BoxGrid | None = None,
    ) -> None:
        super().__init__()
        self.rival_prior = rival_prior
        channels = scores.in_features
        self.rivalry = nn.Linear(3, channels) if relations else None
        self.self_attention = SelfAttention(channels, attention.heads)
        self.cross_attention = attention
        self.grid = grid
        self.ffn = mlp(channels, ffn_channels, channels)
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in range(3))
        self.scores, self.deltas = scores, _box_mlp(channels, box_width)

    def forward(
        self,
        queries: Tensor,
        positions: Tensor,
        boxes: Tensor,
        logits: Tensor,
        memory: Tensor,
        space: BoxSpace,
        bias: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One round of attention among the queries, and from them to the image.

        Args:
            queries: (batch, queries, channels).
            positions: Their boxes' embeddings, of the same shape.
            boxes: (batch, queries, width), in `space`.
            logits: The last layer's, for the queries that are not noisy.
            memory: (batch, channels, tokens), the flattened pyramid.
            space: The arithmetic of the boxes.
            bias: (queries, queries), added to the logits of their attention to each other.

        Returns:
            The new queries, their logits, and the deltas of their boxes.
        """
        handicap: Tensor | float = 0
        if self.rivalry is not None:
            rivalry, nearness = Relations.of(boxes, logits, space)
            queries = queries + self.rivalry(4 * rivalry)
            bias = nearness if bias is None else nearness + bias
            # Twins start out alike, and without this the matching may never come to favour one.
            handicap = self.rival_prior * rivalry[..., 1:2]
        queries = self.norms[0](queries + self.self_attention(queries, positions, bias))
        locate = partial(space.locate, boxes)
        seen = self.cross_attention(queries + positions, memory, space.shapes, locate)
        if self.grid is not None:
            seen = seen + self.grid(memory, space.shapes[0], locate)
        queries = self.norms[1](queries + seen)
        queries = self.norms[2](queries + self.ffn(queries))
        return queries, self.scores(queries) - handicap, self.deltas(queries).float()
