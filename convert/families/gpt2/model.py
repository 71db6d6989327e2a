"""GPT-2 under the state-dict keys of the book's GPTModel."""

import torch.nn.functional as F
from torch import Tensor, nn

from convert.files.jsonfile import Json
from convert.inference.decoder import Decoder, KVCache, Linear, attend, blank, embedding, heads

EPSILON = 1e-5
MLP_FACTOR = 4


class LayerNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale, self.shift = blank(width), blank(width)

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self.scale, self.shift, EPSILON)


class Attention(nn.Module):
    def __init__(self, config: Json) -> None:
        super().__init__()
        width = config["emb_dim"]
        self.head_dim, self.drop_rate = width // config["n_heads"], config["drop_rate"]
        self.W_query, self.W_key, self.W_value = (Linear(width, width, config["qkv_bias"]) for _ in range(3))
        self.out_proj = Linear(width, width, bias=True)

    def forward(self, x: Tensor, cache: KVCache | None) -> Tensor:
        query, keys, values = (heads(w(x), self.head_dim) for w in (self.W_query, self.W_key, self.W_value))
        return self.out_proj(attend(query, keys, values, cache, self.drop_rate if self.training else 0))


class Block(nn.Module):
    def __init__(self, config: Json) -> None:
        super().__init__()
        width, hidden = config["emb_dim"], MLP_FACTOR * config["emb_dim"]
        mlp = nn.Sequential(Linear(width, hidden, bias=True), nn.GELU("tanh"), Linear(hidden, width, bias=True))
        self.att = Attention(config)
        self.ff = nn.ModuleDict({"layers": mlp})
        self.norm1, self.norm2 = LayerNorm(width), LayerNorm(width)
        self.drop = nn.Dropout(config["drop_rate"])

    def forward(self, x: Tensor, _: None, cache: KVCache | None) -> Tensor:
        x = x + self.drop(self.att(self.norm1(x), cache))
        return x + self.drop(self.ff["layers"](self.norm2(x)))


class GPT2Model(Decoder):
    def __init__(self, config: Json) -> None:
        super().__init__(config)
        self.pos_emb = embedding(config["context_length"], config["emb_dim"])
        self.drop = nn.Dropout(config["drop_rate"])
        self.trf_blocks = nn.ModuleList(Block(config) for _ in range(config["n_layers"]))
        self.final_norm = LayerNorm(config["emb_dim"])
        self.out_head = Linear(config["emb_dim"], config["vocab_size"])

    def embed(self, ids: Tensor, positions: Tensor) -> tuple[Tensor, None]:
        return self.drop(self.tok_emb(ids) + self.pos_emb(positions.to(ids.device))), None
