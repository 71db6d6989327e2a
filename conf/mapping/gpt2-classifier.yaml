# GPT-2's table, with another head.
extends: gpt2

rules:
  - {hf: score.weight, native: out_head.weight}

ignore:
  - lm_head.weight
