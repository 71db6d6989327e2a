"""Mistral: Llama, with or without a sliding window. Only transformers has a class of its own for it."""

from dataclasses import replace

from convert.families import llama
from convert.families.family import Family
from convert.model.architecture import Structure

HF = replace(
    llama.HF,
    name="MistralForCausalLM",
    model_type="mistral",
    keys={**llama.HF.keys, "sliding_window": "sliding_window"},
    defaults={
        **llama.HF.defaults,
        "max_position_embeddings": 131072,
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
    },
)
MISTRAL = Family(name="mistral", structure=Structure(), layouts={**llama.LLAMA.layouts, "hf": HF})
