name: gpt2-medium
repo: openai-community/gpt2-medium
revision: 6dcaa7a952f72f9298047fd5137cd6e4f05f41da
sizes: {emb_dim: 1024, n_layers: 24, n_heads: 16}
