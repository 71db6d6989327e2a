"""Qwen3: Llama with norms on the query and key, and with or without a mixture of experts in place of each MLP."""

from dataclasses import replace

from convert.families import llama
from convert.families.family import Family
from convert.layouts.gguf import fold_score_scale
from convert.model.architecture import Structure

STRUCTURE = Structure(qk_norm=True, norm_key="scale")
DEFAULTS = llama.HF.defaults | {"vocab_size": 151936, "max_position_embeddings": 32768, "use_sliding_window": False}

BOOK = replace(
    llama.BOOK,
    name="Qwen3Model",
    module="qwen3",
    wiring=replace(llama.BOOK.wiring, qk_norms=("att.q_norm", "att.k_norm"), norm_scale="scale"),
    keys={**llama.BOOK.keys, "head_dim": "head_dim"},
    fixed={"epsilon": 1e-6, "activation": "silu"},
    rope_types=(),
)
HF = replace(
    llama.HF,
    name="Qwen3ForCausalLM",
    model_type="qwen3",
    table="qwen3",
    wiring=replace(llama.HF.wiring, qk_norms=("self_attn.q_norm", "self_attn.k_norm")),
    defaults=DEFAULTS | {"intermediate_size": 22016, "num_key_value_heads": 32, "head_dim": 128},
)
GGUF = replace(
    llama.GGUF,
    name="qwen3",
    table="qwen3-gguf",
    wiring=replace(llama.GGUF.wiring, qk_norms=("attn_q_norm", "attn_k_norm"), rope_pairs="halves"),
    rope_types=("linear", "yarn"),
    fold=fold_score_scale,
)
QWEN3 = Family(
    name="qwen3",
    structure=STRUCTURE,
    layouts={"native": BOOK, "native-kv": replace(BOOK, module="kv_cache.qwen3"), "hf": HF, "gguf": GGUF},
)

EXPERT_KEYS = {
    "num_experts": "n_experts",
    "num_experts_per_tok": "experts_per_token",
    "moe_intermediate_size": "hidden_dim",
}
BOOK_EXPERTS = replace(
    BOOK,
    wiring=replace(BOOK.wiring, router="ff.gate", gate="ff.fc1.{expert}", up="ff.fc2.{expert}", down="ff.fc3.{expert}"),
    keys={**EXPERT_KEYS, **BOOK.keys, "moe_hidden_dim": "hidden_dim"},  # The last is the notebook's.
)
HF_EXPERTS = replace(
    HF,
    name="Qwen3MoeForCausalLM",
    model_type="qwen3_moe",
    table="qwen3_moe",
    wiring=replace(
        HF.wiring,
        router="mlp.gate",
        gate="mlp.experts.{expert}.gate_proj",
        up="mlp.experts.{expert}.up_proj",
        down="mlp.experts.{expert}.down_proj",
    ),
    keys={**EXPERT_KEYS, **HF.keys, "norm_topk_prob": "normalises_experts"},
    synonyms={"num_local_experts": "num_experts"},
    defaults={
        **DEFAULTS,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_hidden_layers": 24,
        "num_key_value_heads": 4,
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
    wiring=replace(GGUF.wiring, router="ffn_gate_inp", gate="ffn_gate_exps", up="ffn_up_exps", down="ffn_down_exps"),
    keys={
        "expert_count": "n_experts",
        "expert_used_count": "experts_per_token",
        "expert_feed_forward_length": "hidden_dim",
        **GGUF.keys,
    },
)
QWEN3_EXPERTS = Family(
    name="qwen3_moe",
    structure=STRUCTURE,
    layouts={
        "native": BOOK_EXPERTS,
        "native-kv": replace(BOOK_EXPERTS, module="kv_cache.qwen3"),
        "hf": HF_EXPERTS,
        "gguf": GGUF_EXPERTS,
    },
)
