# Gemma 3 for llama.cpp, which does not add one to the norms itself.
rules:
  - {gguf: token_embd.weight, native: tok_emb.weight}

  - {gguf: "blk.{layer}.attn_norm.weight", native: "blocks.{layer}.input_layernorm.scale", ops: [subtract_one]}
  - {gguf: "blk.{layer}.attn_q.weight", native: "blocks.{layer}.att.W_query.weight"}
  - {gguf: "blk.{layer}.attn_k.weight", native: "blocks.{layer}.att.W_key.weight"}
  - {gguf: "blk.{layer}.attn_v.weight", native: "blocks.{layer}.att.W_value.weight"}
  - {gguf: "blk.{layer}.attn_output.weight", native: "blocks.{layer}.att.out_proj.weight"}
  - {gguf: "blk.{layer}.attn_q_norm.weight", native: "blocks.{layer}.att.q_norm.scale", ops: [subtract_one]}
  - {gguf: "blk.{layer}.attn_k_norm.weight", native: "blocks.{layer}.att.k_norm.scale", ops: [subtract_one]}
  - {gguf: "blk.{layer}.post_attention_norm.weight", native: "blocks.{layer}.post_attention_layernorm.scale", ops: [subtract_one]}

  - {gguf: "blk.{layer}.ffn_norm.weight", native: "blocks.{layer}.pre_feedforward_layernorm.scale", ops: [subtract_one]}
  - {gguf: "blk.{layer}.ffn_gate.weight", native: "blocks.{layer}.ff.fc1.weight"}
  - {gguf: "blk.{layer}.ffn_up.weight", native: "blocks.{layer}.ff.fc2.weight"}
  - {gguf: "blk.{layer}.ffn_down.weight", native: "blocks.{layer}.ff.fc3.weight"}
  - {gguf: "blk.{layer}.post_ffw_norm.weight", native: "blocks.{layer}.post_feedforward_layernorm.scale", ops: [subtract_one]}

  - {gguf: output_norm.weight, native: final_norm.scale, ops: [subtract_one]}
  - {gguf: output.weight, native: out_head.weight}
