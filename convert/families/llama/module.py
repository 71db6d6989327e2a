"""Llama 3 and Qwen3 under the state-dict keys of the book's Llama3Model and Qwen3Model."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from convert.families.architecture import Architecture
from convert.inference.activations import ACTIVATIONS
from convert.inference.decoder import Decoder, KVCache, Linear, attend, blank, heads

Rotation = tuple[Tensor, Tensor]
MakeNorm = Callable[[int], nn.Module]


class RMSNorm(nn.Module):
    def __init__(self, width: int, key: str, epsilon: float) -> None:
        super().__init__()
        self.key, self.epsilon = key, epsilon
        self.register_parameter(key, blank(width))

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, x.shape[-1:], getattr(self, self.key), self.epsilon)


def frequencies(spec: Architecture) -> Tensor:
    """In float64: far into the context, float32 angles are too coarse to verify."""
    width = spec.head_dim
    plain = spec.rope_base ** (-torch.arange(0, width, 2, dtype=torch.float64) / width)
    if spec.rope_divisors:
        return plain / torch.tensor(spec.rope_divisors, dtype=torch.float64)
    if not (scaling := spec.rope_freq):
        return plain
    turns = plain * scaling["original_context_length"] / math.tau
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    return torch.lerp(plain / scaling["factor"], plain, ((turns - low) / (high - low)).clamp(0, 1))


def rotate(x: Tensor, rotation: Rotation) -> Tensor:
    cos, signed_sin = rotation
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), signed_sin)


class Attention(nn.Module):
    def __init__(self, spec: Architecture, norm: MakeNorm) -> None:
        super().__init__()
        width, self.head_dim = spec.emb_dim, spec.head_dim
        self.W_query = Linear(width, spec.n_heads * self.head_dim)
        self.W_key, self.W_value = (Linear(width, spec.n_kv_groups * self.head_dim) for _ in range(2))
        self.out_proj = Linear(spec.n_heads * self.head_dim, width)
        self.q_norm, self.k_norm = (norm(self.head_dim) if spec.qk_norm else nn.Identity() for _ in "qk")

    def forward(self, x: Tensor, rotation: Rotation, cache: KVCache | None) -> Tensor:
        query = rotate(self.q_norm(heads(self.W_query(x), self.head_dim)), rotation)
        keys = rotate(self.k_norm(heads(self.W_key(x), self.head_dim)), rotation)
        return self.out_proj(attend(query, keys, heads(self.W_value(x), self.head_dim), cache))


class FeedForward(nn.Module):
    def __init__(self, spec: Architecture) -> None:
        super().__init__()
        width, hidden, self.activate = spec.emb_dim, spec.hidden_dim, ACTIVATIONS[spec.activation]
        self.fc1, self.fc2, self.fc3 = Linear(width, hidden), Linear(width, hidden), Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc3(self.activate(self.fc1(x)) * self.fc2(x))


class Experts(nn.Module):
    def __init__(self, spec: Architecture) -> None:
        super().__init__()
        self.spec, wide = spec, (spec.emb_dim, spec.hidden_dim)
        self.gate = Linear(spec.emb_dim, spec.n_experts)
        self.fc1, self.fc2, self.fc3 = (
            nn.ModuleList(Linear(*sizes) for _ in range(spec.n_experts)) for sizes in (wide, wide, wide[::-1])
        )

    def forward(self, x: Tensor) -> Tensor:
        tokens, activate = x.flatten(0, 1), ACTIVATIONS[self.spec.activation]
        weights, chosen = self.gate(tokens).softmax(-1, torch.float32).topk(self.spec.experts_per_token)
        if self.spec.normalises_experts:
            weights = weights / weights.sum(-1, keepdim=True)
        y = torch.zeros_like(tokens)
        for expert in chosen.unique().tolist():
            rows, places = torch.where(chosen == expert)
            output = self.fc3[expert](activate(self.fc1[expert](tokens[rows])) * self.fc2[expert](tokens[rows]))
            y = y.index_add(0, rows, output * weights[rows, places, None].to(x.dtype))
        return y.view_as(x)


class Block(nn.Module):
    def __init__(self, spec: Architecture, norm: MakeNorm) -> None:
        super().__init__()
        self.att = Attention(spec, norm)
        self.ff = Experts(spec) if spec.n_experts else FeedForward(spec)
        self.norm1, self.norm2 = norm(spec.emb_dim), norm(spec.emb_dim)

    def forward(self, x: Tensor, rotation: Rotation, cache: KVCache | None) -> Tensor:
        x = x + self.att(self.norm1(x), rotation, cache)
        return x + self.ff(self.norm2(x))


class LlamaModel(Decoder):
    def __init__(self, spec: Architecture, norm_key: str) -> None:
        super().__init__(vars(spec))
        norm = partial(RMSNorm, key=norm_key, epsilon=spec.epsilon)
        self.frequencies = frequencies(spec)
        self.trf_blocks = nn.ModuleList(Block(spec, norm) for _ in range(spec.n_layers))
        self.final_norm = norm(spec.emb_dim)
        self.out_head = Linear(spec.emb_dim, spec.vocab_size)

    def embed(self, ids: Tensor, positions: Tensor) -> tuple[Tensor, Rotation]:
        x = self.tok_emb(ids)
        angles = positions[:, None] * self.frequencies
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        return x, (torch.cat([cos, cos], -1).to(x.device), torch.cat([-sin, sin], -1).to(x.device))
