# Llama's table, with other names for the norms and two more of them.
extends: llama

rules:
  - {hf: "layers.{layer}.input_layernorm.weight", native: "trf_blocks.{layer}.norm1.scale"}
  - {hf: "layers.{layer}.post_attention_layernorm.weight", native: "trf_blocks.{layer}.norm2.scale"}
  - {hf: norm.weight, native: final_norm.scale}
  - {hf: "layers.{layer}.self_attn.q_norm.weight", native: "trf_blocks.{layer}.att.q_norm.scale"}
  - {hf: "layers.{layer}.self_attn.k_norm.weight", native: "trf_blocks.{layer}.att.k_norm.scale"}
