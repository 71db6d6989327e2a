"""GPT-2 and its layouts."""

from convert.families.family import Family
from convert.families.gpt2.book import BookGPT, CachingBookGPT
from convert.families.gpt2.classifier import HuggingFaceClassifier
from convert.families.gpt2.fast import FastBookGPT
from convert.families.gpt2.gguf import GGUFGPT2
from convert.families.gpt2.hf import HuggingFaceGPT2
from convert.families.gpt2.module import GPT2Model
from convert.families.gpt2.nanogpt import NanoGPT

STOCK_VOCABULARIES = (50257, *range(50304, 51201, 64))  # GPT-2's own, bare or padded for speed.

GPT2 = Family(
    name="gpt2",
    module=GPT2Model,
    layouts={
        "fast": FastBookGPT(),
        "book": BookGPT(),
        "book-kv": CachingBookGPT(),
        "gguf": GGUFGPT2(),
        "nanogpt": NanoGPT(),
        "hf-classifier": HuggingFaceClassifier(),
        "hf": HuggingFaceGPT2(),
    },
    book_class="GPTModel",
    book_modules=("ch04", "kv_cache.gpt2"),
    hf_keys={"epsilon": "layer_norm_epsilon", "activation": "activation_function"},
    stock_tokenizer=lambda vocab_size: "gpt2-small" if vocab_size in STOCK_VOCABULARIES else None,
)
