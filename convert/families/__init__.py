"""Every family that converts: one file of data each."""

from convert.families.gemma3 import GEMMA3
from convert.families.gpt2 import GPT2
from convert.families.llama import LLAMA
from convert.families.mistral import MISTRAL
from convert.families.qwen2 import QWEN2
from convert.families.qwen3 import QWEN3, QWEN3_EXPERTS

FAMILIES = {family.name: family for family in (GPT2, LLAMA, MISTRAL, QWEN2, QWEN3, QWEN3_EXPERTS, GEMMA3)}
