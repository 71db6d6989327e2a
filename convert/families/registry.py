"""Every family that converts."""

from convert.families.gpt2.family import GPT2
from convert.families.llama.family import LLAMA, QWEN3

FAMILIES = {family.name: family for family in (GPT2, LLAMA, QWEN3)}
