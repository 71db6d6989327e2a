"""Every family that converts."""

from convert.families.gpt2.family import GPT2
from convert.families.llama.family import LLAMA, QWEN3, QWEN3_EXPERTS

# In the order in which they are tried: one whose names include another's comes first.
FAMILIES = {family.name: family for family in (GPT2, QWEN3_EXPERTS, QWEN3, LLAMA)}
