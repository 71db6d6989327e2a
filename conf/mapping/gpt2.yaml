# How to read this table: docs/table.md
body: transformer.
embedding: tok_emb.weight
head: out_head.weight
mask: "trf_blocks.{layer}.att.mask"

rules:
  - {hf: wte.weight, native: tok_emb.weight}
  - {hf: wpe.weight, native: pos_emb.weight}

  - {hf: "h.{layer}.ln_1.weight", native: "trf_blocks.{layer}.norm1.scale"}
  - {hf: "h.{layer}.ln_1.bias", native: "trf_blocks.{layer}.norm1.shift"}
  - hf: "h.{layer}.attn.c_attn.weight"
    native: &qkv_weights
      - "trf_blocks.{layer}.att.W_query.weight"
      - "trf_blocks.{layer}.att.W_key.weight"
      - "trf_blocks.{layer}.att.W_value.weight"
    ops: [transpose, split, scale_first query_gain]
  - hf: "h.{layer}.attn.c_attn.bias"
    native: &qkv_biases
      - "trf_blocks.{layer}.att.W_query.bias"
      - "trf_blocks.{layer}.att.W_key.bias"
      - "trf_blocks.{layer}.att.W_value.bias"
    ops: [split, scale_first query_gain]
  - {hf: "h.{layer}.attn.c_proj.weight", native: "trf_blocks.{layer}.att.out_proj.weight", ops: [transpose]}
  - {hf: "h.{layer}.attn.c_proj.bias", native: "trf_blocks.{layer}.att.out_proj.bias"}

  - {hf: "h.{layer}.ln_2.weight", native: "trf_blocks.{layer}.norm2.scale"}
  - {hf: "h.{layer}.ln_2.bias", native: "trf_blocks.{layer}.norm2.shift"}
  - {hf: "h.{layer}.mlp.c_fc.weight", native: "trf_blocks.{layer}.ff.layers.0.weight", ops: [transpose, pad mlp_gap]}
  - {hf: "h.{layer}.mlp.c_fc.bias", native: "trf_blocks.{layer}.ff.layers.0.bias", ops: [pad mlp_gap]}
  - {hf: "h.{layer}.mlp.c_proj.weight", native: "trf_blocks.{layer}.ff.layers.2.weight", ops: [pad mlp_gap, transpose]}
  - {hf: "h.{layer}.mlp.c_proj.bias", native: "trf_blocks.{layer}.ff.layers.2.bias"}

  - {hf: ln_f.weight, native: final_norm.scale}
  - {hf: ln_f.bias, native: final_norm.shift}
  - {hf: lm_head.weight, native: out_head.weight}

# Other spellings: read, never written.
variants:
  - {source: lm_head.decoder.weight, native: out_head.weight}
  # The book's GPTModelFast.
  - {source: "trf_blocks.{layer}.att.qkv.weight", native: *qkv_weights, ops: [split]}
  - {source: "trf_blocks.{layer}.att.qkv.bias", native: *qkv_biases, ops: [split]}
  - {source: "trf_blocks.{layer}.att.proj.weight", native: "trf_blocks.{layer}.att.out_proj.weight"}
  - {source: "trf_blocks.{layer}.att.proj.bias", native: "trf_blocks.{layer}.att.out_proj.bias"}
  - {source: "trf_blocks.{layer}.norm1.weight", native: "trf_blocks.{layer}.norm1.scale"}
  - {source: "trf_blocks.{layer}.norm1.bias", native: "trf_blocks.{layer}.norm1.shift"}
  - {source: "trf_blocks.{layer}.norm2.weight", native: "trf_blocks.{layer}.norm2.scale"}
  - {source: "trf_blocks.{layer}.norm2.bias", native: "trf_blocks.{layer}.norm2.shift"}
  - {source: final_norm.weight, native: final_norm.scale}
  - {source: final_norm.bias, native: final_norm.shift}

ignore:
  - "h.{layer}.attn.bias"
  - "h.{layer}.attn.masked_bias"
