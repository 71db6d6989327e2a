"""Qwen3.5, with a module for each of its layouts.

Most layers mix tokens with Gated DeltaNet, and the others with gated attention and a partial RoPE.
"""

from dataclasses import replace

from convert.families.family import Family, Wrapper
from convert.families.qwen3_5.book import BOOK
from convert.families.qwen3_5.gguf import GGUF
from convert.families.qwen3_5.hf import HF
from convert.layouts.hyperparameters import Features

QWEN3_5 = Family(
    name="qwen3_5",
    features=Features(qk_norm="head"),
    book_wiring=BOOK.wiring,
    layouts={
        "native": BOOK,
        "native-kv": replace(BOOK, module="ch05/16_qwen3.5/qwen3.5-plus-kv-cache.ipynb"),
        "hf": HF,
        "gguf": GGUF,
    },
    wrapper=Wrapper("qwen3_5", towers=("visual", "mtp"), ties=False),
)
FAMILIES = [QWEN3_5]
