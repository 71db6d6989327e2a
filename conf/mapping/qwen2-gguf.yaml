# Llama's table, with three biases, and with query and key rows left in their order.
extends: llama-gguf

rules:
  - {gguf: "blk.{layer}.attn_q.weight", native: "trf_blocks.{layer}.att.W_query.weight"}
  - {gguf: "blk.{layer}.attn_k.weight", native: "trf_blocks.{layer}.att.W_key.weight"}
  - {gguf: "blk.{layer}.attn_q.bias", native: "trf_blocks.{layer}.att.W_query.bias"}
  - {gguf: "blk.{layer}.attn_k.bias", native: "trf_blocks.{layer}.att.W_key.bias"}
  - {gguf: "blk.{layer}.attn_v.bias", native: "trf_blocks.{layer}.att.W_value.bias"}
