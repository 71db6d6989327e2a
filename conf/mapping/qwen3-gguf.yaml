# Llama's table, with Qwen3's norms, and with query and key rows left in their order.
extends: llama-gguf

rules:
  - {gguf: "blk.{layer}.attn_q.weight", native: "trf_blocks.{layer}.att.W_query.weight"}
  - {gguf: "blk.{layer}.attn_k.weight", native: "trf_blocks.{layer}.att.W_key.weight"}
  - {gguf: "blk.{layer}.attn_norm.weight", native: "trf_blocks.{layer}.norm1.scale"}
  - {gguf: "blk.{layer}.ffn_norm.weight", native: "trf_blocks.{layer}.norm2.scale"}
  - {gguf: output_norm.weight, native: final_norm.scale}
  - {gguf: "blk.{layer}.attn_q_norm.weight", native: "trf_blocks.{layer}.att.q_norm.scale"}
  - {gguf: "blk.{layer}.attn_k_norm.weight", native: "trf_blocks.{layer}.att.k_norm.scale"}
