"""The book's Llama3Model and Qwen3Model, and the Llama2Model of its notebooks."""

from collections.abc import Iterator

from torch import Tensor

from convert.errors import ConvertError
from convert.families import fields
from convert.families.architecture import Architecture, Model, inexpressible
from convert.families.attention import attention, heads_of
from convert.families.book import Book
from convert.families.layout import Tensors, find, matrix_shape, refuse_tensors
from convert.families.llama.rope import llama3_frequency, plain_frequencies, rotated
from convert.families.llama.sizes import SCALING, SIZES, llama3_scaling, llama_architecture
from convert.files.jsonfile import Json
from convert.inference.weights import Weights


class BookLlama(Book):
    program = "the book's Llama3Model"
    marker = r"^trf_blocks\.0\.norm1\.weight$"
    block_parts = r"^(norm[12]|att\.(W_(query|key|value)|out_proj|[qk]_norm)|ff\.(fc|gate).*)\.(weight|scale)"
    keys = (*SIZES, "rope_base", "rope_freq")
    norm, epsilon = "weight", 1e-5

    def matches(self, tensors: Tensors, saved: Json) -> bool:
        return super().matches(tensors, saved) and bool(find(r"\.ff\.fc1\.", tensors))

    def shown(self, tensors: Tensors) -> Json:
        return super().shown(tensors) | self.mlp_shown(tensors)

    def mlp_shown(self, tensors: Tensors) -> Json:
        return {"hidden_dim": matrix_shape(tensors, "trf_blocks.0.ff.fc1.weight")[0]}

    def with_unshown(self, config: Json, tensors: Tensors, n_heads: int | None) -> Json:
        refuse_tensors(
            tensors, {r"^out_head\.bias$": "a head with a bias, as a classifier has. Only GPT-2's converts."}
        )
        if "trf_blocks.0.att.cos" in tensors and not config.keys() & {"n_kv_groups", "rope_base"}:
            # Llama2Model has no settings for these. Its saved buffers are held against them.
            config = config | {"n_kv_groups": config.get("n_heads"), "rope_base": 10_000}
        if missing := [key for key in (*SIZES, "rope_base") if config.get(key) is None]:
            raise ConvertError(
                f"These are weights of {self.program}, which do not show their {', '.join(missing)}.\n"
                "Put the dict that it was built from beside them as config.json, or name its preset with model=."
            )
        return {"rope_freq": None, "qk_norm": "qk_norm" in self.keys} | config

    def architecture(self, config: Json) -> Architecture:
        if config["qk_norm"] != ("qk_norm" in self.keys):
            raise fields.unsupported(config, "qk_norm", "query and key norms in Llama, or none in Qwen3")
        if (scaling := config["rope_freq"]) and not (isinstance(scaling, dict) and "rope_freq" in self.keys):
            raise fields.unsupported(config, "rope_freq", "another kind of RoPE")
        return llama_architecture(
            config,
            SIZES,
            epsilon=self.epsilon,
            activation="silu",
            qk_norm=bool(config["qk_norm"]),
            rope_base=fields.positive(config, "rope_base"),
            rope_freq=llama3_scaling(scaling, "original_context_length") if scaling else None,
        )

    def fit(self, model: Model) -> Model:
        spec = model.spec
        if "head_dim" not in self.keys and spec.head_dim * spec.n_heads != spec.emb_dim:
            raise inexpressible(f"heads that do not add up to its width (head_dim={spec.head_dim})", self.program)
        if "rope_freq" not in self.keys and spec.rope_freq:
            raise inexpressible("the RoPE type llama3", self.program)
        return model.limited(self.program, "hidden_act", "silu", self.epsilon)

    def config(self, model: Model) -> Json:
        return super().config(model) | {"dtype": None}  # The target fills it in.

    def forward(self, w: Weights, config: Json, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
        def norm(x: Tensor, layer: str) -> Tensor:
            return w.rms_norm(x, f"{layer}.{self.norm}", self.epsilon)

        frequencies = plain_frequencies(
            config["rope_base"], config.get("head_dim") or config["emb_dim"] // config["n_heads"]
        )
        if scaling := config.get("rope_freq"):
            frequencies = [llama3_frequency(plain, *(scaling[key] for key in SCALING)) for plain in frequencies]
        x = w.embed(w.first_of("tok_emb.weight", "out_head.weight"), ids)
        yield x
        for block in (f"trf_blocks.{layer}" for layer in range(config["n_layers"])):
            normed = norm(x, f"{block}.norm1")
            query = heads_of(w.linear(normed, f"{block}.att.W_query"), config["n_heads"])
            keys = heads_of(w.linear(normed, f"{block}.att.W_key"), config["n_kv_groups"])
            values = heads_of(w.linear(normed, f"{block}.att.W_value"), config["n_kv_groups"])
            if config.get("qk_norm"):
                query, keys = norm(query, f"{block}.att.q_norm"), norm(keys, f"{block}.att.k_norm")
            mixed = attention(rotated(query, positions, frequencies), rotated(keys, positions, frequencies), values)
            x = x + w.linear(mixed, f"{block}.att.out_proj")
            x = x + self.feed_forward(w, config, norm(x, f"{block}.norm2"), f"{block}.ff")
            yield x
        yield w.logits(norm(x, "final_norm"), "out_head" if "out_head.weight" in w.tensors else "tok_emb")

    def feed_forward(self, w: Weights, config: Json, x: Tensor, layer: str) -> Tensor:
        return w.gated(x, "silu", f"{layer}.fc1", f"{layer}.fc2", f"{layer}.fc3")


class BookQwen3(BookLlama):
    program = "the book's Qwen3Model"
    marker = r"^trf_blocks\.0\.norm1\.scale$"
    keys = (*SIZES, "rope_base", "head_dim", "qk_norm")
    norm, epsilon = "scale", 1e-6
