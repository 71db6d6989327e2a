# GPT-2 for llama.cpp. How to read this table: docs/contributing.md
rules:
  - {gguf: token_embd.weight, native: tok_emb.weight}
  - {gguf: position_embd.weight, native: pos_emb.weight}

  - {gguf: "blk.{layer}.attn_norm.weight", native: "trf_blocks.{layer}.norm1.scale"}
  - {gguf: "blk.{layer}.attn_norm.bias", native: "trf_blocks.{layer}.norm1.shift"}
  - gguf: "blk.{layer}.attn_qkv.weight"
    native:
      - "trf_blocks.{layer}.att.W_query.weight"
      - "trf_blocks.{layer}.att.W_key.weight"
      - "trf_blocks.{layer}.att.W_value.weight"
    ops: [split]
  - gguf: "blk.{layer}.attn_qkv.bias"
    native:
      - "trf_blocks.{layer}.att.W_query.bias"
      - "trf_blocks.{layer}.att.W_key.bias"
      - "trf_blocks.{layer}.att.W_value.bias"
    ops: [split]
  - {gguf: "blk.{layer}.attn_output.weight", native: "trf_blocks.{layer}.att.out_proj.weight"}
  - {gguf: "blk.{layer}.attn_output.bias", native: "trf_blocks.{layer}.att.out_proj.bias"}

  - {gguf: "blk.{layer}.ffn_norm.weight", native: "trf_blocks.{layer}.norm2.scale"}
  - {gguf: "blk.{layer}.ffn_norm.bias", native: "trf_blocks.{layer}.norm2.shift"}
  - {gguf: "blk.{layer}.ffn_up.weight", native: "trf_blocks.{layer}.ff.layers.0.weight"}
  - {gguf: "blk.{layer}.ffn_up.bias", native: "trf_blocks.{layer}.ff.layers.0.bias"}
  - {gguf: "blk.{layer}.ffn_down.weight", native: "trf_blocks.{layer}.ff.layers.2.weight"}
  - {gguf: "blk.{layer}.ffn_down.bias", native: "trf_blocks.{layer}.ff.layers.2.bias"}

  - {gguf: output_norm.weight, native: final_norm.scale}
  - {gguf: output_norm.bias, native: final_norm.shift}
  - {gguf: output.weight, native: out_head.weight}
