# torchtitan's Llama 3, whose query and key rows are interleaved. How to read this table: docs/contributing.md
rules:
  - {torchtitan: tok_embeddings.weight, native: tok_emb.weight}

  - {torchtitan: "layers.{layer}.attention_norm.weight", native: "trf_blocks.{layer}.norm1.weight"}
  - torchtitan: "layers.{layer}.attention.wq.weight"
    native: "trf_blocks.{layer}.att.W_query.weight"
    ops: [unpair head_dim]
  - torchtitan: "layers.{layer}.attention.wk.weight"
    native: "trf_blocks.{layer}.att.W_key.weight"
    ops: [unpair head_dim]
  - {torchtitan: "layers.{layer}.attention.wv.weight", native: "trf_blocks.{layer}.att.W_value.weight"}
  - {torchtitan: "layers.{layer}.attention.wo.weight", native: "trf_blocks.{layer}.att.out_proj.weight"}

  - {torchtitan: "layers.{layer}.ffn_norm.weight", native: "trf_blocks.{layer}.norm2.weight"}
  - {torchtitan: "layers.{layer}.feed_forward.w1.weight", native: "trf_blocks.{layer}.ff.fc1.weight"}
  - {torchtitan: "layers.{layer}.feed_forward.w3.weight", native: "trf_blocks.{layer}.ff.fc2.weight"}
  - {torchtitan: "layers.{layer}.feed_forward.w2.weight", native: "trf_blocks.{layer}.ff.fc3.weight"}

  - {torchtitan: norm.weight, native: final_norm.weight}
  - {torchtitan: output.weight, native: out_head.weight}
