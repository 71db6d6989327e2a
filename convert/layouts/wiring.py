"""A layout's raw tensor names by role. Each is written by hand, never derived from a table: it is what checks them."""

from dataclasses import dataclass
from typing import Literal

from convert.model.architecture import Architecture
from convert.tensors.lazy import Shape


@dataclass(frozen=True, kw_only=True)
class Wiring:
    """Names are of layers, without ".weight". Those from `attention_norm` to `router` lie within a block."""

    embedding: str
    positions: str | None = None  # Learned ones. Without them, RoPE.
    blocks: str
    attention_norm: str
    qkv: tuple[str, ...]  # One name if the three are fused.
    qk_norms: tuple[str, ...] = ()
    attention_output: str
    mlp_norm: str
    output_norms: tuple[str, ...] = ()  # After the attention, and after the MLP.
    gate: str | None = None  # With a router, this and the next two hold "{expert}", or else are stacks.
    up: str
    down: str
    router: str | None = None
    final_norm: str
    head: str
    norm_scale: str = "weight"
    norm_shift: str | None = None  # LayerNorm's. Without one, RMSNorm.
    norm_offset: float = 0  # What the program adds to each scale.
    scales_embedding: bool = False  # By the root of the width.
    biases: Literal["none", "qkv", "all"] = "none"
    is_transposed: bool = False  # The blocks' matrices are stored as inputs by outputs.
    rope_pairs: Literal["halves", "neighbours"] = "halves"

    @property
    def stacks_experts(self) -> bool:
        return bool(self.router) and "{expert}" not in self.up

    def transposes(self, name: str) -> bool:
        return self.is_transposed and name.startswith(f"{self.blocks}.")

    def shapes(self, spec: Architecture) -> dict[str, Shape]:
        """Of every weight that the layout's program expects."""
        width, outputs = spec.emb_dim, len(spec.labels) or spec.vocab_size
        block = self._block_shapes(spec)
        shapes = {f"{self.blocks}.{layer}.{name}": block[name] for layer in range(spec.n_layers) for name in block}
        shapes[f"{self.embedding}.weight"] = spec.vocab_size, width
        if self.positions:
            shapes[f"{self.positions}.weight"] = spec.context_length, width
        shapes[f"{self.head}.weight"] = outputs, width
        if spec.head_bias:
            shapes[f"{self.head}.bias"] = (outputs,)
        return shapes | self._norm_shapes(self.final_norm, width)

    def _block_shapes(self, spec: Architecture) -> dict[str, Shape]:
        width, hidden = spec.emb_dim, spec.hidden_dim
        queries, keys = spec.n_heads * spec.head_dim, spec.n_kv_groups * spec.head_dim
        heights = (queries, keys, keys) if len(self.qkv) == 3 else (queries + 2 * keys,)
        matrices: dict[str, Shape] = {name: (height, width) for name, height in zip(self.qkv, heights, strict=True)}
        matrices[self.attention_output] = width, queries
        if self.router:
            matrices[self.router] = spec.n_experts, width
        stack = (spec.n_experts,) if self.stacks_experts else ()
        for expert in range(spec.n_experts or 1):
            for name, shape in ((self.gate, (hidden, width)), (self.up, (hidden, width)), (self.down, (width, hidden))):
                if name:
                    matrices[name.format(expert=expert)] = *stack, *shape

        shapes: dict[str, Shape] = {}
        for name in (self.attention_norm, self.mlp_norm, *self.output_norms):
            shapes |= self._norm_shapes(name, width)
        for name in self.qk_norms:
            shapes |= self._norm_shapes(name, spec.head_dim)
        for name, size in matrices.items():
            shapes[f"{name}.weight"] = size[::-1] if self.is_transposed else size
            if spec.qkv_bias if name in self.qkv else self.biases == "all":
                shapes[f"{name}.bias"] = size[:1]
        return shapes

    def _norm_shapes(self, norm: str, width: int) -> dict[str, Shape]:
        return {f"{norm}.{part}": (width,) for part in (self.norm_scale, self.norm_shift) if part}

    def first_block(self) -> set[str]:
        """The names that the first block may have, by which weights without a config are told apart."""
        norms = (self.attention_norm, self.mlp_norm, *self.qk_norms, *self.output_norms)
        matrices = list(filter(None, (*self.qkv, self.attention_output, self.gate, self.up, self.down, self.router)))
        names = [name for norm in norms for name in self._norm_shapes(norm, 0)]
        names += [f"{matrix}.weight" for matrix in matrices]
        names += [f"{matrix}.bias" for matrix in {"none": (), "qkv": self.qkv, "all": matrices}[self.biases]]
        return {f"{self.blocks}.0.{name.format(expert=0)}" for name in names}
