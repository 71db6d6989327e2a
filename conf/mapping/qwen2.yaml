# Llama's table, with three biases.
extends: llama

rules:
  - {hf: "layers.{layer}.self_attn.q_proj.bias", native: "trf_blocks.{layer}.att.W_query.bias"}
  - {hf: "layers.{layer}.self_attn.k_proj.bias", native: "trf_blocks.{layer}.att.W_key.bias"}
  - {hf: "layers.{layer}.self_attn.v_proj.bias", native: "trf_blocks.{layer}.att.W_value.bias"}
