"""GPT-2's source layouts stated a second time, on purpose: verification must not learn them from the table."""

import math
import re
from collections.abc import Iterator

import torch.nn.functional as F
from torch import Tensor

from convert.families.family import Tensors
from convert.families.plain_attention import plain_attention
from convert.files.jsonfile import Json

EXACT_GELU = ("gelu", "gelu_python")


def forward(weights: Tensors, hf: Json, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
    width, head_count = int(hf["n_embd"]), int(hf["n_head"])
    head_names = [name for name in ("lm_head.weight", "lm_head.decoder.weight", "wte.weight") if name in weights]
    head = weights[head_names[0]]

    def norm(x: Tensor, name: str) -> Tensor:
        scale, shift = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return F.layer_norm(x, (width,), scale, shift, hf["layer_norm_epsilon"])

    def conv1d(x: Tensor, name: str, columns: slice = slice(None), gain: float = 1) -> Tensor:
        matrix, bias = weights[f"{name}.weight"][:, columns], weights[f"{name}.bias"][columns]
        if gain != 1:  # Applied to the weights, so that they round as the artifact's do.
            matrix, bias = matrix.float() * gain, bias.float() * gain
        return F.linear(x, matrix.T, bias)

    x = F.embedding(ids, weights.get("wte.weight", head)) + F.embedding(positions, weights["wpe.weight"])
    yield x
    for layer in range(int(hf["n_layer"])):
        block = f"h.{layer}"
        gain = 1.0 if hf["scale_attn_weights"] else math.sqrt(width // head_count)
        if hf["scale_attn_by_inverse_layer_idx"]:
            gain /= layer + 1
        normed = norm(x, f"{block}.ln_1")
        query = conv1d(normed, f"{block}.attn.c_attn", slice(width), gain)
        keys, values = conv1d(normed, f"{block}.attn.c_attn", slice(width, None)).chunk(2, dim=-1)
        mixed = plain_attention(*(part.unflatten(-1, (head_count, -1)) for part in (query, keys, values)))
        x = x + conv1d(mixed, f"{block}.attn.c_proj")
        hidden = conv1d(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
        hidden = F.gelu(hidden, approximate="none" if hf["activation_function"] in EXACT_GELU else "tanh")
        x = x + conv1d(hidden, f"{block}.mlp.c_proj")
        yield x
    yield F.linear(norm(x, "ln_f"), head)


def unfused(tensors: Tensors) -> Tensors:
    """The book's GPTModelFast as its GPTModel."""
    plain = {}
    for name, tensor in tensors.items():
        if ".qkv." in name:
            for part, view in zip(("W_query", "W_key", "W_value"), tensor.chunk(3), strict=True):
                plain[name.replace("qkv", part)] = view
        else:
            name = re.sub(r"(norm\d?)\.weight$", r"\1.scale", name.replace(".proj.", ".out_proj."))
            plain[re.sub(r"(norm\d?)\.bias$", r"\1.shift", name)] = tensor
    return plain
