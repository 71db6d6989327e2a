"""Qwen2 and Qwen2.5: Llama with biases on the query, key and value."""

from dataclasses import replace

from convert.families import llama, qwen3
from convert.families.family import Family
from convert.model.architecture import Structure

HF = replace(
    llama.HF,
    name="Qwen2ForCausalLM",
    model_type="qwen2",
    table="qwen2",
    wiring=replace(llama.HF.wiring, biases="qkv"),
    fixed={"qkv_bias": True},
    defaults=qwen3.DEFAULTS | {"intermediate_size": 22016, "num_key_value_heads": 32},
)
GGUF = replace(
    llama.GGUF,
    name="qwen2",
    table="qwen2-gguf",
    wiring=replace(llama.GGUF.wiring, biases="qkv", rope_pairs="halves"),
    keys={key: field for key, field in llama.GGUF.keys.items() if field != "head_dim"},  # It is width over heads.
    fixed={"activation": "silu", "qkv_bias": True},
    rope_types=("linear", "yarn"),
    quantities={},
)
QWEN2 = Family(name="qwen2", structure=Structure(), layouts={"hf": HF, "gguf": GGUF})
