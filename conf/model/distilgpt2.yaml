name: distilgpt2
repo: distilbert/distilgpt2
revision: 2290a62682d06624634c1f46a6ad5be0f47f38aa
sizes: {emb_dim: 768, n_layers: 6, n_heads: 12}
