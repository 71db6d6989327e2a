"""Llama, Qwen3 and their layouts."""

from dataclasses import replace
from functools import partial

from convert.families.family import Family
from convert.families.llama.book import BookLlama, BookQwen3
from convert.families.llama.experts import BookQwen3Experts, HuggingFaceQwen3Experts
from convert.families.llama.gguf import GGUFLlama, GGUFQwen3
from convert.families.llama.hf import HuggingFaceLlama, HuggingFaceQwen3
from convert.families.llama.module import LlamaModel

HF_KEYS = {"epsilon": "rms_norm_eps", "activation": "hidden_act"}

LLAMA = Family(
    name="llama",
    module=partial(LlamaModel, norm_key="weight"),
    layouts={"book": BookLlama(), "book-kv": BookLlama(), "gguf": GGUFLlama(), "hf": HuggingFaceLlama()},
    book_class="Llama3Model",
    book_modules=("llama3", "kv_cache.llama3"),
    hf_keys=HF_KEYS,
)
QWEN3 = Family(
    name="qwen3",
    module=partial(LlamaModel, norm_key="scale"),
    layouts={"book": BookQwen3(), "book-kv": BookQwen3(), "gguf": GGUFQwen3(), "hf": HuggingFaceQwen3()},
    book_class="Qwen3Model",
    book_modules=("qwen3", "kv_cache.qwen3"),
    hf_keys=HF_KEYS,
)
QWEN3_EXPERTS = replace(
    QWEN3,
    name="qwen3_moe",
    layouts={"book": BookQwen3Experts(), "book-kv": BookQwen3Experts(), "hf": HuggingFaceQwen3Experts()},
)
