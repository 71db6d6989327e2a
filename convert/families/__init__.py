"""Model families: config translation and two forward passes each. Nothing here knows a file."""

from convert.families.family import Family
from convert.families.gpt2.config import GPT2
from convert.families.llama.config import Llama, Qwen3

FAMILIES: dict[str, Family] = {family.name: family for family in (GPT2(), Llama(), Qwen3())}
