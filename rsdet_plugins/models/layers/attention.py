"""Attention over (batch, tokens, channels)."""

import math
from itertools import pairwise

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F


def mlp(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """Linear layers from each width to the next, with an activation between them."""
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
    if not (q.is_cpu and q.requires_grad and q.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(q, k, v, bias)
    # On a CPU the gradients take four times as long in bf16.
    with torch.autocast("cpu", enabled=False):
        return F.scaled_dot_product_attention(q.float(), k.float(), v.float(), bias)


class SelfAttention(nn.Module):
    """Fused attention, with positions added to queries and keys."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qk, self.v = nn.Linear(channels, 2 * channels), nn.Linear(channels, channels)
        self.out = nn.Linear(channels, channels)
        bound = math.sqrt(6 / (4 * channels))  # nn.MultiheadAttention's start
        for layer in (self.qk, self.v):
            nn.init.uniform_(layer.weight, -bound, bound)
        for layer in (self.qk, self.v, self.out):
            nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tensor, positions: Tensor, bias: Tensor | None = None) -> Tensor:
        """Takes and returns (batch, tokens, channels). `bias` is added to the logits."""
        q, k, v = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (*self.qk(tokens + positions).chunk(2, -1), self.v(tokens))
        )
        return self.out(_attend(q, k, v, bias).transpose(1, 2).flatten(2))


@MODELS.register_module()
class AIFI(nn.Module):
    """RT-DETR's encoder: one post-norm transformer layer on a (batch, channels, h, w) map."""

    def __init__(self, channels: int = 256, heads: int = 8, ffn_channels: int = 1024) -> None:
        super().__init__()
        self.attention = SelfAttention(channels, heads)
        self.ffn = mlp(channels, ffn_channels, channels, activation=nn.GELU)
        self.attention_norm, self.ffn_norm = nn.LayerNorm(channels), nn.LayerNorm(channels)

    @staticmethod
    def _positions(x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        rates = 10000 ** (torch.arange(channels // 4, device=x.device) * (-4 / channels))
        cell = torch.arange(height * width, device=x.device)[:, None]
        down, across = cell // width * rates, cell % width * rates
        return torch.cat([down.sin(), down.cos(), across.sin(), across.cos()], 1).to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        """Takes and returns (batch, channels, height, width)."""
        tokens = x.flatten(2).mT
        tokens = self.attention_norm(tokens + self.attention(tokens, self._positions(x)))
        tokens = self.ffn_norm(tokens + self.ffn(tokens))
        return tokens.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)
