"""The book's GPTModel, of chapter 4 and of its KV-cache bonus."""

from collections.abc import Iterator

from torch import Tensor

from convert.errors import ConvertError
from convert.families import fields
from convert.families.architecture import EMBEDDING, HEAD, HEAD_BIAS, Architecture, Model, class_names, inexpressible
from convert.families.attention import attention, heads_of
from convert.families.book import Book
from convert.families.gpt2.sizes import EPSILON, MLP_FACTOR, given_heads, gpt2_architecture
from convert.families.layout import Tensors, find, in_each_layer, matrix_shape
from convert.files.jsonfile import Json
from convert.inference.weights import Weights
from convert.tensors import lazy
from convert.tensors.lazy import Lazy, Shape

PROGRAM = "the book's GPTModel"
SIZES = ("vocab_size", "context_length", "emb_dim", "n_heads", "n_layers")
MAX_MASKED_CONTEXT = 2**15


class CachingBookGPT(Book):
    marker = r"^pos_emb\.weight$|^trf_blocks\.0\.ff\.layers\."
    keys = (*SIZES, "drop_rate", "qkv_bias")
    heads_key = "n_heads"

    def shown(self, tensors: Tensors) -> Json:
        context_length, _ = matrix_shape(tensors, "pos_emb.weight")
        qkv_bias = bool(find(r"\.(W_\w+|qkv)\.bias$", tensors))
        return super().shown(tensors) | {"context_length": context_length, "qkv_bias": qkv_bias}

    def with_unshown(self, config: Json, tensors: Tensors, n_heads: int | None) -> Json:
        outputs, has_bias = matrix_shape(tensors, HEAD, EMBEDDING)[0], HEAD_BIAS in tensors
        # Chapter 6 swaps in a small head. One that is merely another size than the embedding is a fault.
        is_classifier = outputs < config["vocab_size"] // (1 if has_bias else 2)
        labels = class_names(config.get("labels"), outputs) if is_classifier else ()
        heads = config["n_heads"] if "n_heads" in config else given_heads(n_heads, config["emb_dim"])
        return config | {"n_heads": heads, "labels": labels, "head_bias": has_bias}

    def architecture(self, config: Json) -> Architecture:
        if config.get("n_kv_groups", config["n_heads"]) != config["n_heads"]:
            raise fields.unsupported(config, "n_kv_groups", "grouped queries in GPT-2")
        if config.get("kv_window_size") and fields.size(config, "kv_window_size") < config["context_length"]:
            raise fields.unsupported(config, "kv_window_size", "a sliding window")
        as_they_are = {key: config[key] for key in ("qkv_bias", "labels", "head_bias")}
        return gpt2_architecture(config, SIZES, drop_rate=fields.rate(config, "drop_rate"), **as_they_are)

    def fit(self, model: Model) -> Model:
        if model.spec.hidden_dim > MLP_FACTOR * model.spec.emb_dim:
            raise inexpressible(f"an MLP wider than {MLP_FACTOR}x (n_inner={model.spec.hidden_dim})", PROGRAM)
        model = model.grown(head_bias=True) if model.spec.labels else model.without_head_bias()
        return model.limited(PROGRAM, "activation_function", "gelu_new", EPSILON).grown(
            hidden_dim=MLP_FACTOR * model.spec.emb_dim
        )

    def config_of(self, spec: Architecture) -> Json:
        return super().config_of(spec) | ({"labels": list(spec.labels)} if spec.labels else {})

    def forward(self, w: Weights, config: Json, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
        x = w.embed(w.first_of("tok_emb.weight", "out_head.weight"), ids) + w.place("pos_emb.weight", positions)
        yield x
        for block in (f"trf_blocks.{layer}" for layer in range(config["n_layers"])):
            x = x + self.attend(w, config, self.norm(w, x, f"{block}.norm1"), f"{block}.att")
            hidden = w.linear(self.norm(w, x, f"{block}.norm2"), f"{block}.ff.layers.0", bias=True)
            x = x + w.linear(w.activate(hidden, "gelu_new"), f"{block}.ff.layers.2", bias=True)
            yield x
        has_bias = w.approximations.get("head_bias", "out_head.bias" in w.tensors)
        yield w.logits(
            self.norm(w, x, "final_norm"), "out_head" if "out_head.weight" in w.tensors else "tok_emb", has_bias
        )

    def norm(self, w: Weights, x: Tensor, layer: str) -> Tensor:
        return w.layer_norm(x, f"{layer}.scale", f"{layer}.shift", 1e-5)

    def attend(self, w: Weights, config: Json, x: Tensor, layer: str) -> Tensor:
        parts = (w.linear(x, f"{layer}.W_{part}", config["qkv_bias"]) for part in ("query", "key", "value"))
        return w.linear(attention(*(heads_of(part, config["n_heads"]) for part in parts)), f"{layer}.out_proj", True)


class BookGPT(CachingBookGPT):
    """The same, with a causal mask saved in every block."""

    def shapes(self, model: Model) -> dict[str, Shape]:
        square = model.spec.context_length, model.spec.context_length
        return super().shapes(model) | in_each_layer(model.spec.n_layers, "trf_blocks", {"att.mask": square})

    def buffers(self, model: Model) -> dict[str, Lazy]:
        context = model.spec.context_length
        if context > MAX_MASKED_CONTEXT:
            raise ConvertError(
                f"A context of {context:,} tokens is past the limit of {MAX_MASKED_CONTEXT:,} for the square masks "
                f"of {PROGRAM}. Use target=native-kv, which has none."
            )
        mask = lazy.causal_mask(context, lazy.common_dtype(model.tensors.values()))
        return {f"trf_blocks.{layer}.att.mask": mask for layer in range(model.spec.n_layers)}
