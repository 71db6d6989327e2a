"""Llama: the book's Llama3Model, and the Llama2Model of its notebooks. The later families start from these layouts."""

from dataclasses import replace

from convert.families.family import Family
from convert.layouts import gguf
from convert.layouts.book import BookLayout, same_names
from convert.layouts.gguf import GGUFLayout
from convert.layouts.hf import HuggingFaceLayout
from convert.layouts.wiring import Wiring
from convert.model.architecture import Structure

BOOK = BookLayout(
    name="Llama3Model",
    module="llama3",
    wiring=Wiring(
        embedding="tok_emb",
        blocks="trf_blocks",
        attention_norm="norm1",
        qkv=("att.W_query", "att.W_key", "att.W_value"),
        attention_output="att.out_proj",
        mlp_norm="norm2",
        gate="ff.fc1",
        up="ff.fc2",
        down="ff.fc3",
        final_norm="final_norm",
        head="out_head",
    ),
    keys=same_names(
        "vocab_size", "context_length", "emb_dim", "n_heads", "n_layers", "hidden_dim", "n_kv_groups", "rope_base"
    ),
    fixed={"epsilon": 1e-5, "activation": "silu"},
    rope_types=("llama3",),
)
HF = HuggingFaceLayout(
    name="LlamaForCausalLM",
    model_type="llama",
    table="llama",
    body="model.",
    wiring=Wiring(
        embedding="embed_tokens",
        blocks="layers",
        attention_norm="input_layernorm",
        qkv=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        attention_output="self_attn.o_proj",
        mlp_norm="post_attention_layernorm",
        gate="mlp.gate_proj",
        up="mlp.up_proj",
        down="mlp.down_proj",
        final_norm="norm",
        head="lm_head",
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
        "rope_theta": "rope_base",
    },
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
    rope_types=("llama3", "linear", "yarn"),
)
GGUF = GGUFLayout(
    name="llama",
    table="llama-gguf",
    wiring=Wiring(
        embedding="token_embd",
        blocks="blk",
        attention_norm="attn_norm",
        qkv=("attn_q", "attn_k", "attn_v"),
        attention_output="attn_output",
        mlp_norm="ffn_norm",
        gate="ffn_gate",
        up="ffn_up",
        down="ffn_down",
        final_norm="output_norm",
        head="output",
        rope_pairs="neighbours",
    ),
    keys={
        **gguf.KEYS,
        "attention.head_count_kv": "n_kv_groups",
        "attention.key_length": "head_dim",
        "attention.value_length": "head_dim",
        "attention.layer_norm_rms_epsilon": "epsilon",
        "rope.dimension_count": "head_dim",
        "rope.freq_base": "rope_base",
    },
    fixed={"activation": "silu"},
    rope_types=("llama3", "linear", "yarn"),
    quantities={"head_dim": lambda config, _: config["rope.dimension_count"]},
    buffers=gguf.rope_divisors,
)

LLAMA = Family(
    name="llama",
    structure=Structure(),
    layouts={"native": BOOK, "native-kv": replace(BOOK, module="kv_cache.llama3"), "hf": HF, "gguf": GGUF},
)
