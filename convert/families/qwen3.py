"""Qwen3: Llama with norms on the query and key, and with or without a mixture of experts in place of each MLP."""

from dataclasses import replace

from convert.families import llama, qwen2
from convert.families.family import Family
from convert.layouts import gguf, windows
from convert.layouts.gguf import OllamaEngine
from convert.layouts.hyperparameters import Features
from convert.layouts.torchtitan import TorchtitanLayout

FEATURES = Features(qk_norm="head")

BOOK = replace(
    llama.BOOK,
    name="Qwen3Model",
    module="qwen3",
    wiring=replace(llama.BOOK.wiring.with_names(query_norm="att.q_norm", key_norm="att.k_norm"), norm_scale="scale"),
    keys={**llama.BOOK.keys, "head_dim": "head_dim"},
    groups=(),
    fixed={"epsilon": 1e-6, "activation": "silu"},
    dtype_applies_to="matrices",
)
HF = replace(
    qwen2.HF,
    name="Qwen3ForCausalLM",
    model_type="qwen3",
    table="qwen3",
    wiring=llama.HF.wiring.with_names(query_norm="self_attn.q_norm", key_norm="self_attn.k_norm"),
    defaults=qwen2.HF.defaults | {"head_dim": 128},
)
GGUF = replace(
    llama.GGUF,
    name="qwen3",
    table="qwen3-gguf",
    wiring=qwen2.GGUF.wiring.with_names(query_norm="attn_q_norm", key_norm="attn_k_norm"),
    # Ollama's own engine ignores YaRN's gain, so the gain is folded into the query's norm.
    groups=(gguf.rope_scaling(("linear", "yarn"), has_gain=False),),
    ollama_engine=OllamaEngine(splitting_rules=("qwen2",)),
)
TORCHTITAN = TorchtitanLayout.like(
    HF,
    name="Qwen3",
    table="qwen3-torchtitan",
    wiring=replace(
        llama.TORCHTITAN.wiring.with_names(query_norm="attention.q_norm", key_norm="attention.k_norm"),
        rope_pairs="halves",
    ),
    stock_settings={"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1000000.0},
)

EXPERT_KEYS = {
    "num_experts": "n_experts",
    "num_experts_per_tok": "experts_per_token",
    "moe_intermediate_size": "hidden_dim",
}
BOOK_EXPERTS = replace(
    BOOK,
    wiring=BOOK.wiring.with_names(
        router="ff.gate", gate="ff.fc1.{expert}", up="ff.fc2.{expert}", down="ff.fc3.{expert}"
    ),
    keys={**EXPERT_KEYS, **BOOK.keys, "moe_hidden_dim": "hidden_dim"},  # The last is the notebook's.
)
HF_EXPERTS = replace(
    HF,
    name="Qwen3MoeForCausalLM",
    model_type="qwen3_moe",
    table="qwen3_moe",
    wiring=HF.wiring.with_names(
        router="mlp.gate",
        gate="mlp.experts.{expert}.gate_proj",
        up="mlp.experts.{expert}.up_proj",
        down="mlp.experts.{expert}.down_proj",
    ),
    keys={**EXPERT_KEYS, **HF.keys, "norm_topk_prob": "normalises_experts"},
    groups=(windows.in_every_layer(switch="use_sliding_window"), *llama.HF.groups),
    synonyms={"num_local_experts": "num_experts"},
    defaults={
        **llama.HF.defaults,
        "vocab_size": 151936,
        "max_position_embeddings": 32768,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_hidden_layers": 24,
        "num_key_value_heads": 4,
        "use_sliding_window": False,
        "sliding_window": 4096,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
        "norm_topk_prob": False,
    },
)
GGUF_EXPERTS = replace(
    GGUF,
    name="qwen3moe",
    table="qwen3_moe-gguf",
    wiring=GGUF.wiring.with_names(router="ffn_gate_inp", gate="ffn_gate_exps", up="ffn_up_exps", down="ffn_down_exps"),
    keys={
        "expert_count": "n_experts",
        "expert_used_count": "experts_per_token",
        "expert_feed_forward_length": "hidden_dim",
        **GGUF.keys,
    },
)

QWEN3 = Family(
    name="qwen3",
    features=FEATURES,
    book_wiring=BOOK.wiring,
    layouts={
        "native": BOOK,
        "native-kv": replace(BOOK, module="kv_cache.qwen3"),
        "hf": HF,
        "gguf": GGUF,
        "torchtitan": TORCHTITAN,
    },
)
QWEN3_EXPERTS = Family(
    name="qwen3_moe",
    features=FEATURES,
    book_wiring=BOOK_EXPERTS.wiring,
    layouts={
        "native": BOOK_EXPERTS,
        "native-kv": replace(BOOK_EXPERTS, module="kv_cache.qwen3"),
        "hf": HF_EXPERTS,
        "gguf": GGUF_EXPERTS,
    },
)
FAMILIES = [QWEN3, QWEN3_EXPERTS]
