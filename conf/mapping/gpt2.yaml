# How to read this table: docs/contributing.md
body: transformer.

rules:
  - {hf: wte.weight, native: tok_emb.weight}
  - {hf: wpe.weight, native: pos_emb.weight}

  - {hf: "h.{layer}.ln_1.weight", native: "trf_blocks.{layer}.norm1.scale"}
  - {hf: "h.{layer}.ln_1.bias", native: "trf_blocks.{layer}.norm1.shift"}
  - hf: "h.{layer}.attn.c_attn.weight"
    native:
      - "trf_blocks.{layer}.att.W_query.weight"
      - "trf_blocks.{layer}.att.W_key.weight"
      - "trf_blocks.{layer}.att.W_value.weight"
    ops: [transpose, split, scale_first query_gain]
  - hf: "h.{layer}.attn.c_attn.bias"
    native:
      - "trf_blocks.{layer}.att.W_query.bias"
      - "trf_blocks.{layer}.att.W_key.bias"
      - "trf_blocks.{layer}.att.W_value.bias"
    ops: [split, scale_first query_gain]
  - {hf: "h.{layer}.attn.c_proj.weight", native: "trf_blocks.{layer}.att.out_proj.weight", ops: [transpose]}
  - {hf: "h.{layer}.attn.c_proj.bias", native: "trf_blocks.{layer}.att.out_proj.bias"}

  - {hf: "h.{layer}.ln_2.weight", native: "trf_blocks.{layer}.norm2.scale"}
  - {hf: "h.{layer}.ln_2.bias", native: "trf_blocks.{layer}.norm2.shift"}
  - {hf: "h.{layer}.mlp.c_fc.weight", native: "trf_blocks.{layer}.ff.layers.0.weight", ops: [transpose]}
  - {hf: "h.{layer}.mlp.c_fc.bias", native: "trf_blocks.{layer}.ff.layers.0.bias"}
  - {hf: "h.{layer}.mlp.c_proj.weight", native: "trf_blocks.{layer}.ff.layers.2.weight", ops: [transpose]}
  - {hf: "h.{layer}.mlp.c_proj.bias", native: "trf_blocks.{layer}.ff.layers.2.bias"}

  - {hf: ln_f.weight, native: final_norm.scale}
  - {hf: ln_f.bias, native: final_norm.shift}
  - {hf: lm_head.weight, native: out_head.weight}

ignore:
  - "h.{layer}.attn.bias"
  - "h.{layer}.attn.masked_bias"
  # GPT2DoubleHeadsModel's second head.
  - multiple_choice_head.summary.weight
  - multiple_choice_head.summary.bias
