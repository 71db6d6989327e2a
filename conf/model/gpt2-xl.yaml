name: gpt2-xl
repo: openai-community/gpt2-xl
revision: 15ea56dee5df4983c59b2538573817e1667135e2
sizes: {emb_dim: 1600, n_layers: 48, n_heads: 25}
