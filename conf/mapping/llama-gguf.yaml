# Llama for llama.cpp. How to read this table: docs/contributing.md
rules:
  - {gguf: token_embd.weight, native: tok_emb.weight}

  - {gguf: "blk.{layer}.attn_norm.weight", native: "trf_blocks.{layer}.norm1.weight"}
  - {gguf: "blk.{layer}.attn_q.weight", native: "trf_blocks.{layer}.att.W_query.weight", ops: [unpair head_dim]}
  - {gguf: "blk.{layer}.attn_k.weight", native: "trf_blocks.{layer}.att.W_key.weight", ops: [unpair head_dim]}
  - {gguf: "blk.{layer}.attn_v.weight", native: "trf_blocks.{layer}.att.W_value.weight"}
  - {gguf: "blk.{layer}.attn_output.weight", native: "trf_blocks.{layer}.att.out_proj.weight"}

  - {gguf: "blk.{layer}.ffn_norm.weight", native: "trf_blocks.{layer}.norm2.weight"}
  - {gguf: "blk.{layer}.ffn_gate.weight", native: "trf_blocks.{layer}.ff.fc1.weight"}
  - {gguf: "blk.{layer}.ffn_up.weight", native: "trf_blocks.{layer}.ff.fc2.weight"}
  - {gguf: "blk.{layer}.ffn_down.weight", native: "trf_blocks.{layer}.ff.fc3.weight"}

  - {gguf: output_norm.weight, native: final_norm.weight}
  - {gguf: output.weight, native: out_head.weight}

ignore:
  - rope_freqs.weight
