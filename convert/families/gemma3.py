"""Gemma 3: the Gemma3Model of the book's notebook. Most of its layers slide, with a RoPE of their own."""

from dataclasses import replace

from convert.families import qwen3
from convert.families.family import Family
from convert.layouts.book import same_names
from convert.model.architecture import Structure

BOOK = replace(
    qwen3.BOOK,
    name="Gemma3Model",
    module="ch05/12_gemma3/standalone-gemma3.ipynb",
    wiring=replace(
        qwen3.BOOK.wiring,
        blocks="blocks",
        attention_norm="input_layernorm",
        mlp_norm="pre_feedforward_layernorm",
        output_norms=("post_attention_layernorm", "post_feedforward_layernorm"),
        norm_offset=1,
        scales_embedding=True,
    ),
    keys={
        **qwen3.BOOK.keys,
        **same_names("rope_local_base", "sliding_window"),
        "query_pre_attn_scalar": "query_scalar",
    },
    fixed={"epsilon": 1e-6, "activation": "gelu_new"},
)
HF = replace(
    qwen3.HF,
    name="Gemma3ForCausalLM",
    model_type="gemma3_text",
    table="gemma3",
    wiring=replace(
        qwen3.HF.wiring,
        mlp_norm="pre_feedforward_layernorm",
        output_norms=("post_attention_layernorm", "post_feedforward_layernorm"),
        norm_offset=1,
        scales_embedding=True,
    ),
    keys={
        **{key: field for key, field in qwen3.HF.keys.items() if field != "activation"},
        "hidden_activation": "activation",
        "rope_local_base_freq": "rope_local_base",
        "sliding_window": "sliding_window",
        "query_pre_attn_scalar": "query_scalar",
    },
    defaults={
        "vocab_size": 262208,
        "max_position_embeddings": 131072,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "hidden_activation": "gelu_pytorch_tanh",
        "rms_norm_eps": 1e-6,
        "rope_theta": 1_000_000.0,
        "rope_local_base_freq": 10_000.0,
        "sliding_window": 4096,
        "query_pre_attn_scalar": 256,
        "attention_dropout": 0.0,
        "tie_word_embeddings": True,
    },
    rope_types=("linear",),
)
GGUF = replace(
    qwen3.GGUF,
    name="gemma3",
    table="gemma3-gguf",
    wiring=replace(qwen3.GGUF.wiring, output_norms=("post_attention_norm", "post_ffw_norm"), scales_embedding=True),
    keys={
        **qwen3.GGUF.keys,
        "attention.sliding_window": "sliding_window",
        "rope.freq_base_swa": "rope_local_base",
        "rope.local.freq_base": "rope_local_base",  # Ollama's spelling.
    },
    fixed={"activation": "gelu_new"},
    rope_types=("linear",),
)

GEMMA3 = Family(
    name="gemma3",
    structure=Structure(qk_norm=True, is_gemma=True, norm_key="scale"),
    layouts={
        "native": BOOK,
        "native-kv": replace(BOOK, module="ch05/12_gemma3/standalone-gemma3-plus-kvcache.ipynb"),
        "hf": HF,
        "gguf": GGUF,
    },
)
