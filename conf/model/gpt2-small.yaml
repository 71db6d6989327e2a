name: gpt2-small
repo: openai-community/gpt2
revision: 607a30d783dfa663caf39e06633721c8d4cfcd7e
sizes: {emb_dim: 768, n_layers: 12, n_heads: 12}
