# Llama's table, with Qwen3's norms, and with query and key rows left in their order.
extends: llama-torchtitan

rules:
  - {torchtitan: "layers.{layer}.attention.wq.weight", native: "trf_blocks.{layer}.att.W_query.weight"}
  - {torchtitan: "layers.{layer}.attention.wk.weight", native: "trf_blocks.{layer}.att.W_key.weight"}
  - {torchtitan: "layers.{layer}.attention_norm.weight", native: "trf_blocks.{layer}.norm1.scale"}
  - {torchtitan: "layers.{layer}.ffn_norm.weight", native: "trf_blocks.{layer}.norm2.scale"}
  - {torchtitan: norm.weight, native: final_norm.scale}
  - {torchtitan: "layers.{layer}.attention.q_norm.weight", native: "trf_blocks.{layer}.att.q_norm.scale"}
  - {torchtitan: "layers.{layer}.attention.k_norm.weight", native: "trf_blocks.{layer}.att.k_norm.scale"}
