"""Llama: the book's Llama3Model, and the Llama2Model of its notebooks. The later families start from these layouts."""

from dataclasses import replace

from convert.families.family import Family
from convert.layouts import gguf, hf_rope
from convert.layouts.book import LLAMA3_SCALING, BookLayout, same_names
from convert.layouts.gguf import GGUFLayout
from convert.layouts.hf import HuggingFaceLayout
from convert.layouts.hyperparameters import Features
from convert.layouts.torchtitan import TorchtitanLayout
from convert.model.wiring import Wiring

BOOK = BookLayout(
    name="Llama3Model",
    module="llama3",
    wiring=Wiring(
        outer={"embedding": "tok_emb", "final_norm": "final_norm", "head": "out_head"},
        blocks="trf_blocks",
        block={
            "mixer_norm": "norm1",
            "query": "att.W_query",
            "key": "att.W_key",
            "value": "att.W_value",
            "attention_output": "att.out_proj",
            "mlp_norm": "norm2",
            "gate": "ff.fc1",
            "up": "ff.fc2",
            "down": "ff.fc3",
        },
    ),
    keys=same_names(
        "vocab_size", "context_length", "emb_dim", "n_heads", "n_layers", "hidden_dim", "n_kv_groups", "rope_base"
    ),
    groups=(LLAMA3_SCALING,),
    fixed={"epsilon": 1e-5, "activation": "silu"},
)
HF = HuggingFaceLayout(
    name="LlamaForCausalLM",
    model_type="llama",
    table="llama",
    body="model.",
    wiring=Wiring(
        outer={"embedding": "embed_tokens", "final_norm": "norm", "head": "lm_head"},
        blocks="layers",
        block={
            "mixer_norm": "input_layernorm",
            "query": "self_attn.q_proj",
            "key": "self_attn.k_proj",
            "value": "self_attn.v_proj",
            "attention_output": "self_attn.o_proj",
            "mlp_norm": "post_attention_layernorm",
            "gate": "mlp.gate_proj",
            "up": "mlp.up_proj",
            "down": "mlp.down_proj",
        },
    ),
    keys={
        "vocab_size": "vocab_size",
        "max_position_embeddings": "context_length",
        "hidden_size": "emb_dim",
        "num_attention_heads": "n_heads",
        "num_hidden_layers": "n_layers",
        "intermediate_size": "hidden_dim",
        "num_key_value_heads": "n_kv_groups",
        "head_dim": "head_dim",
        "hidden_act": "activation",
        "rms_norm_eps": "epsilon",
    },
    groups=(hf_rope.one_rope(),),
    defaults={
        "vocab_size": 32000,
        "max_position_embeddings": 2048,
        "hidden_size": 4096,
        "num_attention_heads": 32,
        "num_hidden_layers": 32,
        "intermediate_size": 11008,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000.0,
        "attention_dropout": 0.0,
        "tie_word_embeddings": False,
    },
)
GGUF = GGUFLayout(
    name="llama",
    table="llama-gguf",
    wiring=Wiring(
        outer={"embedding": "token_embd", "final_norm": "output_norm", "head": "output"},
        blocks="blk",
        block={
            "mixer_norm": "attn_norm",
            "query": "attn_q",
            "key": "attn_k",
            "value": "attn_v",
            "attention_output": "attn_output",
            "mlp_norm": "ffn_norm",
            "gate": "ffn_gate",
            "up": "ffn_up",
            "down": "ffn_down",
        },
        rope_pairs="neighbours",
    ),
    keys={
        **gguf.KEYS,
        "attention.head_count_kv": "n_kv_groups",
        "attention.key_length": "head_dim",
        "attention.value_length": "head_dim",
        "attention.layer_norm_rms_epsilon": "epsilon",
        "rope.dimension_count": "rope_dims",
        "rope.freq_base": "rope_base",
    },
    groups=(gguf.rope_scaling(("llama3", "linear", "yarn")),),
    fixed={"activation": "silu"},
    quantities={"head_dim": lambda attention: attention.head_dim},
)
TORCHTITAN = TorchtitanLayout.like(
    HF,
    name="Llama 3",
    table="llama-torchtitan",
    wiring=Wiring(
        outer={"embedding": "tok_embeddings", "final_norm": "norm", "head": "output"},
        blocks="layers",
        block={
            "mixer_norm": "attention_norm",
            "query": "attention.wq",
            "key": "attention.wk",
            "value": "attention.wv",
            "attention_output": "attention.wo",
            "mlp_norm": "ffn_norm",
            "gate": "feed_forward.w1",
            "up": "feed_forward.w3",
            "down": "feed_forward.w2",
        },
        rope_pairs="neighbours",
    ),
    quantities=GGUF.quantities,
    stock_settings={
        "hidden_act": "silu",
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    },
)
# The layouts that Mistral shares, which torchtitan does not train.
COMMON_LAYOUTS = {"native": BOOK, "native-kv": replace(BOOK, module="kv_cache.llama3"), "hf": HF, "gguf": GGUF}

LLAMA = Family(
    name="llama",
    features=Features(),
    book_wiring=BOOK.wiring,
    layouts={**COMMON_LAYOUTS, "torchtitan": TORCHTITAN},
)
FAMILIES = [LLAMA]
