"""Llama 3 and Qwen3 under the state-dict keys of the book's Llama3Model and Qwen3Model."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from convert.files.jsonfile import Json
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


def head_dim(config: Json) -> int:
    return config.get("head_dim") or config["emb_dim"] // config["n_heads"]


def frequencies(config: Json) -> Tensor:
    """In float64: far into the context, float32 angles are too coarse to verify."""
    width = head_dim(config)
    plain = config["rope_base"] ** (-torch.arange(0, width, 2, dtype=torch.float64) / width)
    if not (scaling := config.get("rope_freq")):
        return plain
    turns = plain * scaling["original_context_length"] / math.tau
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    return torch.lerp(plain / scaling["factor"], plain, ((turns - low) / (high - low)).clamp(0, 1))


def rotate(x: Tensor, rotation: Rotation) -> Tensor:
    cos, signed_sin = rotation
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), signed_sin)


class Attention(nn.Module):
    def __init__(self, config: Json, norm: MakeNorm) -> None:
        super().__init__()
        width, self.head_dim = config["emb_dim"], head_dim(config)
        self.W_query = Linear(width, config["n_heads"] * self.head_dim)
        self.W_key, self.W_value = (Linear(width, config["n_kv_groups"] * self.head_dim) for _ in range(2))
        self.out_proj = Linear(config["n_heads"] * self.head_dim, width)
        self.q_norm, self.k_norm = (norm(self.head_dim) if config.get("qk_norm") else nn.Identity() for _ in "qk")

    def forward(self, x: Tensor, rotation: Rotation, cache: KVCache | None) -> Tensor:
        query = rotate(self.q_norm(heads(self.W_query(x), self.head_dim)), rotation)
        keys = rotate(self.k_norm(heads(self.W_key(x), self.head_dim)), rotation)
        return self.out_proj(attend(query, keys, heads(self.W_value(x), self.head_dim), cache))


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.fc1, self.fc2, self.fc3 = Linear(width, hidden), Linear(width, hidden), Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc3(F.silu(self.fc1(x)) * self.fc2(x))


class Block(nn.Module):
    def __init__(self, config: Json, norm: MakeNorm) -> None:
        super().__init__()
        self.att = Attention(config, norm)
        self.ff = FeedForward(config["emb_dim"], config["hidden_dim"])
        self.norm1, self.norm2 = norm(config["emb_dim"]), norm(config["emb_dim"])

    def forward(self, x: Tensor, rotation: Rotation, cache: KVCache | None) -> Tensor:
        x = x + self.att(self.norm1(x), rotation, cache)
        return x + self.ff(self.norm2(x))


class LlamaModel(Decoder):
    def __init__(self, config: Json, norm: MakeNorm) -> None:
        super().__init__(config)
        self.trf_blocks = nn.ModuleList(Block(config, norm) for _ in range(config["n_layers"]))
        self.final_norm = norm(config["emb_dim"])
        self.out_head = Linear(config["emb_dim"], config["vocab_size"])

    def embed(self, ids: Tensor, positions: Tensor) -> tuple[Tensor, Rotation]:
        x = self.tok_emb(ids)
        angles = positions[:, None] * frequencies(self.config)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        return x, (torch.cat([cos, cos], -1).to(x.device), torch.cat([-sin, sin], -1).to(x.device))
