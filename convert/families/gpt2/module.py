"""GPT-2 under the state-dict keys of the book's GPTModel."""

import torch.nn.functional as F
from torch import Tensor, nn

from convert.families.architecture import Architecture
from convert.inference.activations import Activation
from convert.inference.decoder import Decoder, KVCache, Linear, attend, blank, embedding, heads


class LayerNorm(nn.Module):
    def __init__(self, spec: Architecture) -> None:
        super().__init__()
        self.scale, self.shift, self.epsilon = blank(spec.emb_dim), blank(spec.emb_dim), spec.epsilon

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self.scale, self.shift, self.epsilon)


class Attention(nn.Module):
    def __init__(self, spec: Architecture) -> None:
        super().__init__()
        width = spec.emb_dim
        self.head_dim, self.drop_rate = spec.head_dim, spec.drop_rate
        self.W_query, self.W_key, self.W_value = (Linear(width, width, spec.qkv_bias) for _ in range(3))
        self.out_proj = Linear(width, width, bias=True)

    def forward(self, x: Tensor, cache: KVCache | None) -> Tensor:
        query, keys, values = (heads(w(x), self.head_dim) for w in (self.W_query, self.W_key, self.W_value))
        return self.out_proj(attend(query, keys, values, cache, self.drop_rate if self.training else 0))


class Block(nn.Module):
    def __init__(self, spec: Architecture) -> None:
        super().__init__()
        width, hidden = spec.emb_dim, spec.hidden_dim
        mlp = Linear(width, hidden, bias=True), Activation(spec.activation), Linear(hidden, width, bias=True)
        self.att = Attention(spec)
        self.ff = nn.ModuleDict({"layers": nn.Sequential(*mlp)})
        self.norm1, self.norm2 = LayerNorm(spec), LayerNorm(spec)
        self.drop = nn.Dropout(spec.drop_rate)

    def forward(self, x: Tensor, _: None, cache: KVCache | None) -> Tensor:
        x = x + self.drop(self.att(self.norm1(x), cache))
        return x + self.drop(self.ff["layers"](self.norm2(x)))


class GPT2Model(Decoder):
    def __init__(self, spec: Architecture) -> None:
        super().__init__(vars(spec))
        self.pos_emb = embedding(spec.context_length, spec.emb_dim)
        self.drop = nn.Dropout(spec.drop_rate)
        self.trf_blocks = nn.ModuleList(Block(spec) for _ in range(spec.n_layers))
        self.final_norm = LayerNorm(spec)
        self.out_head = Linear(spec.emb_dim, len(spec.labels) or spec.vocab_size, spec.head_bias)

    def embed(self, ids: Tensor, positions: Tensor) -> tuple[Tensor, None]:
        return self.drop(self.tok_emb(ids) + self.pos_emb(positions.to(ids.device))), None
