"""Hugging Face's Llama and Qwen3 stated a second time, on purpose.

Verification must learn neither the layout from the table nor the RoPE settings from the config translation.
"""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from convert.families.family import Tensors
from convert.families.plain_attention import plain_attention
from convert.files.jsonfile import Json


def forward(weights: Tensors, hf: Json, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
    width = int(hf["head_dim"] or hf["hidden_size"] // hf["num_attention_heads"])
    head = weights["lm_head.weight" if "lm_head.weight" in weights else "embed_tokens.weight"]
    x = F.embedding(ids, weights.get("embed_tokens.weight", head))
    angles = positions[:, None, None] * torch.tensor(list(_frequencies(hf, width)), dtype=torch.float64)
    cos, sin = angles.cos().float().to(x.device), angles.sin().float().to(x.device)

    def norm(x: Tensor, name: str) -> Tensor:
        return F.rms_norm(x, x.shape[-1:], weights[f"{name}.weight"], hf["rms_norm_eps"])

    def project(x: Tensor, name: str) -> Tensor:
        return F.linear(x, weights[f"{name}.weight"])

    def rotated(x: Tensor) -> Tensor:
        first, second = x.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)

    yield x
    for layer in range(int(hf["num_hidden_layers"])):
        block, attention = f"layers.{layer}", f"layers.{layer}.self_attn"
        normed = norm(x, f"{block}.input_layernorm")
        query, keys, values = (project(normed, f"{attention}.{p}_proj").unflatten(-1, (-1, width)) for p in "qkv")
        if hf["model_type"] == "qwen3":
            query, keys = norm(query, f"{attention}.q_norm"), norm(keys, f"{attention}.k_norm")
        group = query.shape[1] // keys.shape[1]
        keys, values = rotated(keys).repeat_interleave(group, 1), values.repeat_interleave(group, 1)
        x = x + project(plain_attention(rotated(query), keys, values), f"{attention}.o_proj")
        normed = norm(x, f"{block}.post_attention_layernorm")
        gated = F.silu(project(normed, f"{block}.mlp.gate_proj")) * project(normed, f"{block}.mlp.up_proj")
        x = x + project(gated, f"{block}.mlp.down_proj")
        yield x
    yield F.linear(norm(x, "norm"), head)


def _frequencies(hf: Json, width: int) -> Iterator[float]:
    rope: Json = hf.get("rope_scaling") or hf.get("rope_parameters") or {}
    for index in range(0, width, 2):
        frequency = 1 / (hf | rope)["rope_theta"] ** (index / width)
        if rope.get("rope_type", rope.get("type")) == "llama3":
            trained = (rope | hf).get("original_max_position_embeddings", hf["max_position_embeddings"])
            wavelength, low, high = 2 * math.pi / frequency, rope["low_freq_factor"], rope["high_freq_factor"]
            if wavelength > trained / low:
                frequency /= rope["factor"]
            elif wavelength >= trained / high:
                kept = (trained / wavelength - low) / (high - low)
                frequency *= kept + (1 - kept) / rope["factor"]
        yield frequency
