# GPT-2's table, for matrices that are already outputs by inputs.
extends: gpt2

rules:
  - nanogpt: "h.{layer}.attn.c_attn.weight"
    native:
      - "trf_blocks.{layer}.att.W_query.weight"
      - "trf_blocks.{layer}.att.W_key.weight"
      - "trf_blocks.{layer}.att.W_value.weight"
    ops: [split]
  - nanogpt: "h.{layer}.attn.c_attn.bias"
    native:
      - "trf_blocks.{layer}.att.W_query.bias"
      - "trf_blocks.{layer}.att.W_key.bias"
      - "trf_blocks.{layer}.att.W_value.bias"
    ops: [split]
  - {nanogpt: "h.{layer}.attn.c_proj.weight", native: "trf_blocks.{layer}.att.out_proj.weight"}
  - {nanogpt: "h.{layer}.mlp.c_fc.weight", native: "trf_blocks.{layer}.ff.layers.0.weight"}
  - {nanogpt: "h.{layer}.mlp.c_proj.weight", native: "trf_blocks.{layer}.ff.layers.2.weight"}
