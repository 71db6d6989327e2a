name: llama-3.2-1b
repo: meta-llama/Llama-3.2-1B
revision: null
sizes: {emb_dim: 2048, n_layers: 16, n_heads: 32}
