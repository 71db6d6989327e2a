"""GPT-2: the book's GPTModel."""

import math
from dataclasses import replace

from convert.errors import ConvertError
from convert.families.classifier import fold_head_bias
from convert.families.family import Family
from convert.files.disk import Json
from convert.layouts import fields, gguf
from convert.layouts.book import BookLayout, same_names
from convert.layouts.gguf import GGUFLayout
from convert.layouts.hf import HuggingFaceLayout
from convert.layouts.nanogpt import NanoGPTLayout
from convert.layouts.wiring import Wiring
from convert.model.architecture import Structure
from convert.model.weights import Model
from convert.tensors import lazy
from convert.tensors.lazy import Lazy

MAX_MASKED_CONTEXT = 2**15
STOCK_VOCABULARIES = (50257, *range(50304, 51201, 64))  # GPT-2's own, bare or padded for speed.


def causal_masks(model: Model) -> dict[str, Lazy]:
    context = model.spec.context_length
    if context > MAX_MASKED_CONTEXT:
        raise ConvertError(
            f"A context of {context:,} tokens is past the limit of {MAX_MASKED_CONTEXT:,} for the square masks "
            "of the book's GPTModel. Use target=native-kv, which has none."
        )
    mask = lazy.causal_mask(context, lazy.common_dtype(model.tensors.values()))
    return {f"trf_blocks.{layer}.att.mask": mask for layer in range(model.spec.n_layers)}


def query_gain(config: Json, layer: int) -> float:
    """Other programs always divide scores by the root of the head size; the query makes up the rest."""
    gain = 1.0 if fields.flag(config, "scale_attn_weights") else math.sqrt(config["n_embd"] // config["n_head"])
    return gain / (layer + 1) if fields.flag(config, "scale_attn_by_inverse_layer_idx") else gain


BOOK = BookLayout(
    name="GPTModel",
    module="ch04",
    wiring=Wiring(
        embedding="tok_emb",
        positions="pos_emb",
        blocks="trf_blocks",
        attention_norm="norm1",
        qkv=("att.W_query", "att.W_key", "att.W_value"),
        attention_output="att.out_proj",
        mlp_norm="norm2",
        up="ff.layers.0",
        down="ff.layers.2",
        final_norm="final_norm",
        head="out_head",
        norm_scale="scale",
        norm_shift="shift",
        biases="all",
    ),
    keys=same_names("vocab_size", "context_length", "emb_dim", "n_heads", "n_layers", "drop_rate", "qkv_bias"),
    fixed={"epsilon": 1e-5, "activation": "gelu_new"},
    buffers=causal_masks,
)
FAST = replace(
    BOOK,
    name="GPTModelFast",
    table="gpt2-fast",
    wiring=replace(BOOK.wiring, qkv=("att.qkv",), attention_output="att.proj", norm_scale="weight", norm_shift="bias"),
)
HF = HuggingFaceLayout(
    name="GPT2LMHeadModel",
    model_type="gpt2",
    table="gpt2",
    body="transformer.",
    wiring=Wiring(
        embedding="wte",
        positions="wpe",
        blocks="h",
        attention_norm="ln_1",
        qkv=("attn.c_attn",),
        attention_output="attn.c_proj",
        mlp_norm="ln_2",
        up="mlp.c_fc",
        down="mlp.c_proj",
        final_norm="ln_f",
        head="lm_head",
        norm_shift="bias",
        biases="all",
        is_transposed=True,
    ),
    keys={
        "vocab_size": "vocab_size",
        "n_positions": "context_length",
        "n_ctx": "context_length",
        "n_embd": "emb_dim",
        "n_layer": "n_layers",
        "n_head": "n_heads",
        "n_inner": "hidden_dim",
        "activation_function": "activation",
        "layer_norm_epsilon": "epsilon",
    },
    synonyms={
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    },
    fixed={"qkv_bias": True},
    dropouts=("embd_pdrop", "attn_pdrop", "resid_pdrop"),
    defaults={
        "vocab_size": 50257,
        "n_positions": 1024,
        "n_embd": 768,
        "n_layer": 12,
        "n_head": 12,
        "activation_function": "gelu_new",
        "layer_norm_epsilon": 1e-5,
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "tie_word_embeddings": True,
        "embd_pdrop": 0.1,
        "attn_pdrop": 0.1,
        "resid_pdrop": 0.1,
    },
    quantities={"query_gain": query_gain},
)
CLASSIFIER = replace(
    HF,
    name="GPT2ForSequenceClassification",
    table="gpt2-classifier",
    wiring=replace(HF.wiring, head="score"),
    fold=fold_head_bias,
)
NANOGPT = NanoGPTLayout(
    name="GPT",
    table="gpt2-nanogpt",
    body="transformer.",
    wiring=replace(HF.wiring, is_transposed=False),
    keys={
        "vocab_size": "vocab_size",
        "block_size": "context_length",
        "n_embd": "emb_dim",
        "n_head": "n_heads",
        "n_layer": "n_layers",
        "dropout": "drop_rate",
    },
    fixed={"epsilon": 1e-5, "activation": "gelu", "qkv_bias": True},
    defaults={"bias": True},
)
GGUF = GGUFLayout(
    name="gpt2",
    table="gpt2-gguf",
    wiring=Wiring(
        embedding="token_embd",
        positions="position_embd",
        blocks="blk",
        attention_norm="attn_norm",
        qkv=("attn_qkv",),
        attention_output="attn_output",
        mlp_norm="ffn_norm",
        up="ffn_up",
        down="ffn_down",
        final_norm="output_norm",
        head="output",
        norm_shift="bias",
        biases="all",
    ),
    keys=gguf.KEYS | {"attention.layer_norm_epsilon": "epsilon"},
    fixed={"activation": "gelu_new", "qkv_bias": True},
)

GPT2 = Family(
    name="gpt2",
    structure=Structure(is_gpt2=True, norm_key="scale"),
    layouts={
        "native": BOOK,
        "native-kv": replace(BOOK, module="kv_cache.gpt2", buffers=lambda _: {}),
        "fast": FAST,
        "nanogpt": NANOGPT,
        "hf": HF,
        "hf-classifier": CLASSIFIER,
        "gguf": GGUF,
    },
    stock_tokenizers=dict.fromkeys(STOCK_VOCABULARIES, "gpt2-small"),
)
