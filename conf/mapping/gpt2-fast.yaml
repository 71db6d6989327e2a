# The book's GPTModelFast, where it differs from GPTModel.
extends: book

rules:
  - fast: "trf_blocks.{layer}.att.qkv.weight"
    native:
      - "trf_blocks.{layer}.att.W_query.weight"
      - "trf_blocks.{layer}.att.W_key.weight"
      - "trf_blocks.{layer}.att.W_value.weight"
    ops: [split]
  - fast: "trf_blocks.{layer}.att.qkv.bias"
    native:
      - "trf_blocks.{layer}.att.W_query.bias"
      - "trf_blocks.{layer}.att.W_key.bias"
      - "trf_blocks.{layer}.att.W_value.bias"
    ops: [split]
  - {fast: "trf_blocks.{layer}.att.proj.weight", native: "trf_blocks.{layer}.att.out_proj.weight"}
  - {fast: "trf_blocks.{layer}.att.proj.bias", native: "trf_blocks.{layer}.att.out_proj.bias"}
  - {fast: "trf_blocks.{layer}.norm1.weight", native: "trf_blocks.{layer}.norm1.scale"}
  - {fast: "trf_blocks.{layer}.norm1.bias", native: "trf_blocks.{layer}.norm1.shift"}
  - {fast: "trf_blocks.{layer}.norm2.weight", native: "trf_blocks.{layer}.norm2.scale"}
  - {fast: "trf_blocks.{layer}.norm2.bias", native: "trf_blocks.{layer}.norm2.shift"}
  - {fast: final_norm.weight, native: final_norm.scale}
  - {fast: final_norm.bias, native: final_norm.shift}
