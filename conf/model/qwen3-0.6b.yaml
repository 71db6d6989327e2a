name: qwen3-0.6b
repo: Qwen/Qwen3-0.6B
revision: null
sizes: {emb_dim: 1024, n_layers: 28, n_heads: 16}
