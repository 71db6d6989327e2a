name: gpt2-large
repo: openai-community/gpt2-large
revision: 32b71b12589c2f8d625668d2335a01cac3249519
sizes: {emb_dim: 1280, n_layers: 36, n_heads: 20}
